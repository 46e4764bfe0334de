"""Keeps LLVM from rearranging a tile that was laid out to fit the registers."""

from dataclasses import replace

from relay_qext.codegen import Builder, Index, Pointer


def anchored(builder: Builder, pointer: Pointer) -> Pointer:
    """The same address, as one register that the loads after it share.

    Otherwise LLVM hoists an unrolled tile's loads out of their loop and gives each its own pointer, and the sums spill.
    """
    return replace(pointer, offset=builder.opaque(pointer.offset, replace(pointer, offset=Index())))
