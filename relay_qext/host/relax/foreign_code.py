"""Lowers one stock Relax call by TVM's own rules, into a function over raw pointers."""

from typing import Any

import tvm
from tvm import relax, s_tir, tirx

from relay_qext.errors import UnsupportedError
from relay_qext.host.relax import statements
from relay_qext.host.relax.expressions import BUILDING, with_tensor_arguments


def lower(call: Any, module: Any, target: Any) -> Any:
    lowered = tvm.IRModule({"kernel": _as_one_function(call, module)})
    for step in (
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.LowerMatchBuffer(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.FlattenBuffer(),
        tirx.transform.VectorizeLoop(False),
        tirx.transform.StmtSimplify(),
        s_tir.transform.RewriteUnsafeSelect(),
    ):
        lowered = step(lowered)
    function = lowered["kernel"]
    pointers = [statements.pointer_variable("operand") for _ in function.params]
    views = [tirx.DeclBuffer(buffer, data=pointer) for buffer, pointer in zip(function.params, pointers, strict=True)]
    return statements.private_function(pointers, statements.on_cpu(statements.sequence([*views, function.body])))


def _as_one_function(call: Any, module: Any) -> Any:
    """The TIR function that the call legalizes to. It must take exactly the call's tensors, in their order."""
    callees = {argument: module[argument] for argument in call.args if isinstance(argument, relax.GlobalVar)}
    parameters = [relax.Var("operand", type) for argument in call.args for type in _tensor_types(argument.ty)]
    builder = relax.BlockBuilder(tvm.IRModule(callees))
    with BUILDING, builder.function("main", parameters):
        builder.emit_func_output(builder.emit(with_tensor_arguments(call, parameters)))
    legalized = relax.transform.LegalizeOps()(relax.transform.DecomposeOpsForInference()(builder.get()))
    values = [binding.value for block in legalized["main"].body.blocks for binding in block.bindings]
    calls = [value for value in values if isinstance(value, relax.Call)]
    if len(calls) == 1 and calls[0].op.name == "relax.call_tir":
        callee, operands = calls[0].args[0], calls[0].args[1].fields
        if list(map(hash, operands)) == list(map(hash, legalized["main"].params)):
            return legalized[callee]
    raise UnsupportedError(f"{call.op.name} does not lower to one TIR function; build it with TVM's own pipeline")


def _tensor_types(type: Any) -> list[Any]:
    if isinstance(type, relax.TupleType):
        return [tensor for field in type.fields for tensor in _tensor_types(field)]
    return [type] if isinstance(type, relax.TensorType) else []
