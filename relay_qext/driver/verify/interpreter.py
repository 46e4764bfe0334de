"""The program that `child` runs in a child process. It answers each pickle on its input with one on its output.

The first pickle names a session's class and holds its arguments, and each later one the inputs of an invocation.
An answer is ("ran", the wanted tensors), or "failed" or "refused" with the runtime's words, which are empty if it has
printed them. Tensors go by their index in the subgraph.

The program does not import relay_qext, because that would load TVM, which takes seconds.
"""

import os
import pickle
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ENDED_BY_A_BUFFER = 15  # kTfLiteAbort


class LiteRT:
    """One subgraph in an interpreter of its own. `resolver` names an `OpResolverType`."""

    def __init__(
        self, content: bytes, resolver: str, subgraph: int, initializers: list[int], wanted: list[int]
    ) -> None:
        from ai_edge_litert.interpreter import InterpreterWithCustomOps, OpResolverType
        from ai_edge_litert.pywrap_genai_ops import GenAIOpsRegisterer

        # Preserving all tensors also turns off in-place operators, whose results would overwrite their operands.
        self._interpreter = InterpreterWithCustomOps(
            custom_op_registerers=[GenAIOpsRegisterer],
            model_content=content,
            experimental_op_resolver_type=OpResolverType[resolver],
            experimental_preserve_all_tensors=resolver != "AUTO",
        )
        # The public signature runner hides inner tensors, and allocates on every call, which can reset the state.
        self._native = self._interpreter._interpreter
        self._subgraph, self._wanted = subgraph, wanted
        self._shapes: dict[int, tuple[int, ...]] | None = None
        for initializer in initializers:
            self._native.AllocateTensors(initializer)
            self._native.Invoke(initializer)

    def invoke(self, inputs: dict[int, NDArray[Any]]) -> tuple[str, Any]:
        self._allocate({index: array.shape for index, array in inputs.items()})
        for index, array in inputs.items():
            if array.size:
                self._native.SetTensor(index, array, self._subgraph)
        try:
            self._native.Invoke(self._subgraph)
        except RuntimeError as error:
            return "failed", str(error)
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


class Micro:
    """The first subgraph in TFLite Micro, with a place in the arena for each tensor.

    The file lists the `cleared` tensors after its inputs, which is the only way to set them to 0 before the first run.
    """

    def __init__(
        self,
        content: bytes,
        arena_bytes: int,
        inputs: list[int],
        cleared: list[int],
        outputs: list[int],
        wanted: list[int],
    ) -> None:
        from tflite_micro import runtime

        keep_all = runtime.InterpreterConfig.kPreserveAllTensors
        try:
            self._interpreter = runtime.Interpreter.from_bytes(content, None, arena_bytes, keep_all)
        except RuntimeError:
            raise RuntimeError from None  # it has printed the reason
        self._inputs, self._outputs, self._wanted = inputs, outputs, wanted
        for position, index in enumerate(cleared, len(inputs)):
            self._interpreter.set_input(np.zeros_like(self._read(index)), position)

    def invoke(self, inputs: dict[int, NDArray[Any]]) -> tuple[str, Any]:
        for position, index in enumerate(self._inputs):
            shape, given = self._read(index).shape, inputs[index].shape
            if shape != given:
                return "refused", f"TFLite Micro cannot resize an input from {list(shape)} to {list(given)}"
            if inputs[index].size:
                self._interpreter.set_input(inputs[index], position)
        try:
            status = self._interpreter.invoke()
        except RuntimeError:
            return "failed", ""
        if status == _ENDED_BY_A_BUFFER:  # later layers have not run, and the outputs keep their values
            return "ran", {index: self._read(index) for index in self._outputs}
        if status:
            return "refused", f"TFLite Micro ends the run early, with status {status}"
        return "ran", {index: self._read(index) for index in self._wanted}

    def _read(self, index: int) -> NDArray[Any]:
        return np.asarray(self._interpreter.GetTensor(index, 0)["tensor_data"])


def _main() -> None:
    # Whatever the interpreter prints must not get among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def answer(outcome: tuple[str, Any]) -> None:
        pickle.dump(outcome, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()

    try:
        name, *arguments = pickle.load(sys.stdin.buffer)
        session = {"LiteRT": LiteRT, "Micro": Micro}[name](*arguments)
        answer(("ran", None))
        while True:  # until the parent ends this process, or closes the pipe
            answer(session.invoke(pickle.load(sys.stdin.buffer)))
    except EOFError:
        pass
    except (RuntimeError, ValueError) as refusal:
        answer(("refused", str(refusal)))


if __name__ == "__main__":
    _main()
