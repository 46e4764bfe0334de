"""Prints functions of flat, scalar TIR. Nodes are told apart by their classes' names, which covers both hosts."""

import math
from collections.abc import Iterator
from typing import Any

from relay_qext.backend.c.arithmetic import BINARY, Helpers, c_type, literal
from relay_qext.codegen.value import size_of
from relay_qext.errors import UnsupportedError

_INCLUDES = "".join(f"#include <{name}.h>\n" for name in ("math", "stddef", "stdint", "stdlib", "string"))
# TVM 0.19 has calls where 0.27 has nodes.
_CALLED = {
    "shift_left": "LShift",
    "shift_right": "RShift",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
}
_MATHEMATICAL = "floor ceil trunc round nearbyint sqrt exp exp2 log log2 log10 sin cos tan tanh atan erf pow fabs fmod"


def print_module(functions: dict[str, Any]) -> str:
    """Static functions named `tir_<name>`, which take byte pointers and return 0. Callees must come before callers."""
    helpers = Helpers()
    texts = [Printer(helpers).function(name, function) for name, function in functions.items()]
    return "\n".join([_INCLUDES, *helpers.definitions.values(), "", *texts])


def _dtype(node: Any) -> str:
    return str(node.ty if hasattr(node, "ty") else node.dtype)


def _is_address(variable: Any) -> bool:
    return "handle" in _dtype(variable)


