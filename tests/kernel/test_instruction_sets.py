"""Each primitive against its plain twin where this CPU has the instruction, and the assembly where it has not."""

import numpy as np
import pytest
import tvm

from relay_qext.codegen import Builder, Value
from relay_qext.codegen.machine_code import generate_code
from relay_qext.driver.compiler import CompileOptions, compile_with
from relay_qext.runtime import tvm_runtime
from relay_qext.runtime.executor.arena import aligned_copy
from relay_qext.target.parsing import parse_target
from tests.support.cases.conv import conv
from tests.support.cases.lstm import lstm
from tests.support.exactness import EVERY_SET_NAME, instruction_set, runs_natively
from tests.support.model_builder import serialize

_TRIALS, _SLOT = 200, 256


def apply(primitive, instructions, operands):
    """Run `primitive(instructions, builder, *vectors)` on each row of the operands, and return the results' bytes."""
    memory = np.zeros((_TRIALS, len(operands) + 1, _SLOT), np.uint8)
    for slot, operand in enumerate(operands):
        memory[:, slot, : operand[0].nbytes] = operand.view(np.uint8)
    builder = Builder()
    base = builder.tensor_parameter("memory", memory.size)
    with builder.loop(_TRIALS) as trial:
        slots = [base + (trial * memory.shape[1] + slot) * _SLOT for slot in range(memory.shape[1])]
        vectors = [
            builder.bind(slot.view(x.dtype.name).load(x.shape[1])) for slot, x in zip(slots, operands, strict=False)
        ]
        slots[-1].store(primitive(instructions, builder, *vectors))
    module = tvm.IRModule({"primitive": builder.packed_function("primitive")})
    flat = aligned_copy(memory.ravel())
    function = tvm_runtime.get_function(generate_code(module, parse_target(None).tvm_target), "primitive")
    function(tvm_runtime.wrap_buffer(flat))
    return flat.reshape(memory.shape)[:, -1]


def on_stack(builder, values):
    memory = builder.stack("int8", len(values))
    memory.store(Value.vector(values, "int8"))
    return memory


def primitives(instructions, rng):
    """Yields each primitive with operands that reach the ends of their types."""

    def integers(dtype, count=1, bound=None):
        low, high = (-bound, bound) if bound else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        values = rng.integers(low, high, (_TRIALS, count * instructions.lanes), dtype, endpoint=True)
        values[0], values[1] = low, high
        return values

    for dot in filter(None, (instructions.word_dot, instructions.byte_dot)):
        operands = (
            integers("int32", bound=2**20),
            integers(dot.data_dtype, dot.depth),
            integers(dot.weight_dtype, dot.depth),
        )
        yield (lambda set_, builder, *vectors: set_.dot(builder, *vectors)), operands
        for dtype in "int8", "uint8":
            rows = [integers(dtype) for _ in range(dot.depth)]
            yield (lambda set_, builder, *rows, dot=dot: set_.interleave(builder, rows, dot)), rows
    for count, zero_point, dtype in (4, -128, "int8"), (3, 5, "int8"), (2, 0, "uint8"), (1, 200, "uint8"):
        sums = [integers("int32", bound=bound) for bound in (300, 40_000, 2**30, 300)[:count]]
        yield (
            (lambda set_, builder, *sums, point=zero_point, dtype=dtype: set_.narrow(builder, sums, point, dtype)),
            sums,
        )
    yield (
        (lambda set_, builder, *pair: set_.with_sign(builder, *pair)),
        (integers("int32", bound=999), integers("int32") | 1),
    )
    table = rng.integers(-128, 128, 256, "int8")
    yield (
        (lambda set_, builder, indices: set_.look_up(builder, indices, on_stack(builder, table))),
        [integers("int8", 4)],
    )
    if instructions.has_truncating_multiply_add:
        wholes = integers("int32", bound=999).astype("float32")
        operands = (
            wholes,
            np.full_like(wholes, 0.5),
            rng.choice(np.float32([1e-30, -1e-30, 0, 0.5, -0.5]), wholes.shape),
        )
        yield (lambda set_, builder, *vectors: set_.truncating_multiply_add(builder, *vectors)), operands


@pytest.mark.parametrize("name", EVERY_SET_NAME)
def test_primitives_equal_their_twins(name):
    if not runs_natively(name):
        pytest.skip(f"this CPU cannot run {name}")
    instructions = instruction_set(name)
    for primitive, operands in primitives(instructions, np.random.default_rng(0)):
        expected = apply(primitive, instructions.twin(), operands)
        assert expected.any()
        np.testing.assert_array_equal(apply(primitive, instructions, operands), expected)


@pytest.mark.parametrize(
    ("cpu", "dtype", "instruction", "register"),
    [
        ("haswell", "int8", "vpmaddwd", "ymm"),
        ("skylake-avx512", "int8", "vpmaddwd", "zmm"),
        ("alderlake", "int8", "vpdpbusd", "ymm"),
        ("cascadelake", "int8", "vpdpbusd", "zmm"),
        ("cascadelake", "int16", "vpdpwssd", "zmm"),
    ],
)
def test_assembly_has_the_sets_dot_instruction(cpu, dtype, instruction, register):
    rng, dumps = np.random.default_rng(0), {}
    first = conv(rng, dtype, 32, 48, (1, 1), size=(12, 12))
    content = serialize([first, conv(rng, first.output, 48, 48, depthwise=True)])
    target = f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}"
    compile_with(content, CompileOptions(target, dump=dumps.__setitem__, dump_formats=("asm",)))
    assert sum(instruction in line and register in line for line in dumps["asm"].splitlines()) > 20
    assert "vpmaddubsw" not in dumps["asm"]


@pytest.mark.parametrize("depthwise", [False, True])
def test_weights_of_nine_bits_go_through_the_byte_dot_product(depthwise):
    layer, dumps = conv(np.random.default_rng(0), "uint8", 64, 64, stride=(2, 2), depthwise=depthwise), {}
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake"
    compile_with(serialize(layer), CompileOptions(target, dump=dumps.__setitem__, dump_formats=("asm",)))
    assert np.ptp(layer.inputs[1].data) == 255 and layer.inputs[1].zero_point != 128
    assert "vpdpbusd" in dumps["asm"] and "vpdpwssd" not in dumps["asm"]


@pytest.mark.parametrize(
    ("cpu", "sizes", "width"),
    [("cascadelake", (8, 3, 5, 6), None), ("alderlake", (8, 2, 33, 17), 12)],
    ids=["stores that LLVM merges", "two strips in one function"],
)
def test_small_strips_on_the_stack_survive_llvm(cpu, sizes, width):
    layer, dumps = lstm(np.random.default_rng(5), "time", sizes=sizes, width=width, projection=True), {}
    target = f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}"
    compile_with(serialize([layer]), CompileOptions(target, dump=dumps.__setitem__, dump_formats=("asm",)))
    assert "vpdpbusd" in dumps["asm"]
