"""Fitting names into tables, drawings and reports."""

_COLUMNS = 64


def shortened(name: str) -> str:
    """Cut the middle out of a long name. TFLite's converter joins the names of fused layers into very long ones."""
    half = (_COLUMNS - 3) // 2
    return name if len(name) <= _COLUMNS else f"{name[:half]}...{name[-half:]}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
