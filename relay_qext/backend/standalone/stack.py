"""An upper bound on the stack that a standalone library uses: its deepest chain of calls, and then a library routine.

The compiler says how large each of our own frames is. The routines of the C library are linked later, so they get an
allowance. Under QEMU, the deepest routines of newlib, picolibc and libgcc took 20, 100, 200 and 876 bytes, by row.
"""

import re
from collections.abc import Collection, Mapping
from functools import cache

from relay_qext.backend.standalone.elf import ElfFile, is_elf

# Without an operating system, by the routine's name. The first row that matches counts.
_ALLOWANCES = (
    (r"(__aeabi_)?mem\w+", 64),
    (r"__\w+", 192),  # the compiler's helpers: division, wide shifts, and floats without an FPU
    (r"(exp|log)f?", 384),
    (r".*", 1280),  # the rest of libm, whose range reduction for sines holds several arrays
)
# A dynamic linker resolves a routine at its first call, and saves every vector register meanwhile.
_HOSTED_ALLOWANCE = 16384
_RED_ZONE = 128  # on x86-64, a leaf function uses this much without moving the stack pointer
# The return address, arguments passed on the stack, and realignment to a cache line: a frame's size leaves them out.
HOSTED_FRAME_SLACK = 256


def deepest_chain(frames: Mapping[str, int], callees: Mapping[str, Collection[str]]) -> int:
    """The largest sum of frames along a chain of calls. No function is recursive."""

    @cache
    def depth(function: str) -> int:
        return frames[function] + max(map(depth, callees[function]), default=0)

    return max(map(depth, frames))


def allowance(object_file: bytes, is_microcontroller: bool) -> int:
    """What may lie below the object's own frames."""
    if not is_elf(object_file):
        return _HOSTED_ALLOWANCE
    routines = ElfFile(object_file).undefined_symbols
    if not is_microcontroller:
        return _HOSTED_ALLOWANCE if routines else _RED_ZONE
    sizes = (next(size for pattern, size in _ALLOWANCES if re.fullmatch(pattern, name)) for name in routines)
    return max(sizes, default=0)
