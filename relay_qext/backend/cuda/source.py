"""Prints device functions as CUDA C++, with the C printer's arithmetic. No compiler flag can fuse its float steps."""

import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

from relay_qext.backend.c.arithmetic import Helpers, c_type
from relay_qext.backend.c.functions import Printer
from relay_qext.backend.cuda.builder import RESIDENT_GROUPS
from relay_qext.backend.device import grid_of
from relay_qext.codegen.value import nodes

_ROUNDED = {"Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}
_FLOAT_PREFIXES = {"float32": "__f", "float64": "__d"}
_INDEX_SIGNS = {"Add": "+", "Mul": "*"}


def generate_source(module: Any) -> str:
    helpers = _CudaHelpers()
    names = sorted(variable.name_hint for variable in module.functions)
    kernels = [_CudaPrinter(helpers).function(name, module[name]) for name in names]
    primitives = resources.files(__package__).joinpath("primitives.cuh").read_text()
    return "\n".join([primitives, *helpers.definitions.values(), "", *kernels])


def uses_tensor_cores(source: str) -> bool:
    return bool(re.search(r"^ +product_u?int8\(", source, re.MULTILINE))


class _CudaHelpers(Helpers):
    qualifiers = "DEVICE"

    def binary(self, operation: str, dtype: str, left: str, right: str) -> str:
        if operation in _ROUNDED and dtype in _FLOAT_PREFIXES:
            return f"{_FLOAT_PREFIXES[dtype]}{_ROUNDED[operation]}_rn({left}, {right})"
        return super().binary(operation, dtype, left, right)


class _CudaPrinter(Printer):
    largest_on_stack = 1 << 20

    def function(self, name: str, function: Any) -> str:
        """No pointer is `__restrict__`, or the compiler would move loads across the wait for earlier kernels."""
        parameters = ", ".join(f"uint8_t *{self._declare(parameter)}" for parameter in function.params)
        bounds = f"{grid_of(function)[1]}, {int(function.attrs[RESIDENT_GROUPS])}"
        head = f'extern "C" __global__ void __launch_bounds__({bounds}) {name}({parameters})'
        return "\n".join([*self._block(head, function.body), ""])

    def _action(self, kind: str, node: Any) -> Iterator[str]:
        if kind == "For" and node.kind == nodes.ForKind.UNROLLED:
            yield "#pragma unroll"
        if kind == "Evaluate":
            yield f"{self._expression(node.value)};"
        else:
            yield from super()._action(kind, node)

    def _index(self, node: Any) -> str:
        """Index arithmetic never overflows, so it is printed as plain C++. The compiler can then fold its constants."""
        if sign := _INDEX_SIGNS.get(type(node).__name__):
            return f"({self._index(node.a)} {sign} {self._index(node.b)})"
        return self._expression(node)

    def _load(self, buffer: Any, address: str) -> str:
        type = c_type(str(buffer.dtype))
        return f"from_registers<{type}>({address})" if self._is_local(buffer) else f"(*({type} *){address})"

    def _store(self, buffer: Any, address: str, value: str) -> str:
        type = c_type(str(buffer.dtype))
        if self._is_local(buffer):
            return f"to_registers<{type}>({address}, {value})"
        return f"*({type} *){address} = {value}"

    def _call(self, node: Any) -> str:
        if not str(node.op.name).endswith(".call_extern"):
            return super()._call(node)
        function, *arguments = node.args
        return f"{function.value}({', '.join(map(self._expression, arguments))})"
