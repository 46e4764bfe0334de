"""The most multiply-adds that one core can do: a loop with nothing else in it."""

from collections.abc import Callable
from functools import cache

import numpy as np
import tvm

from relay_qext.backend.cpu.machines import machine_for
from relay_qext.codegen import Builder
from relay_qext.codegen.machine_code import generate_code
from relay_qext.kernel.isa import FLOAT_DOT
from relay_qext.runtime import tvm_runtime
from relay_qext.runtime.executor.arena import aligned_copy
from relay_qext.target.parsing import parse_target

_ITERATIONS, _SUMS, _BYTES = 100_000, 12, 4096


@cache
def peak_loop(target: str | None = None, in_floats: bool = False) -> tuple[Callable[[], object], int] | None:
    """A loop of the best dot instruction, and its count of multiply-adds. None if the target has no tuned kernels."""
    parsed = parse_target(target)
    instructions = getattr(machine_for(parsed), "instructions", None)
    if instructions is None:
        return None
    dot = FLOAT_DOT if in_floats else instructions.byte_dot or instructions.word_dot
    lanes = instructions.lanes
    width = lanes * dot.depth
    builder = Builder()
    memory = builder.tensor_parameter("memory", _BYTES)
    slots = [memory.view("float32" if in_floats else "int32") + number * lanes for number in range(_SUMS)]
    sums = [builder.variable(slot.load(lanes)) for slot in slots]
    weights = [builder.bind(slot.view(dot.weight_dtype).load(width)) for slot in slots[:2]]
    with builder.loop(_ITERATIONS) as iteration:
        # The data changes with the iteration, so that no product can be hoisted or shared with the next iteration.
        for pair in range(_SUMS // 2):
            data = builder.bind(
                (memory.view(dot.data_dtype) + (iteration % 8 * (_SUMS // 2) + pair) * width).load(width)
            )
            for total, factor in zip(sums[2 * pair : 2 * pair + 2], weights, strict=True):
                total.assign(instructions.dot(builder, total.value, data, factor))
    for slot, total in zip(slots, sums, strict=True):
        slot.store(total.value)
    library = generate_code(tvm.IRModule({"peak": builder.packed_function("peak")}), parsed.tvm_target)
    run = tvm_runtime.bind(
        tvm_runtime.get_function(library, "peak"), tvm_runtime.wrap_buffer(aligned_copy(np.ones(_BYTES, np.uint8)))
    )
    return run, _ITERATIONS * _SUMS * width
