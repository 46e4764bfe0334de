"""Lowers one stock Relay call by TVM's own rules, into a function over raw pointers."""

from typing import Any

import tvm
from tvm import relay, te
from tvm.relay.backend import te_compiler

from relay_qext.errors import UnsupportedError
from relay_qext.host.relay import statements


def lower(call: Any, module: Any, target: Any) -> Any:
    if call.op.get_attr("FTVMStrategy") is None:
        raise UnsupportedError(f"{call.op.name} has no code of its own; lower it to other operators first")
    types = [type for argument in call.args for type in _tensor_types(argument.checked_type)]
    inputs = [te.placeholder(type.shape, type.dtype) for type in types]
    # Use the generic strategies. Those for x86 start threads, and their int8 forms saturate.
    with tvm.target.Target({"kind": "llvm", "keys": ["generic"], "device": "generic"}) as generic:
        _, outputs = te_compiler.select_implementation(call.op, call.attrs, inputs, call.checked_type, generic, False)
    schedule = te.create_schedule([output.op for output in outputs])
    with tvm.transform.PassContext(config={"tir.disable_cse_tir": True}):  # CSE's output can fail LLVM's verifier
        function = tvm.lower(schedule, [*inputs, *outputs])["main"]
    pointers = [function.buffer_map[parameter].data for parameter in function.params]
    return statements.private_function(pointers, statements.on_cpu(function.body))


def _tensor_types(type: Any) -> list[Any]:
    if isinstance(type, relay.TupleType):
        return [tensor for field in type.fields for tensor in _tensor_types(field)]
    return [type]
