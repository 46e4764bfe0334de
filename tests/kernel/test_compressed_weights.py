"""Weights that a file compresses stay compressed in a microcontroller's flash, and give the same bytes."""

from dataclasses import replace
from itertools import product
from unittest import mock

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.backend.cpu.machines import machine_for
from relay_qext.target.parsing import parse_target
from tests.support.cases.compression import by_tables, compressed_dense
from tests.support.cases.conv import conv
from tests.support.exactness import SMALL_TARGET, assert_same, kernel_names, seeded_feeds
from tests.support.guard_pages import guarded
from tests.support.micro_oracle import run_micro
from tests.support.model_builder import serialize
from tests.support.real_models import EXHAUSTIVE

TARGETS = {
    "thumb1": "llvm -mtriple=thumbv6m-none-eabi -mcpu=cortex-m0",
    "dsp": SMALL_TARGET,
    "helium": "llvm -mtriple=thumbv8.1m.main-none-eabihf -mcpu=cortex-m55",
}


def convolution(rng, bits, per_channel):
    layer = conv(rng, "int8", 19, 37, size=(4, 5), per_channel=per_channel)
    return [by_tables(rng, layer.inputs[1], bits, 0 if per_channel else None), layer]


LAYERS = {
    "dense_in_pairs": lambda rng: compressed_dense(rng, 4, shape=(1, 101), units=43),
    "dense_of_rows": lambda rng: compressed_dense(rng, 5, shape=(5, 130), units=70),
    "dense_int16": lambda rng: compressed_dense(rng, 1, source="int16", shape=(1, 67), units=33),
    "convolution_by_channel": lambda rng: convolution(rng, 3, per_channel=True),
    "convolution_in_pairs": lambda rng: convolution(rng, 2, per_channel=False),
}


def compile_for_twin(content, target):
    machine = machine_for(parse_target(target))
    twin = replace(machine, instructions=machine.instructions.twin())
    with mock.patch("relay_qext.backend.cpu.backend.machine_for", return_value=twin):
        return qext.compile(content)


@pytest.mark.parametrize(("name", "core"), list(product(LAYERS, TARGETS))[:: 1 if EXHAUSTIVE else 2])
def test_a_layer_expands_its_weights_as_it_runs(name, core):
    layers = LAYERS[name](np.random.default_rng(0))
    content = serialize(layers)
    model = guarded(lambda: compile_for_twin(content, TARGETS[core]), at_end=True)
    assert any(kernel.startswith("compressed") for kernel in kernel_names(model))
    feeds = seeded_feeds(content)
    for feed, expected in zip(feeds, run_micro(content, feeds), strict=True):
        assert_same(model.run(*feed), expected)


@pytest.mark.parametrize(("bits", "axis"), [(2, None), (3, 0), (4, None), (6, None)])
def test_the_constants_are_little_larger_than_in_the_file(bits, axis):
    content = serialize(compressed_dense(np.random.default_rng(0), bits, axis, shape=(1, 1024), units=48))
    assert compile_for_twin(content, SMALL_TARGET).executor.constants.nbytes < len(content) + 2048
