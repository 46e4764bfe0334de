"""Attaches rules to a Relay operator."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import relay, te, tir
from tvm.ir import Op, PointerType, PrimType, register_op_attr
from tvm.target import override_native_generic_func

from relay_qext.errors import OperatorError
from relay_qext.graph import TensorType
from relay_qext.host.relay.expressions import ModuleWriter, from_host_type, tensor, to_host_type, with_types

_CANONICALIZE = "FQextCanonicalize"  # an attribute that only our operators have


def register_operator(
    name: str,
    arity: int | None,
    infer: Callable[..., Any],
    lower: Callable[..., Any] | None,
    portable_code: Callable[..., Any],
) -> None:
    def operand_types(argument_types: Sequence[Any]) -> list[TensorType]:
        declared = argument_types[0].fields if arity is None else argument_types
        types = [type for type in map(from_host_type, declared) if isinstance(type, TensorType)]
        if len(types) != len(declared):
            raise OperatorError(f"{name}: operands must be tensors of static shape, got {list(declared)}")
        return types

    def type_relation(argument_types: Sequence[Any], attributes: Any) -> Any:
        first = argument_types[0]
        parts = first.fields if isinstance(first, relay.TupleType) else argument_types
        if any(isinstance(part, relay.IncompleteType) for part in parts):
            return None  # the solver comes back when it knows more
        return to_host_type(infer(attributes, operand_types(list(argument_types))))

    def canonicalize(attributes: Any, arguments: Sequence[Any], argument_and_result_types: Sequence[Any]) -> Any:
        assert lower is not None
        types = operand_types(list(argument_and_result_types)[:-1])
        if arity is None:
            packed = arguments[0]
            is_literal = isinstance(packed, relay.Tuple)
            arguments = [
                packed.fields[index] if is_literal else relay.TupleGetItem(packed, index) for index in range(len(types))
            ]
        result = lower(attributes, list(arguments), types, ModuleWriter({}))
        if result is None or isinstance(result, relay.Tuple):  # a rule must give a call, so the operator stays
            return None
        return result if isinstance(result, relay.Call) else relay.copy(result)

    def compute(attributes: Any, inputs: Sequence[Any], result_type: Any) -> Any:
        types = [TensorType(tuple(map(int, tensor.shape)), tensor.dtype) for tensor in inputs]
        return _as_extern(portable_code(attributes, types), list(inputs))

    def strategy(*_: Any) -> Any:
        """For the calls that no rule has lowered: loops, and everything at `opt_level` 0."""
        choices = relay.op.OpStrategy()
        choices.add_implementation(compute, _default_schedule, name)
        return choices

    relay.op.op.register(name)
    operator = Op.get(name)
    operator.set_num_inputs(1 if arity is None else arity)  # must precede the type relation
    operator.add_type_rel(name, type_relation)
    register_op_attr(name, "TOpPattern", relay.op.OpPattern.OPAQUE)
    register_op_attr(name, "TNonComputational", True)
    if lower:
        register_op_attr(name, "FTVMQnnCanonicalize", canonicalize)
        register_op_attr(name, _CANONICALIZE, canonicalize)
        register_op_attr(name, "FTVMStrategy", override_native_generic_func(f"{name}_strategy")(strategy))


def _default_schedule(attributes: Any, outputs: Sequence[Any], target: Any) -> Any:
    return te.create_schedule([output.op for output in outputs])


def _as_extern(code: Any, inputs: list[Any]) -> list[Any]:
    """The outputs of a `te.extern` that runs a `PortableCode` on the inputs."""

    def body(sources: Sequence[Any], targets: Sequence[Any]) -> Any:
        # AllocateConst cannot hold bool.
        constants = [value.astype("int8") if value.dtype == bool else value for value in code.constants]
        tables = [tir.Var("table", PointerType(PrimType(value.dtype.name), "global")) for value in constants]
        buffers = [*sources, *targets]
        addresses = [tir.Var("address", buffer.data.type_annotation) for buffer in buffers]
        statement = code.body(addresses[: len(sources)], tables, addresses[len(sources) :])
        for address, buffer in zip(addresses, buffers, strict=True):
            statement = tir.LetStmt(address, buffer.access_ptr("rw"), statement)
        for table, value in zip(tables, constants, strict=True):
            statement = tir.AllocateConst(table, value.dtype.name, [value.size], tensor(value.ravel()), statement)
        return statement

    results = code.inlined.graph.outputs
    # The buffers that `te.extern` would declare have a symbolic offset, which our raw addresses would ignore.
    sources = [tir.decl_buffer(source.shape, str(source.dtype)) for source in inputs]
    targets = [tir.decl_buffer(result.shape, str(result.dtype)) for result in results]
    outputs = te.extern([result.shape for result in results], inputs, body, in_buffers=sources, out_buffers=targets)
    return list(outputs) if len(results) > 1 else [outputs]


def canonicalize_module(module: Any) -> Any:
    """Apply our rules alone. CanonicalizeOps would lower the stock `qnn` operators too."""
    return with_types(relay.transform.Legalize(_CANONICALIZE)(with_types(module)))
