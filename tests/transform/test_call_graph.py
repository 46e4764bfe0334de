import numpy as np
import pytest
import tvm
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.host.dialect import statements
from relay_qext.transform import CallGraph, RemoveUnreachable
from tests.support.hosts import IS_RELAY, constant, ir, module_of, only_relax, only_relay, variable
from tests.support.tiny_models import chain

TYPE = ir.TensorType((2,), "int32")
SHAPES = {"main": "ab", "a": "cc", "b": "bc", "c": "d", "d": "ec", "e": "", "f": "g", "g": "fe"}


def function(body):
    x = variable((2,), "int32")
    return ir.Function([x], body(x), TYPE)


def module_calling(callees):
    """Each function passes its parameter through its callees in turn."""
    variables = {name: tvm.ir.GlobalVar(name) for name in callees}

    def calls(names):
        def body(value):
            for name in names:
                value = ir.Call(variables[name], [value])
            return value

        return function(body)

    return tvm.IRModule({variables[name]: calls(names) for name, names in callees.items()})


def names(module):
    return sorted(variable.name_hint for variable in module.get_global_vars())


def test_counts_are_of_distinct_functions():
    module = module_calling(SHAPES)
    graph = CallGraph(module)
    assert (graph.callers("c"), graph.ref_count("c")) == (["a", "b", "d"], 3)
    assert (graph.callees("a"), graph.global_call_count(module.get_global_var("a"))) == (["c"], 1)
    assert (graph.ref_count("main"), graph.ref_count("b"), graph.global_call_count("e")) == (0, 2, 0)
    assert [name for name in SHAPES if graph.is_recursive(name)] == list("bcdfg")
    assert graph.module.same_as(module)


@only_relay
def test_counts_agree_with_relays_own():
    module = module_calling(SHAPES)
    ours, stock = CallGraph(module), ir.analysis.CallGraph(module)
    for name in SHAPES:
        assert ours.ref_count(name) == stock.ref_count(name)
        assert ours.global_call_count(name) == stock.global_call_count(name)


@pytest.mark.parametrize("seed", range(5))
def test_components_match_the_transitive_closure_and_put_callees_first(seed):
    edges = np.random.default_rng(seed).random((20, 20)) < 0.08
    graph = CallGraph(module_calling({f"f{i}": [f"f{j}" for j in np.flatnonzero(row)] for i, row in enumerate(edges)}))
    reaches = np.linalg.matrix_power(edges | np.eye(20, dtype=bool), 20)
    groups = {name: index for index, group in enumerate(graph.strongly_connected_components()) for name in group}
    position = np.array([groups[f"f{i}"] for i in range(20)])
    assert_array_equal(position[:, None] == position, reaches & reaches.T)
    assert (position[:, None] >= position)[edges].all()
    assert_array_equal([graph.is_recursive(f"f{i}") for i in range(20)], (edges @ reaches).diagonal())


def test_text_and_dot():
    graph = CallGraph(module_calling({"main": ['say "b"'], 'say "b"': []}))
    assert graph.print_var("main") == 'Call graph node: main,  #refs = 0\n  call site: <main> calls say "b"\n\n'
    assert str(graph) == "CallGraph: \n" + graph.print_var("main") + graph.print_var('say "b"')
    assert graph.to_dot() == 'digraph calls {\n  "main";\n  "say \\"b\\"";\n  "main" -> "say \\"b\\"";\n}\n'


def test_values_branches_and_closures_count():
    module = module_calling(dict.fromkeys(["apply", "value", "then", "otherwise", "enclosed", "unused"], ()))
    named = module.get_global_var

    def body(x):
        branch = ir.If(constant(True), ir.Call(named("then"), [x]), ir.Call(named("otherwise"), [x]))
        closure = function(lambda y: ir.Call(named("enclosed"), [y]))
        return ir.Call(named("apply"), [ir.Tuple([named("value"), closure]), branch])

    module = tvm.IRModule({**dict(module.functions.items()), "main": function(body)})
    assert CallGraph(module).callees("main") == ["apply", "enclosed", "otherwise", "then", "value"]


def test_tir_calls_by_variable_and_by_symbol_count():
    tir, inner = statements.nodes, tvm.ir.GlobalVar("inner")
    external = [tir.Evaluate(tir.call_extern("int32", symbol)) for symbol in ("exported", "memcpy")]
    empty = tir.PrimFunc([], tir.Evaluate(0))
    outer = tir.PrimFunc([], tir.SeqStmt([statements.call(inner, []), *external]))
    module = tvm.IRModule(
        {"outer": outer, inner: empty, "renamed": empty.with_attr("global_symbol", "exported"), "unused": empty}
    )
    assert names(RemoveUnreachable(["outer"])(module)) == ["inner", "outer", "renamed"]


@only_relax
def test_call_tir_and_packed_calls_count():
    legalized = ir.transform.LegalizeOps()(module_of(lambda x: ir.op.add(x, x), np.zeros(2, np.int32)))
    assert CallGraph(legalized).callees("main") == ["add"]
    legalized["packed"] = function(lambda x: ir.call_dps_packed("add", (x, x), TYPE))
    assert CallGraph(legalized).callers("add") == ["main", "packed"]


def test_kernel_calls_count():
    module = qext.transform.SelectKernels("llvm")(qext.frontend.from_tflite(chain())[0])
    kernels = [name for name in names(module) if name != "main"]
    assert kernels and CallGraph(module).callees("main") == kernels


def test_removal_drops_dead_cycles_and_leaves_its_input_alone():
    module = module_calling(SHAPES).with_attr("note", "kept")
    smaller = RemoveUnreachable(["main"])(module)
    assert names(smaller) == [*"abcde", "main"] and smaller.attrs["note"] == "kept"
    assert names(RemoveUnreachable([module.get_global_var("f"), "e"])(module)) == list("efg")
    assert names(module) == sorted(SHAPES)


def test_an_unknown_name_is_an_error():
    module = module_calling(SHAPES)
    with pytest.raises(qext.ModelError, match="no function 'mian'"):
        RemoveUnreachable(["mian"])(module)
    with pytest.raises(qext.ModelError, match="no function 'z'"):
        CallGraph(module).ref_count("z")


def test_compile_ignores_unreachable_functions():
    x = np.array([1, 2], np.int32)
    module = module_of(ir.negative if IS_RELAY else ir.op.negative, x)
    module["mistyped"] = function(lambda _: constant(np.float32(0)))
    assert_array_equal(qext.compile(module, "llvm").run(x)[0], -x)


def test_a_chain_of_ten_thousand_functions():
    count = 10_000
    module = module_calling({f"f{index}": [f"f{index + 1}"] * (index + 1 < count) for index in range(count)})
    assert CallGraph(module).strongly_connected_components() == [[f"f{index}"] for index in reversed(range(count))]
    assert len(RemoveUnreachable(["f100"])(module).functions) == count - 100


def test_a_shared_expression_is_visited_once():
    module = module_calling({"leaf": []})

    def body(x):
        value = ir.Call(module.get_global_var("leaf"), [x])
        for _ in range(60):  # 2^60 paths lead to the call
            value = ir.Call(tvm.ir.Op.get("add" if IS_RELAY else "relax.add"), [value, value])
        return value

    module = tvm.IRModule({**dict(module.functions.items()), "main": function(body)})
    assert CallGraph(module).callees("main") == ["leaf"]
