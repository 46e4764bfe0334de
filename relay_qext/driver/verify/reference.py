"""The interpreter's answer, fetched from a child process, because its kernels abort on models that they dislike."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import Error
from relay_qext.frontend.reader.constants import as_real
from relay_qext.frontend.reader.records import SubgraphRecord, TensorRecord
from relay_qext.runtime.files import scratch_folder

__all__ = ["NoReferenceError", "Tensors", "require_interpreter", "run_reference"]

Tensors: TypeAlias = dict[TensorRecord, NDArray[Any]]

_PROGRAM = Path(__file__).with_name("interpreter.py")
_SECONDS_PER_INVOCATION = 300


class NoReferenceError(Error):
    """The interpreter refused the model, died or did not finish."""


def require_interpreter() -> None:
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise Error(
            "verify needs the LiteRT interpreter, which is the extra 'verify': pip install ai-edge-litert==2.4.1"
        )


def run_reference(
    content: bytes,
    subgraph: SubgraphRecord,
    invocations: Sequence[Sequence[NDArray[Any]]],
    wanted: Iterable[TensorRecord],
) -> list[Tensors]:
    """The wanted tensors after each invocation, except for those that the interpreter gives no data."""
    by_index = {tensor.index: tensor for tensor in wanted}
    request = {
        "content": content,
        "subgraph": subgraph.index,
        "invocations": [
            {tensor.index: np.array(array, order="C") for tensor, array in zip(subgraph.inputs, arrays, strict=True)}
            for arrays in invocations
        ],
        "wanted": list(by_index),
    }
    answer = _ask_child(request, _SECONDS_PER_INVOCATION * len(invocations))
    if isinstance(answer, str):
        raise NoReferenceError(f"the interpreter refuses the model or its inputs: {' '.join(answer.split())}")
    for output in subgraph.outputs:
        if all(output.shape) and any(output.index not in tensors for tensors in answer):
            raise NoReferenceError(f"the interpreter gives no value for the output {output.name!r}")
    runs = [{by_index[index]: as_real(array) for index, array in tensors.items()} for tensors in answer]
    return [_with_unused_slots_cleared(tensors, subgraph) for tensors in runs]


def _with_unused_slots_cleared(tensors: Tensors, subgraph: SubgraphRecord) -> Tensors:
    """Zero the detection slots that no detection fills, as we do. The interpreter leaves them uninitialized."""
    for operator in subgraph.operators:
        if operator.name == "TFLite_Detection_PostProcess" and all(output in tensors for output in operator.outputs):
            *results, count = operator.outputs
            options = operator.options
            slots = np.arange(tensors[results[0]].shape[1])
            width = 1 if options.get("use_regular_nms") else int(options["max_classes_per_detection"])
            unused = (slots // width >= tensors[count][0]) | (slots % width >= options["num_classes"])
            for result in results:
                tensors[result] = tensors[result].copy()
                tensors[result][:, unused] = 0
    return tensors


def _ask_child(request: object, seconds: int) -> Any:
    with scratch_folder() as folder:
        request_path, answer_path = folder / "request", folder / "answer"
        request_path.write_bytes(pickle.dumps(request))
        try:
            child = subprocess.run(
                [sys.executable, "-P", _PROGRAM, request_path, answer_path],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                cwd=folder,  # a core dump is then removed with the rest
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise NoReferenceError(f"the interpreter did not finish in {seconds} seconds") from None
        if child.returncode:
            raise NoReferenceError(_describe_death(child.returncode, child.stderr))
        with answer_path.open("rb") as file:
            return pickle.load(file)


def _describe_death(status: int, log: str) -> str:
    ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"
    last_words = log.strip().rpartition("\n")[2]
    return f"the interpreter {ending}: {last_words}" if last_words else f"the interpreter {ending}"
