"""Reads and edits the function definitions in LLVM IR, as text. TVM gives no other access to it."""

import re
from collections.abc import Callable

_SYMBOL = r'@"[^"]+"|@[\w.$]+'
_DEFINITION = re.compile(rf"^define [^@\n]*({_SYMBOL})\(.*?^}}\n", re.MULTILINE | re.DOTALL)
_LINKAGE = re.compile(r"^define (?:(?:private|internal|weak|dso_local|dllexport) )*")
# What may follow the attributes in a definition's first line: its section, and then the rest.
_AFTER_ATTRIBUTES = re.compile(r'( section "[^"]*")?((?: align \d+)?(?: !\w+ !\d+)* \{\n)')


def bodies(code: str) -> dict[str, str]:
    """By the function's name."""
    return {_name(match[1]): match[0].partition("\n")[2] for match in _DEFINITION.finditer(code)}


def symbols_in(text: str) -> set[str]:
    return set(map(_name, re.findall(_SYMBOL, text)))


def edit_definitions(code: str, edit: Callable[[str, str], str]) -> str:
    """`edit` takes a function's name and its definition."""
    return _DEFINITION.sub(lambda match: edit(_name(match[1]), match[0]), code)


def made_internal(definition: str) -> str:
    return _LINKAGE.sub("define internal ", definition)


def with_attributes(definition: str, attributes: str) -> str:
    return _AFTER_ATTRIBUTES.sub(lambda end: f" {attributes}{end[0]}", definition, count=1)


def in_section(definition: str, section: str) -> str:
    return _AFTER_ATTRIBUTES.sub(lambda end: f' section "{section}"{end[2]}', definition, count=1)


def _name(symbol: str) -> str:
    return symbol.strip('@"')
