"""What bounds a decoder: the bytes that a run must read, and a loop that does nothing but read as many."""

from collections.abc import Callable

import numpy as np
import tvm

from benchmarks.peers import Subject
from relay_qext.backend.cpu.machines import machine_for
from relay_qext.codegen import Builder
from relay_qext.codegen.machine_code import generate_code
from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.graph import TensorType
from relay_qext.runtime import tvm_runtime
from relay_qext.runtime.executor.arena import aligned_copy
from relay_qext.target.parsing import parse_target

_STREAMS = 4  # a prefetcher can follow several at once
_VALUES_IN_A_BYTE = {"int2": 4, "int4": 2}
_BYTES_OF_A_BLOCKS_SCALE = 2


def bytes_to_read(subject: Subject) -> int:
    """The caches and the dense layers' weights, as the file stores them, so that no layout of ours is credited."""
    operators = subject.subgraph.operators
    weights = {operator.inputs[1] for operator in operators if operator.name == "FULLY_CONNECTED"}
    return sum(map(_stored_bytes, [*filter(None, weights), *subject.caches.values()]))


def read_loop(size: int, target: str | None = None) -> Callable[[], object]:
    """Sums about `size` bytes. They come from whichever cache or memory a model of that size would."""
    parsed = parse_target(target)
    lanes = getattr(getattr(machine_for(parsed), "instructions", None), "lanes", 4)
    vectors = max(1, size // (4 * lanes * _STREAMS))  # in each stream
    data = aligned_copy(np.ones(4 * lanes * _STREAMS * vectors, np.uint8))  # pages of zeros would all be one page
    builder = Builder()
    memory = builder.tensor_parameter("memory", data.size).view("int32")
    streams = [memory + number * vectors * lanes for number in range(_STREAMS)]
    sums = [builder.variable(stream.load(lanes)) for stream in streams]
    with builder.loop(vectors) as vector:
        for stream, total in zip(streams, sums, strict=True):
            total.assign(total.value + (stream + vector * lanes).load(lanes))
    for stream, total in zip(streams, sums, strict=True):
        stream.store(total.value)
    library = generate_code(tvm.IRModule({"read": builder.packed_function("read")}), parsed.tvm_target)
    return tvm_runtime.bind(tvm_runtime.get_function(library, "read"), tvm_runtime.wrap_buffer(data))


def _stored_bytes(tensor: TensorRecord) -> int:
    scales = tensor.blocks.scales.size * _BYTES_OF_A_BLOCKS_SCALE if tensor.blocks else 0
    widened = TensorType(tensor.shape, tensor.dtype) if tensor.data is None else tensor.data
    return widened.nbytes // _VALUES_IN_A_BYTE.get(tensor.dtype, 1) + scales
