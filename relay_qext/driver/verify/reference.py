"""LiteRT's reference kernels as an oracle, in a child process, because they abort on models that they dislike."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.driver.verify.oracle import NoReferenceError, Runner, StoppedError, Tensors
from relay_qext.errors import Error
from relay_qext.frontend.exposure import initializing_operators
from relay_qext.frontend.reader.constants import as_real
from relay_qext.frontend.reader.records import ModelFile, SubgraphRecord, TensorRecord
from relay_qext.runtime.files import scratch_folder

__all__ = ["ReferenceKernels"]

_PROGRAM = Path(__file__).with_name("interpreter.py")
_SECONDS_PER_INVOCATION = 300


class ReferenceKernels:
    def require(self) -> None:
        if importlib.util.find_spec("ai_edge_litert") is None:
            raise Error(
                "verify needs the LiteRT interpreter, which is the extra 'verify': pip install ai-edge-litert==2.4.1"
            )

    @contextmanager
    def start(self, file: ModelFile, subgraph: SubgraphRecord, wanted: Iterable[TensorRecord]) -> Iterator[Runner]:
        # A signature runs its own initializers. A called subgraph relies on its caller's.
        is_signature = subgraph.index in (0, *file.signatures.values())
        operators = [] if is_signature else initializing_operators(file)
        initializers = sorted({operator.options["init_subgraph_index"] for operator in operators})

        def run(inputs: Sequence[NDArray[Any]]) -> Tensors:
            pairs = zip(subgraph.inputs, inputs, strict=True)
            answer = ask({tensor.index: np.array(array, order="C") for tensor, array in pairs})
            for output in subgraph.outputs:
                if all(output.shape) and output.index not in answer:
                    raise NoReferenceError(f"the interpreter gives no value for the output {output.name!r}")
            tensors = {subgraph.tensors[index]: as_real(array) for index, array in answer.items()}
            return _with_unused_slots_cleared(tensors, subgraph)

        with _child() as ask:
            ask((file.content, subgraph.index, initializers, [tensor.index for tensor in wanted]))
            yield run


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


@contextmanager
def _child() -> Iterator[Callable[[object], Any]]:
    """Start the program, and give a function that sends it a request and returns its answer."""
    with scratch_folder() as folder, (folder / "log").open("wb") as log:
        child = subprocess.Popen(
            [sys.executable, "-P", _PROGRAM],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            cwd=folder,  # a core dump is then removed with the rest
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        )
        with child:
            try:
                yield lambda request: _ask(child, request, folder / "log")
            finally:
                child.kill()


def _ask(child: subprocess.Popen[bytes], request: object, log: Path) -> Any:
    assert child.stdin is not None and child.stdout is not None
    is_late = threading.Event()

    def give_up() -> None:
        is_late.set()
        child.kill()

    timer = threading.Timer(_SECONDS_PER_INVOCATION, give_up)
    timer.start()
    try:
        child.stdin.write(pickle.dumps(request, pickle.HIGHEST_PROTOCOL))
        child.stdin.flush()
        outcome, answer = pickle.load(child.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError):
        if is_late.is_set():
            raise NoReferenceError(f"the interpreter did not finish in {_SECONDS_PER_INVOCATION} seconds") from None
        with suppress(BrokenPipeError):
            child.stdin.close()
        raise NoReferenceError(_describe_death(child.wait(), log.read_text(errors="replace"))) from None
    finally:
        timer.cancel()
    if outcome == "stopped":
        # The interpreter joins the kernel's message to its own with nothing between them.
        raise StoppedError(" ".join(answer.replace("Node number", "; node number").split()))
    if outcome == "refused":
        raise NoReferenceError(f"the interpreter refuses the model or its inputs: {' '.join(answer.split())}")
    return answer


def _describe_death(status: int, log: str) -> str:
    ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"failed with status {status}"
    last_words = log.strip().rpartition("\n")[2]
    return f"the interpreter {ending}: {last_words}" if last_words else f"the interpreter {ending}"
