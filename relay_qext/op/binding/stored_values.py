"""Values as a call's attributes hold them, so that printing, parsing, saving and comparing lose nothing.

Booleans, integers, strings and short tuples are the host's own. These are text instead:

- A float on Relay, which takes floats within 1e-9 for equal, and so would merge different calls.
- NaN, the infinities, subnormals and -0.0, which do not survive printing, saving or comparing.
- An integer beyond int32, which Relay cuts short inside a list.
- None, as "None". That is how `qnn` spells it, and a real None crashes Relay's pattern matcher.
- A long tuple of numbers, as "[1, 2, ...]", since each element would cost a call into the host.
"""

import json
import math
import string
import sys
from contextlib import suppress
from enum import Enum
from typing import Any
from urllib.parse import quote, unquote

from relay_qext.errors import OperatorError
from relay_qext.host.dialect import expressions
from relay_qext.quant.parameters import Quantization

_LONGEST_ARRAY = 8
_PLAIN = " " + "".join(mark for mark in string.punctuation if mark not in '"\\%')  # beside letters and digits
_QUANTIZATION = "Quantization"


def to_stored(value: Any) -> Any:
    """Refuses a value that `from_stored` would not give back. A list is let through, and comes back as a tuple."""
    if type(value) in (tuple, list):
        is_long = len(value) > _LONGEST_ARRAY and set(map(type, value)) <= {int, float}
        return json.dumps(value) if is_long else [to_stored(item) for item in value]
    if isinstance(value, Enum) or not isinstance(value, int | float | str | Quantization | None):
        raise OperatorError(
            f"holds a value of type {type(value).__name__}, which cannot be stored in a call; "
            "use None, bool, int, float, str, Quantization or a tuple of those, and pass an array as an operand"
        )
    match value:
        case None:
            return "None"
        case Quantization():
            return _QUANTIZATION + json.dumps([value.scales, value.zero_points, value.axis])
        case str():
            text = escaped(value)
            # A string that would be read as another value, such as "None" or "1.5", gets its first letter escaped.
            return text if isinstance(_from_text(text), str) else f"%{ord(text[0]):02X}{text[1:]}"
        case float():
            is_ordinary = sys.float_info.min <= abs(value) < math.inf or str(value) == "0.0"
            return float(value) if is_ordinary and expressions.COMPARES_FLOATS_EXACTLY else json.dumps(value)
    return value if -(2**31) <= value < 2**31 else json.dumps(value)


def from_stored(value: Any) -> Any:
    """Also takes what a user's pass may have put in its place: any number, list or None of the host."""
    if isinstance(value, str):
        return _from_text(str(value))
    if value is None or isinstance(value, int | float):
        return value
    if hasattr(value, "value"):  # a number that the host has boxed
        return bool(value.value) if str(getattr(value, "dtype", "")) == "bool" else value.value
    if hasattr(value, "__len__"):
        return tuple(map(from_stored, value))
    raise OperatorError(f"holds a value of type {type(value).__name__}, but must be a number, a string or a list")


def escaped(text: str) -> str:
    """With %XX for what the hosts' parsers misread: double quotes, backslashes and all but printable ASCII."""
    return quote(text, _PLAIN, errors="surrogatepass")


def unescaped(text: str) -> str:
    return unquote(text, errors="surrogatepass")


def _from_text(text: str) -> Any:
    if text == "None":
        return None
    with suppress(ValueError, TypeError):
        value = _with_tuples(json.loads(text.removeprefix(_QUANTIZATION)))
        return Quantization(*value) if text.startswith(_QUANTIZATION) else value
    return unescaped(text)


def _with_tuples(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return tuple(map(_with_tuples, value) if list in map(type, value) else value)
