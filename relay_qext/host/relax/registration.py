"""Attaches rules to a Relax operator."""

from collections.abc import Callable
from typing import Any

import tvm
import tvm_ffi
from tvm import relax
from tvm.ir import Op, register_op_attr
from tvm.tirx.script import parser as script

from relay_qext.errors import Error, OperatorError
from relay_qext.graph import TensorType
from relay_qext.graph.registered import REGISTERED
from relay_qext.host.relax.expressions import ModuleWriter, from_host_type, to_host_type

_CANONICALIZE = "FQextCanonicalize"  # an attribute that only our operators have

for _error in Error.__subclasses__():  # unless registered, they leave a pass as RuntimeError
    tvm_ffi.register_error(_error.__name__, _error)


def _call_in_script(op: Any, args: Any, *others: Any, **keywords: Any) -> Any:
    """TVMScript prints our calls as `T.Call`, and a tuple operand as Python's tuple, which TVM's `Call` refuses."""
    return tvm.ir.Call(op, [relax.Tuple(x) if isinstance(x, tuple) else x for x in args], *others, **keywords)


script.Call = _call_in_script


def register_operator(
    name: str,
    arity: int | None,
    infer: Callable[..., Any],
    lower: Callable[..., Any] | None,
    portable_code: Callable[..., Any],
) -> None:
    def operand_types(call: Any) -> list[TensorType]:
        declared = call.args[0].ty.fields if arity is None else [argument.ty for argument in call.args]
        types = [type for type in map(from_host_type, declared) if isinstance(type, TensorType)]
        if len(types) != len(declared):
            raise OperatorError(f"{name}: operands must be tensors of static shape, got {list(declared)}")
        return types

    def infer_type(call: Any, builder: Any) -> Any:
        return to_host_type(infer(call.attrs, operand_types(call)))

    def legalize(builder: Any, call: Any) -> Any:
        assert lower is not None
        types, arguments = operand_types(call), list(call.args)
        if arity is None:
            packed = arguments[0]
            is_literal = isinstance(packed, relax.Tuple)
            arguments = [
                packed.fields[index] if is_literal else builder.emit(packed[index]) for index in range(len(types))
            ]
        return lower(call.attrs, arguments, types, ModuleWriter({}, builder))

    def legalize_or_fold(builder: Any, call: Any) -> Any:
        """FoldConstant evaluates a call of constants only if this gives it one call of TIR."""
        arguments, types = list(getattr(call.args[0], "fields", call.args)), operand_types(call)
        are_constants = all(isinstance(argument, tvm.ir.GenericConst) for argument in arguments)
        if not (are_constants and all(type.size for type in types)) or REGISTERED[name].survives_canonicalize:
            return legalize(builder, call)
        code = portable_code(call.attrs, types)
        return ModuleWriter({}, builder).call_portable(name, code, arguments, infer(call.attrs, types))

    register_op_attr(name, "FPurity", True)
    register_op_attr(name, "FInferType", infer_type)
    if lower:
        register_op_attr(name, "FLegalize", legalize_or_fold)
    if lower and not REGISTERED[name].survives_canonicalize:
        register_op_attr(name, _CANONICALIZE, legalize)


def canonicalize_module(module: Any) -> Any:
    """Apply our rules alone. LegalizeOps would go on to lower the stock operators too."""
    mutator = _Canonicalizer(module)
    for variable, function in list(module.functions.items()):
        if isinstance(function, relax.Function):
            mutator.builder_.update_func(variable, mutator.visit_expr(function))
    return mutator.builder_.get()


@relax.expr_functor.mutator
class _Canonicalizer(relax.PyExprMutator):  # type: ignore[misc]
    def visit_call_(self, call: Any) -> Any:
        call = self.visit_expr_post_order(call)
        rule = call.op.get_attr(_CANONICALIZE) if isinstance(call.op, Op) else None
        return call if rule is None else rule(self.builder_, call)
