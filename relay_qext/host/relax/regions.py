"""Regions in a Relax function. Each becomes a packed call of code that the module carries along."""

from collections.abc import Sequence
from typing import Any

from tvm import relax

from relay_qext.host import forms
from relay_qext.host.relax.expressions import to_host_type
from relay_qext.host.walk import walk

# Attributes of a module: the libraries that TVM links, and those of them that are ours, by symbol.
_EXTERNAL, _OURS = "external_mods", "qext.regions"


def prepared(module: Any, name: str) -> Any:
    return module


def definitions(function: Any) -> list[forms.Definition]:
    """A scope is a run of bindings in one block. A binding that nothing may move across is a scope of its own."""
    if isinstance(function, relax.Function):
        return definitions(function.body)
    if isinstance(function, relax.If):
        return definitions(function.true_branch) + definitions(function.false_branch)
    found = []
    for block in function.blocks if isinstance(function, relax.SeqExpr) else ():
        barriers = 0
        for binding in block.bindings:
            is_barrier = not _is_movable(binding)
            found += definitions(binding.value)
            found.append(forms.Definition(binding.var, binding.value, (hash(block), barriers, is_barrier), is_barrier))
            barriers += is_barrier
    return found


def replace(module: Any, name: str, order: Sequence[forms.Definition | forms.RegionCall]) -> Any:
    first_definitions = (step if isinstance(step, forms.Definition) else step.members[0] for step in order)
    steps: dict[Any, list[forms.Definition | forms.RegionCall]] = {}
    for step, definition in zip(order, first_definitions, strict=True):
        steps.setdefault(definition.scope, []).append(step)
    builder = relax.BlockBuilder(module)

    def rebuilt(expression: Any) -> Any:
        match expression:
            case relax.Function():
                parts = expression.ret_ty, expression.is_pure, expression.attrs, expression.span
                return relax.Function(expression.params, rebuilt(expression.body), *parts)
            case relax.If():
                return relax.If(expression.cond, rebuilt(expression.true_branch), rebuilt(expression.false_branch))
            case relax.SeqExpr():
                return relax.SeqExpr([rebuilt_block(block) for block in expression.blocks], expression.body)
        return expression

    def rebuilt_block(block: Any) -> Any:
        originals, bindings = {hash(binding.var): binding for binding in block.bindings}, []
        for step in (step for scope in sorted(key for key in steps if key[0] == hash(block)) for step in steps[scope]):
            if isinstance(step, forms.RegionCall):
                bindings += _region_bindings(builder, step, isinstance(block, relax.DataflowBlock))
            elif isinstance(step.value, relax.Function | relax.If):
                bindings.append(relax.VarBinding(step.name, rebuilt(step.value)))
            else:
                bindings.append(originals[hash(step.name)])
        return type(block)(bindings)

    module = module.clone()
    module[name] = relax.analysis.remove_all_unused(builder.normalize(rebuilt(module[name])))
    added = {step.symbol: step.library for step in order if isinstance(step, forms.RegionCall)}
    return _with_libraries(module, added | _libraries(module))


def symbols(module: Any) -> set[str]:
    return set(_libraries(module))


def without_unused_code(module: Any) -> Any:
    if not (libraries := _libraries(module)):
        return module
    parts = (part for function in module.functions.values() for part, _ in walk(function))
    called = {str(part.global_symbol) for part in parts if isinstance(part, relax.ExternFunc)}
    return _with_libraries(module, {symbol: libraries[symbol] for symbol in libraries if symbol in called})


def _libraries(module: Any) -> dict[str, Any]:
    return {str(symbol): library for symbol, library in dict(module.attrs or {}).get(_OURS, {}).items()}


def _with_libraries(module: Any, libraries: dict[str, Any]) -> Any:
    """The libraries of other code generators stay."""
    ours = _libraries(module).values()
    others = [library for library in dict(module.attrs or {}).get(_EXTERNAL, []) if library not in ours]
    return module.with_attr(_EXTERNAL, [*others, *libraries.values()]).with_attr(_OURS, libraries)


def _region_bindings(builder: Any, region: forms.RegionCall, is_dataflow: bool) -> list[Any]:
    """The members that are read elsewhere keep their variables, so no other binding changes."""
    bindings: list[Any] = []

    def bind(value: Any) -> Any:
        value = builder.normalize(value)
        bindings.append(relax.VarBinding((relax.DataflowVar if is_dataflow else relax.Var)("region", value.ty), value))
        return bindings[-1].var

    arguments = [argument if isinstance(argument, relax.Var) else bind(argument) for argument in region.arguments]
    types = [to_host_type(type) for type in region.result_types]
    call = bind(relax.call_dps_packed(region.symbol, arguments, types if len(types) > 1 else types[0]))
    results = [bind(call[index]) for index in range(len(types))] if len(types) > 1 else [call]
    for member, position in region.outputs:
        value = relax.Tuple([results[i] for i in position]) if isinstance(position, tuple) else results[position]
        bindings.append(relax.VarBinding(member.name, builder.normalize(value)))
    return bindings


def _is_movable(binding: Any) -> bool:
    """A `match_cast` defines sizes for later bindings, and a call with effects may change what they read."""
    if not isinstance(binding, relax.VarBinding) or isinstance(binding.value, relax.Function | relax.If):
        return False
    is_in_place = "inplace" in getattr(getattr(binding.value, "op", None), "name", "")
    return not is_in_place and not relax.analysis.contains_impure_call(binding.value)
