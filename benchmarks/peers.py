"""The runtimes that a model is timed beside. Each gives a function from NumPy inputs to NumPy outputs."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from relay_qext.frontend.reader import read_model
from relay_qext.frontend.reader.records import SubgraphRecord

Inputs = Mapping[str, NDArray[Any]]  # by their tensors' names, in the order in which a runner takes them
Runner = Callable[..., object]


@dataclass(frozen=True)
class Subject:
    """A file, and which of its signatures is run. None runs its first subgraph."""

    path: Path
    signature: str | None = None

    @property
    def name(self) -> str:
        return f"{self.path.stem}:{self.signature}" if self.signature else self.path.stem

    def subgraph(self) -> SubgraphRecord:
        model = read_model(self.path)
        return model.subgraphs[model.signatures[self.signature] if self.signature else 0]


# Takes the thread count too. Raises RuntimeError or ValueError, now or at the first run, if it cannot run the subject.
Peer = Callable[[Subject, Inputs, int], Runner]


def _litert(resolver: OpResolverType, subject: Subject, inputs: Inputs, threads: int) -> Runner:
    interpreter = Interpreter(str(subject.path), num_threads=threads, experimental_op_resolver_type=resolver)
    if subject.signature:
        run_signature = interpreter.get_signature_runner(subject.signature)
        by_tensor = {details["name"]: key for key, details in run_signature.get_input_details().items()}
        keys = [by_tensor[name] for name in inputs]
        return lambda *arrays: run_signature(**dict(zip(keys, arrays, strict=True)))
    interpreter.allocate_tensors()
    sources = [details["index"] for details in interpreter.get_input_details()]
    results = [details["index"] for details in interpreter.get_output_details()]
    set_tensor, invoke, get_tensor = interpreter.set_tensor, interpreter.invoke, interpreter.get_tensor

    # A user with one input and one output writes no loops, so LiteRT's time must not include any.
    def run_one_to_one(array: NDArray[Any]) -> object:
        set_tensor(sources[0], array)
        invoke()
        return get_tensor(results[0])

    def run(*arrays: NDArray[Any]) -> object:
        for position, index in enumerate(sources):
            set_tensor(index, arrays[position])
        invoke()
        return [get_tensor(index) for index in results]

    return run_one_to_one if len(sources) == len(results) == 1 else run


def _openvino(subject: Subject, inputs: Inputs, threads: int) -> Runner:
    """Floats stay float32, which by default would be bfloat16, and are quantized only where the file asks for it."""
    # Importing OpenVINO sends a usage event through this package, unless that cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    subgraph = subject.subgraph()
    if subgraph.index != 0:
        raise ValueError("OpenVINO runs only a file's first subgraph")
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": "f32",
    }
    if not _has_dynamic_range_layers(subgraph):
        settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
    core = openvino.Core()
    try:
        model = core.read_model(subject.path)
    except (openvino.frontend.GeneralFailure, openvino.frontend.OpConversionFailure) as error:
        raise ValueError("OpenVINO cannot read the file") from error
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    # Its input tensors are written as arrays, which spares the conversion of `infer`'s arguments in Python.
    sources = [request.get_tensor(name).data for name in inputs]

    def run(*arrays: NDArray[Any]) -> object:
        for source, array in zip(sources, arrays, strict=True):
            source[...] = array
        return request.infer()

    return run


def _has_dynamic_range_layers(subgraph: SubgraphRecord) -> bool:
    return any(
        operator.inputs[0].dtype == "float32" and not operator.inputs[1].dtype.startswith("float")
        for operator in subgraph.operators
        if operator.name == "FULLY_CONNECTED"
    )


LITERT_PEERS: dict[str, Peer] = {
    "XNNPACK": partial(_litert, OpResolverType.BUILTIN),
    "built-in": partial(_litert, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES),
}
PEERS = LITERT_PEERS | {"OpenVINO": _openvino}
