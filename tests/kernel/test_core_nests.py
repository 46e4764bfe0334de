"""Loop nests in a microcontroller's own instructions, run on the emulated cores."""

import re

import numpy as np
import pytest

import relay_qext as qext
from benchmarks.micro import CORES
from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.standalone import compile_standalone
from tests.support.cases import draw
from tests.support.cases.activation import squash
from tests.support.cases.binary import binary
from tests.support.cases.lstm import lstm
from tests.support.cross import required_board
from tests.support.model_builder import Graph, serialize
from tests.support.random_tensors import with_ties
from tests.support.real_models import EXHAUSTIVE


def pointwise_layers():
    """Rows with a rest of three, a broadcast row and column, and tables of 8, 16 and 32 bits."""
    rng = np.random.default_rng(0)
    layers = [
        binary(rng, "MUL", "int8", (3, 11), (11,)),
        binary(rng, "MUL", "int16", (3, 11), (3, 1), activation="RELU"),
        binary(rng, "MUL", "uint8", (2,), (2,)),
        with_ties(binary(rng, "MUL", "int8", (3, 11), ())),  # a multiplier that is a power of two
        squash(rng, "TANH", "int8", shape=(3, 7)),
        squash(rng, "LOGISTIC", "int16", shape=(3, 7)),
        squash(rng, "SOFTMAX", "int8", shape=(3, 7)),
        squash(rng, "SOFTMAX", "int16", shape=(3, 7)),
    ]
    return serialize(Graph(layers, outputs=[layer.output for layer in layers]))


@pytest.mark.parametrize("core", CORES if EXHAUSTIVE else ["m0", "m4", "m55"])
def test_pointwise_layers_are_exact(core):
    required_board(CORES[core])
    report = qext.verify(pointwise_layers(), CORES[core], runs=3)
    assert report.ok and report.tensors == 8, report


@pytest.mark.parametrize("core", CORES if EXHAUSTIVE else ["m55"])
@pytest.mark.parametrize("name", ["lstm__seq_batch_major_peephole_projection_norm", "recurrent__svdf_int8_ties"])
def test_recurrent_cells_are_exact(name, core):
    required_board(CORES[core])
    report = qext.verify(draw(name), CORES[core], runs=3)
    assert report.ok and report.tensors, report


@pytest.mark.parametrize(("arithmetic", "steps"), [("reference", 1), ("micro", 3)])
def test_a_wide_lstm_is_exact_and_keeps_few_constants_beside_its_weights(arithmetic, steps):
    """Two words for each of 512 channels, and the activations' tables. The gates' multipliers are in the code."""
    content = serialize(lstm(np.random.default_rng(0), "time", sizes=(1, steps, 16, 128), cell_exponent=-12))
    library = compile_standalone(content, "net", CompileOptions(CORES["m55"], arithmetic=arithmetic))
    assert library.program.constants.size < 512 * (16 + 128) + 512 * 8 + 8192
    required_board(CORES["m55"])
    report = qext.verify(content, CORES["m55"], runs=2, arithmetic=arithmetic)
    assert report.ok and report.tensors, report


@pytest.mark.parametrize("name", ["dense__int16_per_channel", "elementwise__roots_and_log_int16"])
def test_a_layer_that_rounds_through_floats_is_exact_and_calls_no_float_routine(name):
    """A Cortex-M0 has no FPU, so every float operation would be a call."""
    library = compile_standalone(draw(name), "net", CompileOptions(CORES["m0"]))
    assert not re.search(rb"__aeabi_([fd]|u?[il]2[fd])|sqrtf", library.files["net.o"])
    required_board(CORES["m0"])
    report = qext.verify(draw(name), CORES["m0"], runs=2)
    assert report.ok and report.tensors, report
