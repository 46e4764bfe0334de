"""Showing names, which come from files and may hold anything."""

_COLUMNS = 64


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def shortened(name: str) -> str:
    """Converters join the names of all fused layers, which can run to hundreds of characters."""
    half = (_COLUMNS - 3) // 2
    return name if len(name) <= _COLUMNS else f"{name[:half]}...{name[-half:]}"
