"""The runtimes that a model is timed beside. Each gives a function from NumPy inputs to NumPy outputs."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, CpuKernelMode, CpuOptions, Environment, Options
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from relay_qext.frontend.reader import read_model
from relay_qext.frontend.reader.records import ModelFile, SubgraphRecord, TensorRecord

# By their tensors' names, in the order in which a runner takes them. Any other input is a cache, which the peer keeps.
Inputs = Mapping[str, NDArray[Any]]
Runner = Callable[..., object]


@dataclass(frozen=True)
class Subject:
    """A file, and which of its signatures is run. None runs its first subgraph."""

    path: Path
    signature: str | None = None

    @property
    def name(self) -> str:
        return f"{self.path.stem}:{self.signature}" if self.signature else self.path.stem

    @property
    def subgraph(self) -> SubgraphRecord:
        return self._file.subgraphs[self._file.signatures[self.signature] if self.signature else 0]

    @property
    def caches(self) -> dict[str, TensorRecord]:
        """A decoder's signature gives each cache one name, as an input and as an output. By that name, the input."""
        if not self.signature:
            return {}
        names = self._file.signature_names[self.signature]
        return {
            name: self.subgraph.tensors[index] for index, name in names.inputs.items() if name in names.outputs.values()
        }

    @cached_property
    def _file(self) -> ModelFile:
        return read_model(self.path)


# Takes the thread count too. Raises RuntimeError or ValueError, now or at the first run, if it cannot run the subject.
Peer = Callable[[Subject, Inputs, int], Runner]


def _litert(resolver: OpResolverType, mode: CpuKernelMode, subject: Subject, inputs: Inputs, threads: int) -> Runner:
    if len(inputs) < len(subject.subgraph.inputs):
        return _litert_keeping_caches(mode, subject, inputs, threads)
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


def _litert_keeping_caches(mode: CpuKernelMode, subject: Subject, inputs: Inputs, threads: int) -> Runner:
    """A signature runner would copy each cache in and out. Here one buffer is both, and LiteRT updates it in place."""
    options = Options(cpu_options=CpuOptions(num_threads=threads, kernel_mode=mode))
    model = CompiledModel.from_file(str(subject.path), environment=_litert_environment(), options=options)
    key = subject.signature
    signature, caches = model.get_signature_index(key), subject.caches
    names = model.get_signature_by_index(signature)
    input_details, output_details = model.get_input_tensor_details(key), model.get_output_tensor_details(key)
    sources = dict(zip(names["inputs"], model.create_input_buffers(signature), strict=True))
    results = dict(zip(names["outputs"], model.create_output_buffers(signature), strict=True))
    for name, tensor in caches.items():
        sources[name].write(np.zeros(tensor.shape, tensor.dtype))
        results[name] = sources[name]
    by_tensor = {input_details[name]["name"]: buffer for name, buffer in sources.items()}
    writes = [by_tensor[name].write for name in inputs]
    reads = [
        partial(results[name].read, math.prod(details["shape"]), np.dtype(details["dtype"]))
        for name, details in output_details.items()
        if name not in caches
    ]
    invoke = partial(model.run_by_index, signature, list(sources.values()), list(results.values()))

    def run(*arrays: NDArray[Any]) -> object:
        for write, array in zip(writes, arrays, strict=True):
            write(array)
        invoke()
        return [read() for read in reads]

    return run


_litert_environment = cache(Environment.create)  # each new one logs a dozen lines


def _openvino(subject: Subject, inputs: Inputs, threads: int) -> Runner:
    """Floats stay float32, which by default would be bfloat16, and are quantized only where the file asks for it."""
    # Importing OpenVINO sends a usage event through this package, unless that cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    subgraph = subject.subgraph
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
    # Caches stay at zero and their new values are not read, which is less work than carrying them.
    kept = [tensor.name for tensor in subgraph.inputs if tensor.name not in inputs]
    for name in kept:
        request.get_tensor(name).data[...] = 0

    def run(*arrays: NDArray[Any]) -> object:
        for source, array in zip(sources, arrays, strict=True):
            source[...] = array
        return request.infer(share_outputs=bool(kept))

    return run


def _has_dynamic_range_layers(subgraph: SubgraphRecord) -> bool:
    return any(
        operator.inputs[0].dtype == "float32" and not operator.inputs[1].dtype.startswith("float")
        for operator in subgraph.operators
        if operator.name == "FULLY_CONNECTED"
    )


LITERT_PEERS: dict[str, Peer] = {
    "XNNPACK": partial(_litert, OpResolverType.BUILTIN, CpuKernelMode.XNNPACK),
    "built-in": partial(_litert, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, CpuKernelMode.BUILTIN),
}
PEERS = LITERT_PEERS | {"OpenVINO": _openvino}
