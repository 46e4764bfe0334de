"""Regions in a Relay function. Each becomes a call of an external function, as for any other code generator.

That function carries its code as LLVM IR, in an attribute, so the build has only to load it.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import tvm
from tvm import relay
from tvm.relay.backend import executor_factory

from relay_qext.host import forms
from relay_qext.host.relay.expressions import Mutator, dissect, tensor, to_host_type, type_of, with_types
from relay_qext.host.walk import parts_of, walk
from relay_qext.runtime.files import scratch_folder

_COMPILER, _CODE = "qext", "qext_code"

Scope = tuple[tuple[int, int], ...]  # from the outside in: the hash of each enclosing expression, and which part of it


def prepared(module: Any, name: str) -> Any:
    """A `let` orders its body after its value, which would cut regions apart. Those of pure values are inlined."""
    bound = {
        hash(value): variable
        for _, form in walk(module[name])
        if isinstance(form, forms.Bindings)
        for variable, value in form.pairs
        if _is_pure(value)
    }
    if not bound:
        return module
    mutator, module = Mutator(), module.clone()
    for expression, _ in walk(module[name]):
        result = mutator.visit(expression)
        if hash(expression) in bound:
            mutator.memo_map[bound[hash(expression)]] = result
    module[name] = result
    return with_types(module)


def definitions(function: Any) -> list[forms.Definition]:
    """Relay computes a shared expression in the innermost scope that holds all its uses."""
    expressions = list(walk(function))
    scopes: dict[int, Scope] = {hash(function): ()}
    for expression, form in reversed(expressions):
        outer = scopes[hash(expression)]
        for position, part in enumerate(parts_of(form)):
            scope = outer if _runs_at_once(form, position) else (*outer, (hash(expression), position))
            scopes[hash(part)] = _common_scope(scopes.get(hash(part), scope), scope)
    skipped = forms.Tuple | forms.Variable | forms.Global | forms.Constant
    return [forms.Definition(x, x, scopes[hash(x)]) for x, form in expressions if not isinstance(form, skipped)]


def replace(module: Any, name: str, order: Sequence[forms.Definition | forms.RegionCall]) -> Any:
    mutator, module = Mutator(), module.clone()
    for step in order:
        if isinstance(step, forms.Definition):
            mutator.visit(step.value)
            continue
        call = relay.Call(_declare(module, step), [mutator.visit(argument) for argument in step.arguments])
        results = [relay.TupleGetItem(call, index) for index in range(len(step.result_types))]
        for member, position in step.outputs:
            value = relay.Tuple([results[i] for i in position]) if isinstance(position, tuple) else results[position]
            mutator.memo_map[member.name] = value
    module[name] = mutator.visit(module[name])
    return with_types(module)


def symbols(module: Any) -> set[str]:
    return {
        str(function.attrs["global_symbol"])
        for function in module.functions.values()
        if _CODE in (function.attrs or {})
    }


def without_unused_code(module: Any) -> Any:
    return module


@tvm.register_func(f"relay.ext.{_COMPILER}")  # type: ignore[untyped-decorator]
def _load_code(function: Any) -> Any:
    executor_factory.AOTExecutorFactoryModule.__getitem__ = _look_up_in_linked_library
    code = function.attrs[_CODE].numpy().tobytes()
    with scratch_folder() as folder:
        (path := folder / "region.ll").write_bytes(code)
        return tvm.runtime.load_module(str(path))


def _look_up_in_linked_library(factory: Any, name: str) -> Any:
    """AOT's `main` calls a region by its symbol, which TVM's JIT cannot find in another module. A linker can."""
    libraries = (library for library in factory.lib._collect_dso_modules() if library.type_key == "llvm")
    if not any("@qext_region_" in library.get_source() for library in libraries):
        return factory.module[name]
    return _linked_library(factory.module)[name]


@cache  # which keeps the library loaded: an executor uses it without holding it
def _linked_library(built: Any) -> Any:
    with scratch_folder() as folder:
        built.export_library(str(folder / "model.so"))
        return tvm.runtime.load_module(str(folder / "model.so"))


def _declare(module: Any, region: forms.RegionCall) -> Any:
    """Equal regions share a symbol, but not a function: Relay cannot inline one twice into a caller."""
    parameters = [relay.Var("input", to_host_type(_type_of_argument(argument))) for argument in region.arguments]
    code = tensor(np.frombuffer(region.library.get_source("ll").encode(), np.uint8))
    marks = {"Compiler": _COMPILER, "Inline": 1, "Primitive": 1, "global_symbol": region.symbol, _CODE: code}
    attributes = tvm.ir.make_node("DictAttrs", **marks)
    name = forms.unused_name(region.symbol, [variable.name_hint for variable in module.get_global_vars()])
    result_type = to_host_type(region.result_types)
    module[name] = relay.Function(parameters, region.body(parameters), result_type, attrs=attributes)
    return module.get_global_var(name)


def _type_of_argument(argument: Any) -> Any:
    """A field that the region takes from a tuple is a new expression, and has no type of its own yet."""
    if isinstance(argument, relay.TupleGetItem) and isinstance(fields := type_of(argument.tuple_value), tuple):
        return fields[argument.index]
    return type_of(argument)


def _is_pure(value: Any) -> bool:
    form = dissect(value)
    if isinstance(form, forms.OperatorCall):
        return not value.op.get_attr("TOpIsStateful")
    return isinstance(form, forms.Tuple | forms.Item | forms.Constant)


def _runs_at_once(form: forms.Form, position: int) -> bool:
    """Whether this part of an expression is computed whenever the expression is, and before any of its bindings."""
    if isinstance(form, forms.If | forms.Bindings | forms.Other):
        return position == 0
    return not isinstance(form, forms.Function)


def _common_scope(first: Scope, second: Scope) -> Scope:
    differences = (index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return first[: next(differences, min(len(first), len(second)))]
