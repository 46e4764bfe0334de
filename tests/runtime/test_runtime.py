import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from relay_qext.errors import InputError, TargetError
from relay_qext.runtime import Model, TensorInfo, tvm_runtime
from relay_qext.runtime.executor import NativeExecutor
from relay_qext.runtime.executor.arena import Calls
from relay_qext.runtime.manifest import Manifest, Slot, Step
from relay_qext.runtime.timing import time_runs, time_steps
from relay_qext.target import this_cpu
from tests.support.tiny_models import CHAIN_INPUT, chain, expected, noise, pair


class Accumulator:
    """Stands in for a library: `total += x`, then `y = total`, on a copy of the arena so that races lose updates."""

    def __init__(self, length):
        self.length = length

    def prepare(self, arena, constants):
        def run():
            memory = arena.copy()
            x, y, total = memory.view(np.int32).reshape(3, self.length)
            total += x
            y[:] = total
            time.sleep(0)  # another thread's turn
            arena[:] = memory

        return Calls(run, lambda step: run)


def accumulator(length=16, **changes):
    x, y, total = (TensorInfo(name, (length,), "int32") for name in ("x", "y", "total"))
    slots = (Slot(x, 0),), (Slot(y, 4 * length),), (Slot(total, 8 * length, initial_offset=0),)
    manifest = Manifest(
        tvm_runtime.NAME, "llvm", this_cpu.architecture(), (), 12 * length, *slots, (Step("y", "add", False, 0),)
    )
    constants = np.full(length, 100, np.int32).view(np.uint8)
    executor = NativeExecutor(dataclasses.replace(manifest, **changes), constants, b"")
    executor._open = lambda _: Accumulator(length)
    return Model(executor)


def test_a_model_describes_its_inputs_and_outputs(chain_model):
    assert chain_model.inputs == [TensorInfo(CHAIN_INPUT, (1, 16), "int8", 0.5, 3)]
    assert chain_model.outputs == [TensorInfo("third", (1, 8), "int8", 0.5, -2)]


@pytest.mark.parametrize(
    "call",
    [
        lambda model, a, b: model.run(a, b),
        lambda model, a, b: model.run(a, self=b),
        lambda model, a, b: model.run(**{"self": b, "a:0": a}),
        lambda model, a, b: model.run({"self": b, "a:0": a}),
        lambda model, a, b: model.run({"a:0": a}, self=b),
        lambda model, a, b: model.run(a, b.tolist()),
        lambda model, a, b: model.run(np.asfortranarray(a), np.repeat(b, 2, axis=1)[:, ::2]),
    ],
)
def test_every_way_to_pass_inputs_gives_the_interpreters_outputs(pair_model, call):
    a, b = noise((2, 5), 1), noise((2, 5), 2)
    assert_array_equal(call(pair_model, a, b), expected(pair(), a, b), strict=True)


def test_one_input_may_be_given_as_a_dict(chain_model):
    assert_array_equal(chain_model.run({CHAIN_INPUT: noise()}), expected(chain(), noise()))


@pytest.mark.parametrize("length", [16, 4096])
@pytest.mark.parametrize(
    "rearrange",
    [
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1),
    ],
    ids=["byte-swapped", "strided", "misaligned and read-only"],
)
def test_any_memory_layout_is_accepted(length, rearrange):
    x = np.arange(length, dtype=np.int32)
    assert_array_equal(accumulator(length).run(rearrange(x))[0], x + 100, strict=True)


@pytest.mark.parametrize(
    ("arrays", "by_name", "message"),
    [
        ([noise().astype(np.float32)], {}, "must be int8, got float32; quantize it first, with scale 0.5 and zero"),
        ([noise().view(np.uint8)], {}, "must be int8, got uint8"),
        ([[[300] * 16]], {}, "must be int8, got int64"),
        ([[[0.5] * 16]], {}, "must be int8, got float64"),
        ([[[1], [1, 2]]], {}, "is not an array"),
        ([noise((16,))], {}, r"must have shape \[1, 16\], got \[16\]"),
        ([noise((1, 1))], {}, r"must have shape \[1, 16\], got \[1, 1\]"),
        ([], {}, f"no value was given for input '{CHAIN_INPUT}'"),
        ([noise(), noise()], {}, "got 2 inputs, but the model takes 1"),
        ([], {"x": noise()}, f"no input 'x'; its inputs are '{CHAIN_INPUT}'"),
        ([], {CHAIN_INPUT: noise((2, 16))}, "must have shape"),
        ([noise()], {CHAIN_INPUT: noise()}, "given twice"),
    ],
)
def test_unsuitable_inputs_are_refused(chain_model, arrays, by_name, message):
    with pytest.raises(InputError, match=message):
        chain_model.run(*arrays, **by_name)


def test_each_of_several_inputs_is_checked(pair_model):
    with pytest.raises(InputError, match="input 'self' must be int8, got int16"):
        pair_model.run(noise((2, 5)), noise((2, 5)).astype(np.int16))


def test_a_later_run_leaves_inputs_and_earlier_results_alone(chain_model):
    x = noise(seed=1)
    first = chain_model.run(x)
    chain_model.run(noise(seed=2))
    assert_array_equal(x, noise(seed=1))
    assert_array_equal(first, expected(chain(), x))


def test_threads_keep_their_own_results(chain_model):
    inputs = [noise(seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: {chain_model.run(x)[0].tobytes() for _ in range(2000)}, inputs)
    assert list(results) == [{expected(chain(), x)[0].tobytes()} for x in inputs]


def test_state_carries_over_until_reset():
    model, one = accumulator(), np.ones(16, np.int32)
    assert [model.run(one)[0][0] for _ in range(3)] == [101, 102, 103]
    with pytest.raises(InputError):
        model.run(one[1:])
    state = model.read_state()
    model.reset()
    assert model.run(one)[0][0] == 101
    assert_array_equal(state["total"], 103 * one)


def test_threads_take_turns_on_a_model_with_state():
    model, one = accumulator(), np.ones(16, np.int32)
    with ThreadPoolExecutor(4) as pool:
        totals = sorted(pool.map(lambda _: model.run(one)[0][0], range(400)))
    assert totals == list(range(101, 501))


def test_timing_gives_the_samples_asked_for_and_leaves_the_state_alone():
    model, one = accumulator(), np.ones(16, np.int32)
    assert len(time_runs(model, [one], repeat=3, number=2)) == 3
    assert len(time_steps(model, [one], repeat=2)) == 1
    assert model.run(one)[0][0] == 101


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "mips"}, "compiled for mips"),
        ({"cpu_features": ("teleport",)}, "needs teleport, which this CPU"),
    ],
)
def test_a_model_for_another_machine_is_built_but_not_run(changes, message):
    model = accumulator(**changes)
    with pytest.raises(TargetError, match=message):
        model.run(np.ones(16, np.int32))