class Printer:
    largest_on_stack = 1024  # bytes; a larger temporary goes on the heap, as in TVM's own lowering

    def __init__(self, helpers: Helpers) -> None:
        self.helpers = helpers
        self.names: dict[Any, str] = {}
        self.arrays: dict[str, str] = {}  # the local arrays, with their types
        self.count = 0

    def function(self, name: str, function: Any) -> str:
        parameters = [self._declare(parameter) for parameter in function.params]
        lines = [*(f"(void){parameter};" for parameter in parameters), *self._statement(function.body), "return 0;"]
        head = f"static int tir_{name}({', '.join(f'uint8_t *{parameter}' for parameter in parameters)})"
        return "\n".join([f"{head} {{", *(f"  {line}" for line in lines), "}", ""])

    def _declare(self, variable: Any) -> str:
        self.count += 1
        self.names[variable] = f"v{self.count}"
        return self.names[variable]

    def _block(self, head: str, body: Any) -> Iterator[str]:
        yield f"{head} {{"
        yield from (f"  {line}" for line in self._statement(body))
        yield "}"

    def _statement(self, first: Any) -> Iterator[str]:
        """On TVM 0.19 declarations nest hundreds deep, so a work list takes the place of recursion."""
        pending = [first]
        releases: list[str] = []
        while pending:
            node = pending.pop()
            kind = type(node).__name__
            if kind == "SeqStmt":
                pending += reversed(list(node.seq))
            elif kind in ("AttrStmt", "DeclBuffer", "Allocate", "AllocBuffer", "LetStmt", "Bind"):
                yield from self._declaration(kind, node, releases)
                if hasattr(node, "body"):
                    pending.append(node.body)
            else:
                yield from self._action(kind, node)
        yield from releases

    def _declaration(self, kind: str, node: Any, releases: list[str]) -> Iterator[str]:
        if kind == "DeclBuffer" and hasattr(node, "data"):
            self.names[node.buffer] = self._address(node.data)
        elif kind in ("LetStmt", "Bind"):
            type = "uint8_t *" if _is_address(node.var) else c_type(_dtype(node.var)) + " "
            value = self._expression(node.value)
            name = self._declare(node.var)
            yield f"{type}{name} = {value}; (void){name};"
        elif kind in ("Allocate", "AllocBuffer"):
            if kind == "Allocate":
                variable, dtype, shape = node.buffer_var, str(node.dtype), node.extents
            else:
                variable, dtype, shape = node.buffer, str(node.buffer.dtype), node.buffer.shape
            name = self._declare(variable)
            count = math.prod(map(int, shape))
            type = c_type(dtype)
            if count * size_of(dtype) <= self.largest_on_stack:
                self.arrays[name] = dtype
                yield f"{type} {name}[{max(count, 1)}] = {{0}}; (void){name};"
            else:
                releases.append(f"free({name});")
                yield f"uint8_t *{name} = malloc({count * size_of(dtype)}); if (!{name}) abort();"

    def _action(self, kind: str, node: Any) -> Iterator[str]:
        if kind == "BufferStore":
            value = self._expression(node.value)
            place, is_array = self._element(node.buffer, node.indices)
            yield f"{place} = {value};" if is_array else f"{self._store(node.buffer, place, value)};"
        elif kind == "For":
            start, extent = self._expression(node.min), self._expression(node.extent)
            name = self._declare(node.loop_var)
            end = extent if start == "0" else f"{start} + {extent}"
            type = c_type(_dtype(node.loop_var))
            yield from self._block(f"for ({type} {name} = {start}; {name} < {end}; ++{name})", node.body)
        elif kind == "While":
            yield from self._block(f"while ({self._expression(node.condition)})", node.body)
        elif kind == "IfThenElse":
            yield from self._block(f"if ({self._expression(node.condition)})", node.then_case)
            if node.else_case is not None:
                yield from self._block("else", node.else_case)
        elif kind == "Evaluate":
            yield f"(void){self._expression(node.value)};"
        else:
            raise UnsupportedError(f"the c target cannot express TIR's {kind}")

    def _element(self, buffer: Any, indices: Any, as_address: bool = False) -> tuple[str, bool]:
        """The text `array[index]` and True for an element of a local array. Otherwise its address, and False."""
        (index,) = map(self._index, indices)
        base, dtype = self._base(buffer), str(buffer.dtype)
        if self.arrays.get(base) == dtype and not as_address:
            return f"{base}[{index}]", True
        cast = "(uint8_t *)" if base in self.arrays else ""
        return f"({cast}{base} + (ptrdiff_t){index} * {size_of(dtype)})", False

    def _base(self, buffer: Any) -> str:
        return self.names[buffer if buffer in self.names else buffer.data]

    def _is_local(self, buffer: Any) -> bool:
        return self._base(buffer) in self.arrays

    def _index(self, node: Any) -> str:
        return self._expression(node)

    def _load(self, buffer: Any, address: str) -> str:
        return self.helpers.load(str(buffer.dtype), address)

    def _store(self, buffer: Any, address: str, value: str) -> str:
        return self.helpers.store(str(buffer.dtype), address, value)

    def _address(self, node: Any) -> str:
        return self.names[node] if node in self.names else self._expression(node)

    def _expression(self, node: Any) -> str:
        """The text binds at least as tightly as a cast, so it can be an operand without further brackets."""
        kind = type(node).__name__
        if kind in ("Var", "SizeVar"):
            return self.names[node]
        if kind in ("IntImm", "FloatImm"):
            return literal(node.value, _dtype(node))
        if kind in ("BufferLoad", "TensorLoad"):
            place, is_array = self._element(_buffer_of(node), node.indices)
            return place if is_array else self._load(_buffer_of(node), place)
        if kind in BINARY:
            return self.helpers.binary(kind, _dtype(node.a), self._expression(node.a), self._expression(node.b))
        if kind == "Not":
            return f"(!{self._expression(node.a)})"
        if kind == "Cast":
            return self.helpers.cast(_dtype(node.value), _dtype(node), self._expression(node.value))
        if kind == "Select":
            return self._choice(node.condition, node.true_value, node.false_value)
        if kind == "Call":
            return self._call(node)
        raise UnsupportedError(f"the c target cannot express TIR's {kind}")

    def _choice(self, *operands: Any) -> str:
        return "({} ? {} : {})".format(*map(self._expression, operands))

    def _call(self, node: Any) -> str:
        if type(node.op).__name__ == "GlobalVar":
            return f"tir_{node.op.name_hint}({', '.join(map(self._expression, node.args))})"
        name, first = str(node.op.name).rpartition(".")[2], node.args[0]
        if name == "address_of":
            return self._element(_buffer_of(first), first.indices, as_address=True)[0]
        if name == "buffer_data":
            return self.names[first]
        if name == "if_then_else":
            return self._choice(*node.args)
        if name == "call_llvm_intrin":  # `Pointer.load_volatile` writes the only one that this target meets
            target, source, size, _ = list(node.args)[-4:]
            word = f"int{8 * int(size)}_t"
            return f"(*({word} *){self._expression(target)} = *(volatile {word} *){self._expression(source)})"
        if name == "large_uint_imm":
            return literal(int(first) + (int(node.args[1]) << 32), _dtype(node))
        arguments, dtype = [self._expression(argument) for argument in node.args], _dtype(node)
        if name in _CALLED:
            return self.helpers.binary(_CALLED[name], dtype, *arguments)
        if name == "reinterpret":
            return self.helpers.reinterpret(_dtype(first), dtype, arguments[0])
        if name in _MATHEMATICAL.split():
            suffix = "" if dtype == "float64" else "f"
            return f"{name}{suffix}({', '.join(arguments)})"
        raise UnsupportedError(f"the c target cannot express TIR's {name}")


def _buffer_of(load: Any) -> Any:
    return load.source if hasattr(load, "source") else load.buffer
