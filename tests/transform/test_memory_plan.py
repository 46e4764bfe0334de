import itertools
import math
import re

import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st

from relay_qext.codegen import Builder
from relay_qext.codegen.machine_code import generate_code
from relay_qext.host.dialect import statements
from relay_qext.target.parsing import parse_target
from relay_qext.transform.plan.block import ALIGNMENT, Block
from relay_qext.transform.plan.memory import plan


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 12), st.integers(0, 5)), max_size=25))
def test_blocks_in_use_together_never_overlap(entries):
    blocks = [Block(size, first, first + length) for size, first, length in entries]
    size = plan(blocks)
    assert all(
        block.offset % math.gcd(block.size, ALIGNMENT) == 0 and block.offset + block.size <= size for block in blocks
    )
    for one, other in itertools.combinations(blocks, 2):
        if one.first <= other.last and other.first <= one.last:
            assert one.offset + one.size <= other.offset or other.offset + other.size <= one.offset


def test_a_chain_reuses_memory():
    assert plan([Block(1024, step, step + 1) for step in range(50)]) == 2048


def layers(input_bytes, rows, scratch=2048):
    """The blocks of a network. A row has the result's size, and the lead over each operand, by how far back that is."""
    tensors, scratches = [Block(input_bytes, 0, 0)], []
    for step, (size, leads) in enumerate(rows):
        operands = {tensors[-distance]: lead for distance, lead in leads.items()}
        for operand in operands:
            operand.last = step
        tensors.append(Block(size, step, step + 1, operands))
        scratches.append(Block(scratch, step, step))
    return tensors + scratches


def assert_nothing_is_destroyed(blocks, size):
    assert all(0 <= block.offset <= size - block.size for block in blocks)
    for one, other in itertools.permutations(blocks, 2):
        if (one.first, blocks.index(one)) > (other.first, blocks.index(other)) and one.first <= other.last:
            is_clear = one.offset + one.size <= other.offset or other.offset + other.size <= one.offset
            trails = other in one.leads and other.last == one.first and one.offset + one.leads[other] <= other.offset
            assert is_clear or trails


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 3000), st.integers(1, 3)), max_size=12))
def test_a_result_overlaps_only_dying_operands_and_keeps_its_lead(entries):
    rows = [(size, {1: lead, min(back, step + 1): lead // 2}) for step, (size, lead, back) in enumerate(entries)]
    blocks = layers(1000, rows, scratch=100)
    assert_nothing_is_destroyed(blocks, plan(blocks))


def separable(side, channels, stages):
    """A depthwise and a pointwise layer for each stride and count of channels."""
    for stride, wider in stages:
        side //= stride
        yield side * side * channels, {1: (side + 3) * channels if stride == 1 else 4 * channels}
        yield side * side * wider, {1: side * side * (wider - channels) + 2 * wider}
        channels = wider


def residual(size, row, is_strided):
    yield from [(size, {1: row}), (size, {1: row})]
    yield from [(size, {3: 128}), (size, {1: 0, 2: 0})] if is_strided else [(size, {1: 0, 3: 0})]


MOBILENET = [(1, 16), (2, 32), (1, 32), (2, 64), (1, 64), (2, 128), *[(1, 128)] * 5, (2, 256), (1, 256)]
RESNET = [*residual(16384, 576, False), *residual(8192, 640, True), *residual(4096, 704, True)]


@pytest.mark.parametrize(
    ("input_bytes", "rows", "most"),
    [
        (490, [(8000, {1: 7700}), *[(8000, {1: 512}), (8000, {1: 128})] * 4, (64, {1: 64})], 12_200),
        (27648, [(18432, {1: 512}), *separable(48, 8, MOBILENET), (256, {1: 256})], 39_500),
        (3072, [(16384, {1: 13500}), *RESNET, (64, {1: 64})], 36_000),
    ],
    ids=["level", "widening", "residual"],
)
def test_layers_that_trail_their_operands_need_little_more_than_their_tensors(input_bytes, rows, most):
    blocks = layers(input_bytes, rows)
    size = plan(blocks)
    assert_nothing_is_destroyed(blocks, size)
    assert size <= most


@pytest.mark.parametrize("caller", ["a", "z"])
def test_llvm_is_not_told_that_overlapping_parameters_are_distinct(caller):
    builder = Builder()
    operand, result = (builder.parameter(name, "int8", may_overlap=True) for name in ("operand", "result"))
    result.store(operand.load() + 1)
    (result + 1).store(operand.load())  # which the first store may have changed
    entry, twice = Builder(), tvm.ir.GlobalVar("twice")
    entry.append(statements.call(twice, [entry.parameter(name, "int8").address() for name in ("first", "second")]))
    functions = {
        twice: builder.function(),
        caller: entry.function().with_attr({"global_symbol": caller, "calling_conv": 1}),
    }
    library = generate_code(tvm.IRModule(functions), parse_target("llvm").tvm_target)
    assert re.search(r'!"tvm-alias"', statements.source_of(library, "ll"))


def test_empty_tensors_alone_get_an_arena_of_one_byte():
    assert plan([Block(0, 0, 0), Block(0, 0, 1)]) == 1
