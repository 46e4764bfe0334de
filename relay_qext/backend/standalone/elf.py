"""The little that a standalone library needs to know of an ELF file: its sections and its symbols."""

import struct
from typing import NamedTuple

_SYMBOL_TABLE, _NO_BITS = 2, 8  # types of section
_ALLOCATED = 2  # a section's flag

# By the file's class, 32 or 64 bits. Each format skips the fields that are not used here.
_HEADERS = {1: "32xI10xHHH", 2: "40xQ10xHHH"}
_SECTIONS = {1: "III4xIII", 2: "IIQ8xQQI"}
_SYMBOLS = {1: "I10xH", 2: "I2xH16x"}


class _Section(NamedTuple):
    name: int  # an offset in the table of names
    type: int
    flags: int
    offset: int
    size: int
    link: int


def is_elf(content: bytes) -> bool:
    return content.startswith(b"\x7fELF")


class ElfFile:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._class, self._byte_order = content[4], "<" if content[5] == 1 else ">"
        start, stride, count, names = struct.unpack_from(self._byte_order + _HEADERS[self._class], content)
        self._stride, self._places = stride, range(start, start + count * stride, stride)
        layout = self._byte_order + _SECTIONS[self._class]
        self._sections = [_Section(*struct.unpack_from(layout, content, place)) for place in self._places]
        self._names = self._sections[names]

    @property
    def loaded_bytes(self) -> int:
        """Code and data, without debugging information and the like."""
        return sum(each.size for each in self._sections if each.flags & _ALLOCATED and each.type != _NO_BITS)

    @property
    def undefined_symbols(self) -> frozenset[str]:
        layout = self._byte_order + _SYMBOLS[self._class]
        return frozenset(
            self._string(self._sections[table.link], name)
            for table in self._sections
            if table.type == _SYMBOL_TABLE
            for name, section in struct.iter_unpack(layout, self._content[table.offset : table.offset + table.size])
            if name and not section
        )

    def without_section(self, name: str) -> bytes:
        """A header of zeros is one that linkers skip, so no section's number changes."""
        content = bytearray(self._content)
        for place, section in zip(self._places, self._sections, strict=True):
            if self._string(self._names, section.name) == name:
                content[place : place + self._stride] = bytes(self._stride)
        return bytes(content)

    def _string(self, table: _Section, offset: int) -> str:
        start = table.offset + offset
        return self._content[start : self._content.index(0, start)].decode(errors="replace")
