"""Fitting names into tables and drawings."""

_COLUMNS = 64


def shortened(name: str) -> str:
    """Converters join the names of all fused layers, which can run to hundreds of characters."""
    half = (_COLUMNS - 3) // 2
    return name if len(name) <= _COLUMNS else f"{name[:half]}...{name[-half:]}"
