"""The buffer of constants, which holds each distinct content once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.backend.program import aligned
from relay_qext.graph.large import bytes_of, digest_of, free_dead_graphs
from relay_qext.runtime.executor.arena import aligned_zeros


class ConstantPool:
    """It refers to the arrays that it is given, and copies them only in `packed`."""

    def __init__(self) -> None:
        self.size = 0  # in bytes
        self._entries: dict[bytes, tuple[int, NDArray[np.uint8]]] = {}  # by the content's SHA-256

    def offset_of(self, value: NDArray[Any]) -> int:
        content = bytes_of(value)
        digest = digest_of(content)
        if digest not in self._entries:
            self._entries[digest] = self._reserve(content.size), content
        return self._entries[digest][0]

    def _reserve(self, size: int) -> int:
        offset, self.size = self.size, self.size + aligned(size)
        return offset

    def packed(self) -> NDArray[np.uint8]:
        free_dead_graphs()
        packed = aligned_zeros(max(self.size, aligned(1)))
        for offset, content in self._entries.values():
            packed[offset : offset + content.size] = content
        return packed
