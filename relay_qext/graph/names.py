"""Keeping names as text: they come from files, and may hold anything."""

import re


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def name_in_module(name: str) -> str:
    """Relay prints names bare, so the marks of a block comment are escaped too. Escaping twice changes nothing."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)", r"\\", printable(name))
