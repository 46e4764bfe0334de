"""Keeping names as text: they come from files, and may hold anything."""

import keyword
import re

# Relay's keywords, and the names that TVMScript gives its modules.
_RESERVED = ("let", "fn", "type", "match", "extern", "free_var", "ref", "ref_read", "ref_write", "meta", "inff", "nanf")
_RESERVED_IN_SCRIPT = ("I", "R", "T", "cls", "metadata")


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def name_in_module(name: str) -> str:
    """Relay prints names bare, so the marks of a block comment are escaped too. Escaping twice changes nothing."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", r"\\", printable(name))


def identifier(name: str) -> str:
    """A name that the parsers of both hosts take."""
    word = re.sub(r"\W", "_", name, flags=re.ASCII)
    is_reserved = keyword.iskeyword(word) or word in _RESERVED + _RESERVED_IN_SCRIPT
    return word if word[:1].isalpha() and not is_reserved else f"v{word}"
