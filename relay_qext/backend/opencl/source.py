"""OpenCL C from device functions: TVM's code generator, with what it would print inexactly replaced beforehand."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm

from relay_qext.codegen.value import nodes
from relay_qext.host.dialect import statements

_DEVICE_KERNEL_LAUNCH = 2  # TVM's calling convention

# OpenCL's own `select` is ambiguous once C has promoted a narrow operand, and its float `min` and `max` are undefined
# for infinities and NaN. These choose as the CPU's code does.
_PRELUDE = """\
#pragma OPENCL FP_CONTRACT OFF
#define choose(condition, a, b) ((condition) ? (a) : (b))
#define lesser(a, b) choose((a) < (b), a, b)
#define greater(a, b) choose((a) > (b), a, b)
#define float_quotient(a, b) ((a) / (b))

"""
_C_TYPES = {"float16": "half", "float32": "float", "float64": "double"} | {
    f"{sign}int{bits}": sign + name
    for sign in ("", "u")
    for bits, name in {8: "char", 16: "short", 32: "int", 64: "long"}.items()
}


def generate_source(module: Any, target: Any) -> str:
    """One program with a kernel for each function.

    TVM prints all of a module's prototypes before each of its functions, so it is given one function at a time.
    """
    build = tvm.get_global_func("target.build.opencl")
    kernels = []
    for name in sorted(variable.name_hint for variable in module.functions):
        attributes = {"global_symbol": name, "calling_conv": _DEVICE_KERNEL_LAUNCH, "target": target}
        function = nodes.transform.LowerIntrin()(tvm.IRModule({name: module[name].with_attr(attributes)}))[name]
        function = function.with_body(statements.rewrite_expressions(function.body, _RULES))
        kernels.append(statements.source_of(build(tvm.IRModule({name: function}), target), "cl"))
    return _PRELUDE + "".join(kernels)


def extensions_of(source: str) -> set[str]:
    """The extensions that the program enables, which it needs for float64 and float16."""
    return set(re.findall(r"#pragma OPENCL EXTENSION (cl_khr_\w+)", source))


def divides_floats(source: str) -> bool:
    """Whether the program holds a division or square root, which OpenCL rounds correctly in float32 only on request."""
    return bool(re.search(r"\b(float_quotient|sqrt)\(", source.removeprefix(_PRELUDE)))


def uses_float32(source: str) -> bool:
    """Whether the program holds a float32 value. OpenCL lets a device flush the subnormal ones to zero."""
    return bool(re.search(r"\b(as_)?float\b", source))


def _call(like: Any, function: str, *arguments: Any) -> Any:
    return nodes.call_pure_extern(statements.dtype_of(like), function, *arguments)


def _literal(number: Any) -> Any:
    """A float constant by its bits, since TVM would print only seven digits."""
    dtype = statements.dtype_of(number)
    bits = np.array(number.value, dtype).view(dtype.replace("float", "int"))
    pattern = nodes.Cast(bits.dtype.name, nodes.IntImm("int64", int(bits)))
    return _call(number, f"as_{_C_TYPES[dtype]}", pattern)


def _reinterpretation(call: Any) -> Any:
    """A reinterpretation by `as_<type>`, since TVM would cast a pointer, which breaks C's aliasing rule."""
    if not call.op.name.endswith(".reinterpret"):
        return call
    return _call(call, f"as_{_C_TYPES[statements.dtype_of(call)]}", *call.args)


def _for_floats(function: str, prefix: str = "float") -> Callable[[Any], Any]:
    return lambda node: _call(node, function, node.a, node.b) if statements.dtype_of(node).startswith(prefix) else node


_RULES: dict[str, Callable[[Any], Any]] = {
    "FloatImm": _literal,
    "Call": _reinterpretation,
    "Select": lambda node: _call(node, "choose", node.condition, node.true_value, node.false_value),
    "Min": _for_floats("lesser"),
    "Max": _for_floats("greater"),
    "Div": _for_floats("float_quotient", "float32"),
}
