"""Builds a model with every tensor and constant beside a forbidden page, so that a stray access crashes."""

import ctypes
import mmap
from unittest import mock

import numpy as np

from relay_qext.runtime.executor.arena import CpuWorkspace
from relay_qext.transform.plan.constants import ConstantPool

_PAGE = mmap.PAGESIZE
_protect = ctypes.CDLL(None, use_errno=True).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Layout:
    """Each block has pages of its own between two guard pages, and touches the one after it or the one before."""

    def __init__(self, at_end):
        self.at_end, self.guards = at_end, [0]

    @property
    def size(self):
        return self.guards[-1] + _PAGE

    def place(self, size):
        start = self.size
        self.guards.append(start + -(-size // _PAGE) * _PAGE)
        return self.guards[-1] - size if self.at_end else start

    def allocate(self, content=()):
        memory = np.frombuffer(mmap.mmap(-1, self.size), np.uint8)
        memory[: len(content)] = content
        for offset in self.guards:
            assert _protect(memory.ctypes.data + offset, _PAGE, 0) == 0, ctypes.get_errno()
        return memory


def guarded(build, at_end):
    """The model that `build()` compiles."""
    tensors, constants = Layout(at_end), Layout(at_end)

    def spread(blocks):
        for block in blocks:
            block.offset = tensors.place(block.size)
        return tensors.size

    class GuardedPool(ConstantPool):
        def _reserve(self, size):
            offset = constants.place(size)
            self.size = constants.size
            return offset

    with (
        mock.patch("relay_qext.transform.plan.programs.plan", spread),
        mock.patch("relay_qext.transform.plan.programs.ConstantPool", GuardedPool),
    ):
        model = build()

    def new_arena():
        with mock.patch("relay_qext.runtime.executor.arena.aligned_zeros", lambda _: tensors.allocate()):
            return CpuWorkspace(
                model.manifest,
                model.executor.library(),
                constants.allocate(model.executor.constants)[: model.executor.constants.size],
            )

    model.executor.new_workspace = new_arena
    return model
