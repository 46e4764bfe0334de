"""The program that `reference` runs in a child process. It answers each pickle on its input with one on its output.

The first pickle holds the arguments of `Session`, and each later one the inputs of an invocation. The program does not
import relay_qext, because that would load TVM, which takes seconds.
"""

import os
import pickle
import re
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Many kernels look at their types only when they run, and such a refusal comes as the same exception as a bad value.
# POW words a bad value like a refusal: it does not support negative exponents.
_REFUSAL = re.compile(r"support(?! negative)|implement|unresolved|failed to prepare|\btypes?\b", re.IGNORECASE)


class Session:
    """One subgraph in an interpreter of its own. Tensors go by their index in the subgraph."""

    def __init__(self, content: bytes, subgraph: int, initializers: list[int], wanted: list[int]) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        # Preserving all tensors also turns off in-place operators, whose results would overwrite their operands.
        self._interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        # The public signature runner hides inner tensors, and allocates on every call, which can reset the state.
        self._native = self._interpreter._interpreter
        self._subgraph, self._wanted = subgraph, wanted
        self._shapes: dict[int, tuple[int, ...]] | None = None
        for initializer in initializers:
            self._native.AllocateTensors(initializer)
            self._native.Invoke(initializer)

    def invoke(self, inputs: dict[int, NDArray[Any]]) -> tuple[str, Any]:
        """("ran", the wanted tensors), or "stopped" or "refused" with the interpreter's words."""
        self._allocate({index: array.shape for index, array in inputs.items()})
        for index, array in inputs.items():
            if array.size:
                self._native.SetTensor(index, array, self._subgraph)
        try:
            self._native.Invoke(self._subgraph)
        except RuntimeError as error:
            return "refused" if _REFUSAL.search(str(error)) else "stopped", str(error)
        tensors = {}
        for index in self._wanted:
            # Empty tensors, and results of WHILE that nothing reads, have no data.
            with suppress(ValueError):
                tensors[index] = np.asarray(self._native.GetTensor(index, self._subgraph))
        return "ran", tensors

    def _allocate(self, shapes: dict[int, tuple[int, ...]]) -> None:
        if shapes != self._shapes:
            for index, shape in shapes.items():
                if tuple(self._native.TensorSize(index, self._subgraph)) != shape:
                    self._native.ResizeInputTensor(index, np.array(shape, np.int32), False, self._subgraph)
            self._native.AllocateTensors(self._subgraph)
            self._shapes = shapes


def _main() -> None:
    # Whatever the interpreter prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(outcome: tuple[str, Any]) -> None:
        pickle.dump(outcome, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()

    try:
        session = Session(*pickle.load(sys.stdin.buffer))
        answer(("ran", None))
        while True:  # until the parent ends this process, or closes the pipe
            answer(session.invoke(pickle.load(sys.stdin.buffer)))
    except EOFError:
        pass
    except (RuntimeError, ValueError) as refusal:
        answer(("refused", str(refusal)))


if __name__ == "__main__":
    _main()
