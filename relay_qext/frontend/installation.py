"""Puts our converter and our kernels behind TVM's own entry points, and takes them out again."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from relay_qext.backend import backend_for
from relay_qext.frontend.arithmetic import arithmetic_named
from relay_qext.frontend.converter import from_tflite
from relay_qext.host.dialect import entry_points
from relay_qext.transform.interface import recorded_output_names
from relay_qext.transform.partition import partition_for_build

# What `install` replaced: the module, the attribute's name, and its original value.
_originals: list[tuple[Any, str, Any]] = []
_arithmetic: str | None = None


def install(*, arithmetic: str | None = None) -> None:
    """Make the host's `from_tflite`, and on Relay `tvmc.load`, convert with ours, and its builds run `Partition`.

    They keep their signatures and what they return. The stock converter still runs for a call that brings its own
    `op_converter`, and through a name that was bound earlier by `from ... import from_tflite`. A second call changes
    nothing but the arithmetic, if it names one. Until then, each file gets its default.
    """
    global _arithmetic
    if arithmetic is not None:
        _arithmetic = arithmetic_named(arithmetic).name
    if _originals:
        return
    converters = entry_points.replacements(_convert, recorded_output_names)
    builds = entry_points.build_replacements(partition_for_build)
    for module, name, replacement in converters + builds + entry_points.driver_replacements(_warn_if_untuned):
        _originals.append((module, name, getattr(module, name)))
        setattr(module, name, replacement)


def uninstall() -> None:
    """Undo `install`, if it is in force."""
    global _arithmetic
    _arithmetic = None
    while _originals:
        module, name, original = _originals.pop()
        setattr(module, name, original)


@contextmanager
def installed(*, arithmetic: str | None = None) -> Iterator[None]:
    """`install` for the length of a `with` block, after which things are as they were."""
    global _arithmetic
    was_installed, earlier = bool(_originals), _arithmetic
    install(arithmetic=arithmetic)
    try:
        yield
    finally:
        if was_installed:
            install()
            _arithmetic = earlier
        else:
            uninstall()


def untuned_note(target: str) -> str:
    """For someone who has listed `qext` before a target that has no tuned kernels."""
    return (
        f"qext has no tuned kernels for {target!r}, so the code is exact but slow; "
        "name a CPU, as in 'qext, llvm -mcpu=haswell'"
    )


def _convert(*arguments: Any, **options: Any) -> Any:
    return from_tflite(*arguments, **options, arithmetic=_arithmetic)


def _warn_if_untuned(target: Any) -> None:
    backend = backend_for(target)
    if not backend.links_regions:
        warnings.warn(untuned_note(backend.target.text), stacklevel=3)
