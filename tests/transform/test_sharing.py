"""Layers that differ only in their numbers share a function."""

from dataclasses import replace

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.backend import backend_for
from relay_qext.host.dialect import statements
from relay_qext.host.reader import read_module
from relay_qext.transform.rewrite.table import rewrite_into_kernels
from relay_qext.transform.sharing import share_code
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv
from tests.support.exactness import SMALL_TARGET, assert_runs_like_interpreter, compile_for_set
from tests.support.model_builder import Op, Tensor, constant, serialize

TARGET = "llvm -mcpu=cascadelake"


def alike_layers(kind, count=4):
    """Side by side, each with weights, scales and zero points of its own."""
    rng, layers = np.random.default_rng(0), []
    for number in range(count):
        x = Tensor("int8", (1, 6, 6, 16), rng.uniform(0.04, 0.06), 7 * number - 9)
        if kind in ("ADD", "MUL"):
            layers.append(binary(rng, kind, (x, Tensor("int8", x.shape, rng.uniform(0.04, 0.06), number))))
        else:
            geometry = {"stride": (1, 1), "dilation": (1, 1), "padding": "SAME", "activation": "RELU6"}
            layers.append(conv(rng, x, 16, 16, (3, 3), depthwise=kind == "depthwise", **geometry))
        layers[-1].output.scale, layers[-1].output.zero_point = rng.uniform(0.06, 0.08), 5 * number + 1
    return serialize(layers)


def functions(content, target):
    module = qext.transform.SelectKernels(target)(qext.frontend.from_tflite(content)[0])
    return len(module.functions) - 1


def assert_shared_code_is_equal(content, target, loads_settings):
    """Emit every layer after all. Returns how many were found to be like an earlier one."""
    backend = backend_for(target)
    nodes = rewrite_into_kernels(read_module(qext.frontend.from_tflite(content)[0]), backend).nodes()
    first, shared = {}, share_code(nodes, loads_settings)
    for node, (number, kernel, added) in shared.items():
        function = backend.emit(kernel, replace(node, operands=(*added, *node.operands)), True)
        assert statements.structural_equal(first.setdefault(number, function), function), kernel.name
    return len(shared) - len(first)


@pytest.mark.parametrize("kind", ["convolution", "depthwise", "ADD", "MUL"])
@pytest.mark.parametrize("name", ["avx512-vnni", "avx2", "neon"])
def test_layers_that_load_their_numbers_are_exact(kind, name):
    content = alike_layers(kind)
    assert_runs_like_interpreter(compile_for_set(content, name).run, content)


@pytest.mark.parametrize("kind", ["convolution", "depthwise", "ADD", "MUL"])
def test_layers_with_one_key_have_the_same_code(kind):
    assert assert_shared_code_is_equal(alike_layers(kind, 8), TARGET, loads_settings=True) >= 5


def test_a_microcontroller_keeps_its_immediates():
    content = alike_layers("depthwise")
    assert functions(content, TARGET) < functions(content, SMALL_TARGET) == 4


def test_loop_nests_share_only_if_their_immediates_are_equal():
    x = Tensor("float32", (64,))
    content = serialize([Op("MUL", [x.like(), constant(k, "float32")], x.like()) for k in (2, 3, 2, 0.0, -0.0)])
    assert assert_shared_code_is_equal(content, "llvm", loads_settings=True) == 1
