"""Attaches rules to a Relay operator."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import relay
from tvm.ir import Op, register_op_attr

from relay_qext.errors import OperatorError
from relay_qext.host.graph import TensorType
from relay_qext.host.relay.expressions import ModuleWriter, from_host_type, to_host_type, with_types

_CANONICALIZE = "FQextCanonicalize"


def register_operator(
    name: str, arity: int | None, infer: Callable[..., Any], lower: Callable[..., Any] | None
) -> None:
    def operand_types(argument_types: Sequence[Any]) -> list[TensorType]:
        declared = argument_types[0].fields if arity is None else argument_types
        types = [type for type in map(from_host_type, declared) if isinstance(type, TensorType)]
        if len(types) != len(declared):
            raise OperatorError(f"{name}: operands must be tensors of static shape, got {list(declared)}")
        return types

    def type_relation(argument_types: Sequence[Any], attributes: Any) -> Any:
        first = argument_types[0]
        if isinstance(first, relay.TupleType) and any(isinstance(part, relay.IncompleteType) for part in first.fields):
            return None  # the solver comes back when it knows more
        return to_host_type(infer(str(attributes["parameters"]), operand_types(list(argument_types))))

    def canonicalize(attributes: Any, arguments: Sequence[Any], argument_and_result_types: Sequence[Any]) -> Any:
        assert lower is not None
        types = operand_types(list(argument_and_result_types)[:-1])
        if arity is None:
            packed = arguments[0]
            inline = isinstance(packed, relay.Tuple)
            arguments = [packed.fields[i] if inline else relay.TupleGetItem(packed, i) for i in range(len(types))]
        result = lower(str(attributes["parameters"]), list(arguments), types, ModuleWriter({}))
        return result if isinstance(result, relay.Call) else relay.copy(result)  # a rule must give a call

    relay.op.op.register(name)
    operator = Op.get(name)
    operator.set_num_inputs(1 if arity is None else arity)  # must precede the type relation
    operator.add_type_rel(name, type_relation)
    register_op_attr(name, "TOpPattern", relay.op.OpPattern.OPAQUE)
    register_op_attr(name, "TNonComputational", True)
    if lower:
        register_op_attr(name, "FTVMQnnCanonicalize", canonicalize)
        register_op_attr(name, _CANONICALIZE, canonicalize)


def canonicalize_module(module: Any) -> Any:
    """Apply our rules alone. CanonicalizeOps would lower the stock `qnn` operators too."""
    return with_types(relay.transform.Legalize(_CANONICALIZE)(with_types(module)))
