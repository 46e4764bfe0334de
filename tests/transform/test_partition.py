"""`Partition` gives TVM's own builds the tuned kernels. The oracle is the interpreter, or an operator on arrays."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm

import relay_qext as qext
from relay_qext.backend import backend_for
from relay_qext.transform import CallGraph, Partition, RemoveUnreachable
from tests.support import tiny_models
from tests.support.cases import CASES, draw
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import (
    IS_RELAY,
    constant,
    ir,
    module_of,
    only_relax,
    only_relay,
    operator_names,
    region_count,
    stock_build,
    variable,
)

BACKEND = backend_for(None)
TARGET = BACKEND.target.tvm_target
pytestmark = pytest.mark.skipif(not BACKEND.links_regions, reason="this CPU has no tuned kernels")

stock = ir if IS_RELAY else ir.op
X = tiny_models.noise((4, 16))


def layer(x, seed=0):
    weights = np.random.default_rng(seed).integers(-100, 100, (16, 16), dtype="int8")
    return qext.op.dense(x, weights, 3, 0, 0.5, 0.002, output_scale=0.5, output_zero_point=-2)


def flip(x):
    """An operator that only TVM can build."""
    return x[:, ::-1] if isinstance(x, np.ndarray) else stock.reverse(x, 1) if IS_RELAY else stock.flip(x, 1)


def as_tuple(*values):
    return values if isinstance(values[0], np.ndarray) else ir.Tuple(list(values))


def assert_gives(module, expected, *inputs, **options):
    for ours, theirs in zip(stock_build(module, TARGET, **options)(*inputs), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def run_with_state(module, params):
    """Feeds the trailing outputs back as the trailing inputs."""
    run, states = stock_build(module, TARGET), list(params.values())

    def step(*inputs):
        results = run(*inputs, *states)
        states[:] = results[len(results) - len(states) :]
        return results[: len(results) - len(states)]

    return step


def first_case(family):
    return draw(next(name for name in CASES if family in name))


@pytest.mark.parametrize("family", ["conv__int8", "lstm__", "run_time_rounds", "state_in_a_branch", "detection__"])
def test_a_converted_model_is_one_region(family):
    content = first_case(family)
    module, params = qext.frontend.from_tflite(content)
    module = Partition(TARGET)(module)
    assert region_count(module) == 1 and set(operator_names(module)) <= {"call_dps_packed"}
    assert len(module.get_global_vars()) == (2 if IS_RELAY else 1)  # loops lie in the region too
    assert_runs_like_interpreter(run_with_state(module, params), content)


def shared_inside_and_outside(x):
    first = layer(x)
    return as_tuple(layer(first, 1), flip(first), first)


def around_a_stock_operator(x):
    """The sum reads the first layer both directly and through TVM's operator, so it cannot share that one's region."""
    first = layer(x)
    return as_tuple(qext.op.add(first, layer(flip(first), 1), 0.5, 0, 0.5, 0, 1.0, 0))


def side_by_side(x):
    joined = qext.op.concatenate([layer(x), X, layer(x, 1)], [0.5] * 3, [0] * 3, 0.5, 0, 0)
    return as_tuple(layer(joined.reshape(2, 6, 16) if isinstance(x, np.ndarray) else stock.reshape(joined, (2, 6, 16))))


@pytest.mark.parametrize(
    ("body", "count"), [(shared_inside_and_outside, 1), (around_a_stock_operator, 2), (side_by_side, 1)]
)
def test_regions_are_as_large_as_the_data_allows(body, count):
    module = Partition(TARGET)(module_of(body, X))
    assert region_count(module) == count
    assert not [name for name in operator_names(module) if name.startswith("qext.") or name == "reshape"]
    assert_gives(module, body(X), X)
    assert_gives(Partition(TARGET)(module), body(X), X, virtual_machine=True)


@pytest.mark.parametrize("virtual_machine", [False, True])
def test_equal_regions_share_their_code(virtual_machine):
    def body(x):
        return layer(flip(layer(flip(layer(x)))))

    module = Partition(TARGET)(module_of(body, X))
    assert region_count(module) == 1
    assert_gives(module, [body(X)], X, virtual_machine=virtual_machine)


def test_only_tvms_own_build_takes_a_partitioned_module():
    with pytest.raises(qext.Error, match="TVM's own"):
        qext.compile(Partition(TARGET)(module_of(layer, X)))


def test_stock_float_arithmetic_is_left_to_tvm():
    def body(x):
        real = qext.op.dequantize(layer(x), 0.5, -2)
        return layer(qext.op.quantize(real * real, 64.0, 0), 1)

    module = Partition(TARGET)(module_of(body, X))
    assert region_count(module) == 2 and "multiply" in operator_names(module)
    assert_gives(module, [body(X)], X)


def test_a_tuple_from_tvm_enters_a_region():
    def typed(x):
        halves = stock.split(flip(x), 2, 0)
        halves = halves.astuple() if IS_RELAY else halves
        return layer(qext.op.concatenate([ir.TupleGetItem(halves, i) for i in (0, 1)], [0.5, 0.25], [0, 0], 0.5, 0, 0))

    expected = layer(qext.op.concatenate(np.split(flip(X), 2), [0.5, 0.25], [0, 0], 0.5, 0, 0))
    assert_gives(Partition(TARGET)(module_of(typed, X)), [expected], X)


def branching_module():
    """main(x, c) = helper(layer1(first) if c else flip(first)), where first = layer0(x). `unused` is never called."""
    x, condition, y, z = (variable(*spec) for spec in [(X.shape, "int8"), ((), "bool", "c"), *[(X.shape, "int8")] * 2])
    if IS_RELAY:
        module = tvm.IRModule({"helper": ir.Function([y], layer(y, 2)), "unused": ir.Function([z], layer(z, 3))})
        first, chosen = ir.var("first"), ir.var("chosen")
        call = ir.Let(chosen, ir.If(condition, layer(first, 1), flip(first)), module.get_global_var("helper")(chosen))
        module = ir.transform.InferType()(module)
        module["main"] = ir.Function([x, condition], ir.Let(first, layer(x), call))
        return module
    builder = ir.BlockBuilder()
    with builder.function("helper", [y], private=True):
        helper = builder.emit_func_output(layer(y, 2))
    with builder.function("unused", [z]):
        builder.emit_func_output(layer(z, 3))
    with builder.function("main", [x, condition]):
        first = builder.emit(layer(x))
        builder.emit_func_output(helper(builder.emit(ir.If(condition, layer(first, 1), flip(first)))))
    return builder.get()


def test_branches_bindings_and_calls_are_partitioned_and_pruned():
    module = Partition(TARGET)(branching_module())
    assert region_count(module) == 4 and "qext.dense" not in str(module)
    assert "helper" in CallGraph(module).callees("main")
    module = RemoveUnreachable()(module)
    assert region_count(module) == 3
    run = stock_build(module, TARGET, virtual_machine=True)
    np.testing.assert_array_equal(run(X, np.array(True))[0], layer(layer(layer(X), 1), 2))
    np.testing.assert_array_equal(run(X, np.array(False))[0], layer(flip(layer(X)), 2))


@only_relay
def test_a_chain_of_bindings_is_one_region():
    module = ir.transform.ToANormalForm()(module_of(side_by_side, X))
    module = Partition(TARGET)(module)
    assert region_count(module) == 1
    assert_gives(module, side_by_side(X), X)


@only_relax
def test_nothing_moves_across_a_call_with_effects():
    seen = []
    tvm.register_global_func("qext_test.note", lambda x: seen.append(x.numpy()), override=True)
    x, builder = variable(X.shape, "int8"), ir.BlockBuilder()
    with builder.function("main", [x], pure=False):
        first = builder.emit(layer(x))
        builder.emit(ir.Call(ir.ExternFunc("qext_test.note"), [first], ty_args=[ir.TupleType([])]))
        builder.emit_func_output(layer(first, 1))
    module = Partition(TARGET)(builder.get())
    assert region_count(module) == 2
    assert_gives(module, [layer(layer(X), 1)], X)
    np.testing.assert_array_equal(seen, [layer(X)])


def test_converted_layouts_keep_constant_weights():
    content = tiny_models.convolution()
    module = qext.transform.ConvertLayout({"qext.conv2d": ["NCHW", "OIHW"]})(qext.frontend.from_tflite(content)[0])
    module = Partition(TARGET)(module)
    assert set(operator_names(module)) <= {"call_dps_packed"}
    assert_runs_like_interpreter(stock_build(module, TARGET), content)


@only_relay
@pytest.mark.parametrize("virtual_machine", [False, True])
def test_stock_qnn_with_parameters_is_adopted(virtual_machine):
    weights, zero, half = tiny_models.noise((8, 16), 1), constant(np.int32(0)), constant(np.float32(0.5))
    sums = ir.qnn.op.dense(variable(X.shape, "int8"), variable((8, 16), "int8", "w"), zero, zero, half, half, 8)
    module = tvm.IRModule.from_expr(ir.qnn.op.requantize(sums, constant(np.float32(0.001)), zero, half, zero))
    (expected,) = stock_build(module)(X, weights)
    with qext.installed(), tvm.transform.PassContext(opt_level=3):
        if virtual_machine:
            built = ir.vm.compile(module, TARGET, params={"w": weights})
            text, result = (
                built.bytecode + str(built.primitive_ops),
                tvm.runtime.vm.VirtualMachine(built, tvm.cpu()).run(X),
            )
        else:
            built = ir.build(module, TARGET, params={"w": weights})
            executor = tvm.contrib.graph_executor.GraphModule(built["default"](tvm.cpu()))
            executor.run(x=X)
            text, result = built.get_graph_json(), executor.get_output(0)
    assert "qext_region" in text
    np.testing.assert_array_equal(result.numpy(), expected)


def built_text(module, target=TARGET, **context):
    with tvm.transform.PassContext(**context):
        return ir.build(module, target).get_graph_json() if IS_RELAY else tvm.compile(module, target).as_text()


def test_after_install_tvms_builds_partition_by_themselves():
    module = module_of(layer, X)
    with qext.installed():
        assert "qext_region" in built_text(module)
        assert_gives(module, [layer(X)], X)
        assert "qext_region" not in built_text(module, disabled_pass=["qext.Partition"])
        assert "qext_region" not in built_text(module, "llvm")
    assert "qext_region" not in built_text(module)


@pytest.mark.parametrize("target", ["llvm", "c", "cuda", "vulkan"])
def test_a_target_without_tuned_cpu_kernels_changes_nothing(target):
    module = module_of(layer, X)
    tvm.ir.assert_structural_equal(Partition(target)(module), module)


def test_a_failed_check_names_its_layer_and_the_next_run_works():
    module, _ = qext.frontend.from_tflite(tiny_models.lookup())
    run = stock_build(Partition(TARGET)(module), TARGET)
    with pytest.raises(Exception, match="GATHER"):
        run(np.int32([0, 99]))
    assert run(np.int32([2, 0]))[0].tolist() == [30, 10]


def test_two_instances_run_at_once():
    module = Partition(TARGET)(module_of(around_a_stock_operator, X))
    inputs = [tiny_models.noise(X.shape, seed) for seed in (1, 2)]

    def always_right(run, x):
        (expected,) = around_a_stock_operator(x)
        return all(np.array_equal(run(x)[0], expected) for _ in range(300))

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(always_right, [stock_build(module, TARGET) for _ in inputs], inputs))


PLAIN_TVM = """
import sys, numpy as np, tvm, tvm.runtime.vm
x = np.load("x.npy")
for kind in sys.argv[1:]:
    library = tvm.runtime.load_module(f"./{kind}.so")
    if kind == "relax":
        y = tvm.runtime.vm.VirtualMachine(library, tvm.cpu())["main"](tvm.runtime.tensor(x))
    elif kind == "vm":
        y = tvm.runtime.vm.VirtualMachine(library, tvm.cpu()).run(x)
    else:
        from tvm.contrib.graph_executor import GraphModule
        executor = (GraphModule if kind == "graph" else tvm.runtime.executor.AotModule)(library["default"](tvm.cpu()))
        executor.run(x0=x)
        y = executor.get_output(0)
    np.save(kind, y.numpy())
