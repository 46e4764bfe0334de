"""The program that `reference` runs in a child process: `python interpreter.py REQUEST ANSWER`, both pickles.

It does not import relay_qext, because that would load TVM, which takes seconds.
"""

import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def interpret(
    content: bytes, subgraph: int, invocations: list[dict[int, NDArray[Any]]], wanted: list[int]
) -> list[dict[int, NDArray[Any]]]:
    """The wanted tensors after each invocation. Tensors go by their index in the subgraph."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    # Preserving all tensors also turns off in-place operators, whose results would overwrite their operands.
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    # The public signature runner hides inner tensors, and allocates on every call, which can reset the state.
    native = interpreter._interpreter
    for index, array in invocations[0].items():
        if tuple(native.TensorSize(index, subgraph)) != array.shape:
            native.ResizeInputTensor(index, np.array(array.shape, np.int32), False, subgraph)
    native.AllocateTensors(subgraph)

    results = []
    for inputs in invocations:
        for index, array in inputs.items():
            if array.size:
                native.SetTensor(index, array, subgraph)
        native.Invoke(subgraph)
        tensors = {}
        for index in wanted:
            # Empty tensors, and results of WHILE that nothing reads, have no data.
            with suppress(ValueError):
                tensors[index] = np.asarray(native.GetTensor(index, subgraph))
        results.append(tensors)
    return results


def _main(request: Path, answer: Path) -> None:
    result: object
    try:
        result = interpret(**pickle.loads(request.read_bytes()))
    except (RuntimeError, ValueError) as refusal:
        result = str(refusal)
    with answer.open("wb") as file:
        pickle.dump(result, file, pickle.HIGHEST_PROTOCOL)


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
