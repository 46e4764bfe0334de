"""`qext.*` calls are ordinary operators to the host's passes and builds."""

import numpy as np
import pytest
import tvm

import relay_qext as qext
from relay_qext import op
from relay_qext.target.parsing import parse_target
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv
from tests.support.cases.dense import dense
from tests.support.cases.pool import pool
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import ir, module_of, only_relay, operator_names, stock_build
from tests.support.model_builder import Op, Tensor, serialize


@pytest.fixture(scope="module")
def network():
    rng = np.random.default_rng(0)
    entry = Op("QUANTIZE", [Tensor("float32", (1, 6, 6, 16))], Tensor("int8", (1, 6, 6, 16), 0.031, 3))
    first = conv(rng, entry.output, 16, 16, (1, 1), activation="RELU6")
    total = binary(rng, "ADD", (entry.output, first.output))
    pooled = pool(rng, "MAX_POOL_2D", total.output, (2, 2), (2, 2))
    return serialize([entry, first, total, pooled, dense(rng, pooled.output, units=16, per_channel=True)])


def test_calls_survive_the_hosts_passes_printing_and_saving(network):
    module, _ = qext.frontend.from_tflite(network)
    expected = [name for name in operator_names(module) if name.startswith("qext.")]
    passes = [ir.transform.FoldConstant(), ir.transform.EliminateCommonSubexpr(), ir.transform.FuseOps()]
    with tvm.transform.PassContext(opt_level=3):
        transformed = tvm.transform.Sequential(passes)(module)
    restored = tvm.ir.load_json(tvm.ir.save_json(transformed))
    assert len(expected) == 5
    assert all(name in str(restored) for name in expected)
    assert_runs_like_interpreter(qext.compile(restored).run, network)


def test_common_subexpressions_merge_only_when_every_parameter_is_equal():
    def body(x):
        return ir.Tuple([op.dequantize(x, scale, 0) for scale in (1e-4, 1e-4, 1e-4 + 1e-10)])

    merged = ir.transform.EliminateCommonSubexpr()(module_of(body, np.zeros(4, "int8")))
    assert operator_names(merged) == ["qext.dequantize"] * 2


@only_relay
@pytest.mark.parametrize(
    ("opt_level", "virtual_machine"),  # at level 0, Relay's VM builds no module at all
    [(0, False), (1, False), (2, False), (3, False), (4, False), (1, True), (3, True)],
)
def test_relay_builds_exactly_at_every_level(network, opt_level, virtual_machine):
    module, _ = qext.frontend.from_tflite(network)
    assert_runs_like_interpreter(stock_build(module, "llvm", opt_level, virtual_machine), network)


@only_relay
@pytest.mark.parametrize("cpu", ["haswell", "skylake-avx512"])
def test_relay_stays_clear_of_its_saturating_schedules(cpu):
    rng, target = np.random.default_rng(0), f"llvm -mcpu={cpu}"
    first = conv(rng, "uint8", 32, 32, size=(4, 4), batch=1)
    content = serialize([first, dense(rng, first.output, units=32)])
    module, _ = qext.frontend.from_tflite(content)
    with tvm.transform.PassContext(opt_level=3):
        assembly = ir.build(module, target).get_lib().get_source("asm")
    assert "vpadd" in assembly
    assert "vpmaddubsw" not in assembly
    if set(parse_target(target).cpu_flags) <= set(parse_target(None).cpu_flags):
        assert_runs_like_interpreter(stock_build(module, target), content)


def test_stock_builds_keep_float_steps_apart():
    """Near a tie, multiplying by the reciprocal of the scale gives another integer than dividing by it."""
    scale = np.float32(0.0123)
    ties = (np.arange(-30_000, 30_000, dtype="float32") + np.float32(0.5)) * scale
    data = np.stack([np.nextafter(ties, np.float32(-np.inf)), ties, np.nextafter(ties, np.float32(np.inf))])
    content = serialize(Op("QUANTIZE", [Tensor("float32", data.shape)], Tensor("int16", data.shape, scale)))
    assert (np.rint(data / scale) != np.rint(data * (1 / scale))).any()
    target = parse_target(None).tvm_target
    assert_runs_like_interpreter(stock_build(qext.frontend.from_tflite(content)[0], target), content, [[data]])
    assert_runs_like_interpreter(qext.compile(content).run, content, [[data]])
