"""A finished standalone library."""

import os
from dataclasses import dataclass

from relay_qext.backend.program import Program, aligned
from relay_qext.backend.standalone.elf import ElfFile, is_elf
from relay_qext.runtime.archive import write_tar


@dataclass(frozen=True)
class StandaloneLibrary:
    name: str
    files: dict[str, bytes]
    program: Program
    stack_bytes: int | None  # an upper bound, or None if the C compiler did not report its frames

    @property
    def object_file(self) -> bytes:
        return self.files[f"{self.name}.o"]

    @property
    def flash_bytes(self) -> int:
        """The object's code and constants. For a format other than ELF it is the whole file, which is more."""
        return ElfFile(self.object_file).loaded_bytes if is_elf(self.object_file) else len(self.object_file)

    @property
    def arena_bytes(self) -> int:
        return aligned(self.program.arena_bytes)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_tar(path, self.files)
