"""Puts our converter and our kernels behind TVM's own entry points, and takes them out again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relay_qext.frontend.converter import from_tflite
from relay_qext.host.dialect import entry_points
from relay_qext.transform.interface import recorded_output_names
from relay_qext.transform.partition import partition_for_build

# What `install` replaced: the module, the attribute's name, and its original value.
_originals: list[tuple[Any, str, Any]] = []


def install() -> None:
    """Make the host's `from_tflite`, and on Relay `tvmc.load`, convert with ours, and its builds run `Partition`.

    They keep their signatures and what they return. The stock converter still runs for a call that brings its own
    `op_converter`, and through a name that was bound earlier by `from ... import from_tflite`. A second call changes
    nothing.
    """
    if _originals:
        return
    converters = entry_points.replacements(from_tflite, recorded_output_names)
    for module, name, replacement in converters + entry_points.build_replacements(partition_for_build):
        _originals.append((module, name, getattr(module, name)))
        setattr(module, name, replacement)


def uninstall() -> None:
    """Undo `install`, if it is in force."""
    while _originals:
        module, name, original = _originals.pop()
        setattr(module, name, original)


@contextmanager
def installed() -> Iterator[None]:
    """`install` for the length of a `with` block, after which things are as they were."""
    was_installed = bool(_originals)
    install()
    try:
        yield
    finally:
        if not was_installed:
            uninstall()