assert "relay_qext" not in sys.modules
"""
EXECUTORS = ["graph", "aot", "vm"] if IS_RELAY else ["relax"]


def two_regions(x):
    return layer(flip(layer(x)), 1)


def build_for(executor, module, target):
    if executor == "vm":
        return ir.vm.compile(module, target).mod
    return ir.build(module, target, executor=ir.backend.Executor(executor)) if IS_RELAY else tvm.compile(module, target)


def test_an_exported_library_runs_in_plain_tvm(tmp_path):
    module = Partition(TARGET)(module_of(two_regions, X))
    for executor in EXECUTORS:
        build_for(executor, module, TARGET).export_library(str(tmp_path / f"{executor}.so"))
    np.save(tmp_path / "x.npy", X)
    subprocess.run([sys.executable, "-c", PLAIN_TVM, *EXECUTORS], cwd=tmp_path, check=True)
    for executor in EXECUTORS:
        np.testing.assert_array_equal(np.load(tmp_path / f"{executor}.npy"), two_regions(X), strict=True)


@only_relay
def test_the_aot_executor_runs_without_an_export():
    with qext.installed():
        built = build_for("aot", module_of(two_regions, X), TARGET)
    executor = tvm.runtime.executor.AotModule(built["default"](tvm.cpu()))
    executor.run(x0=X)
    np.testing.assert_array_equal(executor.get_output(0).numpy(), two_regions(X))
