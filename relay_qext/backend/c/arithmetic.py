"""Each scalar operation as a small C function, with the meaning that LLVM gives it."""

import math

from relay_qext.errors import UnsupportedError

# Formulas of the operands a and b. U is an unsigned type that C does not promote, so that results wrap round.
_FOR_ANY_TYPE = {
    "Add": "a + b",
    "Sub": "a - b",
    "Mul": "a * b",
    "Div": "a / b",
    "Min": "a < b ? a : b",
    "Max": "a > b ? a : b",
    "And": "a && b",
    "Or": "a || b",
}
_FOR_INTEGERS = {
    "Add": "({U})a + ({U})b",
    "Sub": "({U})a - ({U})b",
    "Mul": "({U})a * ({U})b",
    "Mod": "a % b",
    "FloorDiv": "a / b - (a % b != 0 && (a % b > 0) != (b > 0))",
    "FloorMod": "a % b + (a % b != 0 && (a % b > 0) != (b > 0) ? b : 0)",
    "LShift": "({U})a << (b & {last_bit})",
    "RShift": "a >> (b & {last_bit})",
    "BitwiseAnd": "a & b",
    "BitwiseOr": "a | b",
    "BitwiseXor": "a ^ b",
}
_COMPARISONS = {"EQ": "a == b", "NE": "a != b", "LT": "a < b", "LE": "a <= b", "GT": "a > b", "GE": "a >= b"}
_TYPES = {"bool": "_Bool", "float16": "_Float16", "float32": "float", "float64": "double"}

BINARY = frozenset({*_FOR_ANY_TYPE, *_FOR_INTEGERS, *_COMPARISONS})


def c_type(dtype: str) -> str:
    if "x" in dtype:
        raise UnsupportedError(f"the c target has no type {dtype}")
    return _TYPES.get(dtype, f"{dtype}_t")


def literal(number: float, dtype: str) -> str:
    """Floats are hexadecimal, and so exact."""
    if dtype.startswith("float"):
        text = float(number).hex() if math.isfinite(number) else str(number).upper().replace("INF", "INFINITY")
    elif number == -(2**63):
        text = "INT64_MIN"
    else:
        suffix = "u" if dtype.startswith("uint") else ""
        text = f"{int(number)}{suffix}"
    return text if dtype == "int32" and number > -(2**31) else f"({c_type(dtype)}){text}"


class Helpers:
    """Each method returns the text of a call, and adds the called function to `definitions`."""

    qualifiers = "static inline"

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}

    def binary(self, operation: str, dtype: str, left: str, right: str) -> str:
        type = c_type(dtype)
        bits = 64 if dtype.endswith("64") else 32
        formulas = _FOR_ANY_TYPE | _COMPARISONS | ({} if dtype.startswith("float") else _FOR_INTEGERS)
        formula = formulas[operation].format(U=f"uint{bits}_t", last_bit=bits - 1)
        result = "_Bool" if operation in _COMPARISONS else type
        body = f"return ({result})({formula});"
        return self._call(f"{operation.lower()}_{dtype}", result, f"{type} a, {type} b", body, left, right)

    def cast(self, source: str, dtype: str, value: str) -> str:
        """C leaves the cast of an out-of-range float undefined, even if its result is unused, so test the range."""
        type = c_type(dtype)
        if dtype == "bool":
            body = "return a != 0;"
        elif source.startswith("float") and dtype == "uint64":
            body = "return a > -1 && a < 0x1p64f ? (uint64_t)a : 0;"
        elif source.startswith("float") and "int" in dtype:
            bits = 64 if dtype in ("int64", "uint32") else 32
            fits = f"a >= -0x1p{bits - 1}f && a < 0x1p{bits - 1}f"
            body = f"return ({type})({fits} ? (int{bits}_t)a : INT{bits}_MIN);"
        else:
            return f"({type}){value}"
        return self._call(f"{source}_to_{dtype}", type, f"{c_type(source)} a", body, value)

    def reinterpret(self, source: str, dtype: str, value: str) -> str:
        body = f"{c_type(dtype)} b; memcpy(&b, &a, sizeof b); return b;"
        return self._call(f"{source}_as_{dtype}", c_type(dtype), f"{c_type(source)} a", body, value)

    # Tensors of different types reuse the arena's addresses. C's aliasing rule allows that only through `memcpy`.

    def load(self, dtype: str, address: str) -> str:
        body = f"{c_type(dtype)} a; memcpy(&a, p, sizeof a); return a;"
        return self._call(f"load_{dtype}", c_type(dtype), "const uint8_t *p", body, address)

    def store(self, dtype: str, address: str, value: str) -> str:
        body = "memcpy(p, &a, sizeof a);"
        return self._call(f"store_{dtype}", "void", f"uint8_t *p, {c_type(dtype)} a", body, address, value)

    def _call(self, name: str, result: str, parameters: str, body: str, *arguments: str) -> str:
        self.definitions[name] = f"{self.qualifiers} {result} {name}({parameters}) {{ {body} }}"
        return f"{name}({', '.join(arguments)})"
