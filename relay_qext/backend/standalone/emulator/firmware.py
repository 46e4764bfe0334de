"""Links a library's object with firmware.c, and runs the result in QEMU."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from relay_qext.backend.standalone.emulator.boards import Board
from relay_qext.backend.standalone.emulator.job import Job, Layout
from relay_qext.backend.standalone.library import StandaloneLibrary
from relay_qext.errors import TargetError
from relay_qext.runtime.executor.shared_object import run_compiler
from relay_qext.runtime.files import scratch_folder
from relay_qext.target.parsing import Target

LIBRARY_NAME = "net"  # by which firmware.c calls it

_ROUTINE_BYTES = 2**16  # room for firmware.c, and for what the object takes from the C library
_PAGE_BYTES = 4096  # QEMU is slow to write to a page that also holds code
_SECONDS_PER_CALL = 600
# Each instruction takes 2^4 ns of the board's time. Its counter then resolves 2 to 6 instructions, and holds 10^10.
_TIME_SHIFT = 4
_QEMU_FLAGS = f"-display none -serial none -monitor none -nic none -semihosting -icount shift={_TIME_SHIFT}"
_LINKER_SCRIPT = """
job = {job};
stack_top = {stack_top};
SECTIONS {{
  .reset {reset} : {{ KEEP(*(.reset)) }}
  .text {code} : {{ *(.text*) }}
  .rodata : {{ *(.rodata* .srodata*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  .data : ALIGN({page}) {{ *(.data* .sdata* .bss* .sbss*) }}
}}
"""


class TooLargeError(TargetError):
    """A model does not fit the memory of the emulated board."""


class Firmware:
    """One library, linked for one board."""

    def __init__(self, library: StandaloneLibrary, target: Target, board: Board) -> None:
        self.board, self.layout = board, Layout(library, board.memory_address)
        job_bytes = -(-self.layout.size // _PAGE_BYTES) * _PAGE_BYTES
        if (needed := job_bytes + library.flash_bytes + _ROUTINE_BYTES) > board.memory_bytes:
            raise TooLargeError(
                f"the model does not fit {board}: its code, constants, arena and tensors take {needed:,} bytes, "
                f"and the board has {board.memory_bytes:,}"
            )
        script = _LINKER_SCRIPT.format(
            job=board.memory_address,
            stack_top=board.memory_address + self.layout.stack.stop,
            reset=board.reset_address,
            code=board.memory_address + job_bytes,
            page=_PAGE_BYTES,
        )
        compiler = board.toolchain.compiler, *f"{board.compiler_flags} {board.toolchain.abi_flags(target)}".split()
        with scratch_folder() as folder:
            objects = {folder / "firmware.o": _support_object(compiler, board), folder / "net.o": library.object_file}
            for path, content in (objects | {folder / "board.ld": script.encode()}).items():
                path.write_bytes(content)
            linking = ["-nostartfiles", "-Wl,--gc-sections,--entry=work", "-T", str(folder / "board.ld"), "-lm"]
            command = [*compiler, *map(str, objects), *linking, "-o", str(folder / "firmware.elf")]
            run_compiler(command, f"link the code for {target.text!r}")
            self._image = (folder / "firmware.elf").read_bytes()

    def run(self, job: Job) -> Job | None:
        """What the call has made of the job, or None if the core locked up."""
        board, emulator = self.board, self.board.toolchain.emulator
        command = [emulator, "-M", board.name, *f"{_QEMU_FLAGS} {board.emulator_flags}".split()]
        command += ["-kernel", "firmware.elf", "-device", f"loader,file=job,addr={board.memory_address},force-raw=on"]
        with scratch_folder() as folder:
            (folder / "firmware.elf").write_bytes(self._image)
            job.memory.tofile(folder / "job")
            try:
                ended = subprocess.run(
                    command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS_PER_CALL
                )
            except subprocess.TimeoutExpired:
                raise TargetError(f"a run on {board} did not end in {_SECONDS_PER_CALL} seconds") from None
            if b"Lockup" in ended.stderr:
                return None
            if ended.returncode:
                lines = [line for line in ended.stderr.decode(errors="replace").splitlines() if "warning" not in line]
                raise TargetError(f"{emulator} could not run {board.name}: {next(iter(lines), ended.returncode)}")
            return Job(self.layout, np.fromfile(folder / "job", np.uint8))

    def instructions(self, ticks: int) -> int:
        return round(ticks * 1e9 / self.board.counter_hertz / (1 << _TIME_SHIFT))


@cache
def _support_object(compiler: tuple[str, ...], board: Board) -> bytes:
    source = Path(__file__).with_name("firmware.c")
    with scratch_folder() as folder:
        flags = ["-O1", "-ffreestanding", f"-DCOUNTER_ADDRESS={board.counter_address}"]
        run_compiler([*compiler, *flags, "-c", str(source), "-o", str(folder / "firmware.o")], f"compile for {board}")
        return (folder / "firmware.o").read_bytes()
