"""The boards that QEMU emulates, and the tools that link for them."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass

from relay_qext.errors import TargetError
from relay_qext.target.parsing import Target

_MEBIBYTE = 2**20


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    emulator: str
    packages: str  # Debian's, which hold those two and a C library
    abi_flags: Callable[[Target], str]


def _arm_flags(target: Target) -> str:
    is_hard = target.triple.endswith("hf") and "fpregs" in target.features
    return f"-mthumb -mfloat-abi={'hard' if is_hard else 'softfp'}"


def _riscv_flags(target: Target) -> str:
    suffix = next((extension for extension in "edf" if extension in target.features), "")  # as LLVM chooses
    abi = str(target.tvm_target.attrs.get("mabi", f"ilp32{suffix}"))
    extensions = {"ilp32f": "imafc", "ilp32d": "imafdc", "ilp32e": "emac"}.get(abi, "imac")
    return f"--specs=picolibc.specs -misa-spec=2.2 -march=rv32{extensions} -mabi={abi}"


_ARM = Toolchain(
    "arm-none-eabi-gcc", "qemu-system-arm", "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm", _arm_flags
)
_RISCV = Toolchain(
    "riscv64-unknown-elf-gcc",
    "qemu-system-riscv32",
    "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc",
    _riscv_flags,
)


@dataclass(frozen=True)
class Board:
    name: str  # QEMU's
    core: str
    features: frozenset[str]  # a target with all of these is run here
    reset_address: int  # where the core looks for its vector table, or its first instruction
    memory_address: int  # of the largest RAM, which takes the code and the constants too
    memory_bytes: int
    counter_address: int  # of 32 bits that count up
    counter_hertz: int
    compiler_flags: str
    emulator_flags: str = ""
    toolchain: Toolchain = _ARM

    def __str__(self) -> str:
        return f"QEMU's {self.name} board ({self.core})"

    def require(self) -> None:
        tools = self.toolchain.compiler, self.toolchain.emulator
        if missing := [tool for tool in tools if not shutil.which(tool)]:
            raise TargetError(
                f"running on an emulated {self.core} needs {' and '.join(missing)} on the PATH; "
                f"on Debian, install {self.toolchain.packages}"
            )


def _mps(
    name: str, core: str, feature: str, reset: int, memory: int, mebibytes: int, counter: int, megahertz: int
) -> Board:
    """One of Arm's prototyping boards."""
    features, flags = frozenset({"mclass", feature}), f"-mcpu={core.lower()}"
    return Board(name, core, features, reset, memory, mebibytes * _MEBIBYTE, counter, megahertz * 10**6, flags)


# The first that matches is taken, so the cores with the most instructions come first.
BOARDS = (
    _mps("mps3-an547", "Cortex-M55", "v8.1m.main", 0, 0x6000_0000, 256, 0x4930_2018, 20),
    _mps("mps2-an505", "Cortex-M33", "8msecext", 0x1000_0000, 0x8000_0000, 16, 0x4030_2018, 20),
    _mps("mps2-an500", "Cortex-M7", "fp-armv8d16sp", 0, 0x6000_0000, 16, 0x4002_8018, 25),
    _mps("mps2-an386", "Cortex-M4", "dsp", 0, 0x2100_0000, 16, 0x4002_8018, 25),
    _mps("mps2-an385", "Cortex-M3", "thumb2", 0, 0x2100_0000, 16, 0x4002_8018, 25),
    # The real board has 16 KiB of RAM. Its core is kept, since only a Cortex-M0 faults on every unaligned access.
    Board(
        "microbit",
        "Cortex-M0",
        frozenset({"mclass"}),
        reset_address=0,
        memory_address=0x2000_0000,
        memory_bytes=64 * _MEBIBYTE,
        counter_address=0x4000_8540,
        counter_hertz=16 * 10**6,
        compiler_flags="-mcpu=cortex-m0 -DNRF51_TIMER",
        emulator_flags=f"-global nrf51-soc.sram-size={64 * _MEBIBYTE}",
    ),
    Board(
        "virt",
        "32-bit RISC-V",
        frozenset({"riscv32"}),
        reset_address=0x8000_0000,
        memory_address=0x8010_0000,
        memory_bytes=64 * _MEBIBYTE,
        counter_address=0x0200_BFF8,
        counter_hertz=10**7,
        compiler_flags="",
        emulator_flags="-bios none",
        toolchain=_RISCV,
    ),
)


def largest_board(board: Board) -> Board:
    """Of the same architecture. Its core has every instruction that the others have."""
    return max((other for other in BOARDS if other.toolchain == board.toolchain), key=lambda other: other.memory_bytes)


def board_for(target: Target) -> Board | None:
    """The board that runs a microcontroller's code, or None for any other target."""
    present = target.features | {target.architecture}
    return next((board for board in BOARDS if target.is_microcontroller and board.features <= present), None)
