"""C for a module whose entries TVM's runtime calls."""

from typing import Any

import tvm

from relay_qext.backend.c.functions import print_module
from relay_qext.codegen.machine_code import generate_code
from relay_qext.host.dialect import statements


def generate_packed(module: Any, target: Any) -> Any:
    """TVM prints the entries, which follow its calling convention. It sees each kernel as a stub that calls ours."""
    functions = dict(module.functions.items())
    kernels = {}
    for variable, function in functions.items():
        if "global_symbol" not in function.attrs:
            kernels[str(variable.name_hint)] = function
            pointers = [statements.pointer_variable("operand") for _ in function.params]
            call = statements.nodes.call_extern("int32", f"tir_{variable.name_hint}", *pointers)
            functions[variable] = statements.private_function(pointers, statements.nodes.Evaluate(call))
    entries = statements.source_of(generate_code(tvm.IRModule(functions), target), "c")
    return tvm.get_global_func("runtime.CSourceModuleCreate")(print_module(kernels) + entries, "c", [], [])
