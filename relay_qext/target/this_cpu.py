"""The processor of the computer that this process runs on. It needs no TVM."""

import functools
import os
import platform
import re
import sys
from pathlib import Path

# Target triples and operating systems spell one architecture in several ways.
_SPELLINGS = {"x86_64": r"amd64|x86[-_]64", "aarch64": r"arm64|aarch64", "arm": r"arm(v\d.*)?", "i386": r"i[3-6]86"}
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "arm": 40, "i386": 3, "riscv64": 243}  # the header's e_machine


def architecture() -> str:
    """This processor's architecture, spelled as in the first part of a target triple."""
    return _usual_spelling(platform.machine())


def features() -> frozenset[str]:
    """The instruction set extensions that both the processor and the operating system support."""
    return listed_features(_read_cpuinfo())


def listed_features(cpuinfo: str) -> frozenset[str]:
    """The extensions in the text of any computer's /proc/cpuinfo. x86 calls the line `flags`, and Arm `Features`."""
    return frozenset(_field(cpuinfo, "flags|Features").split())


def name() -> str:
    return _field(_read_cpuinfo(), "model name") or platform.processor() or architecture()


def is_native(triple_architecture: str) -> bool:
    return _usual_spelling(triple_architecture) == architecture()


def is_for_other_architecture(binary: bytes, triple_architecture: str) -> bool:
    """Whether `binary` is an ELF file for another architecture than the given one. False where we cannot tell."""
    expected = _ELF_MACHINES.get(_usual_spelling(triple_architecture))
    if expected is None or not binary.startswith(b"\x7fELF"):
        return False
    return int.from_bytes(binary[18:20], "little") != expected


def _usual_spelling(spelling: str) -> str:
    matches = (usual for usual, pattern in _SPELLINGS.items() if re.fullmatch(pattern, spelling.lower()))
    return next(matches, spelling.lower())


def _field(cpuinfo: str, key: str) -> str:
    """The first processor's value. A line that was cut short counts as absent."""
    match = re.search(rf"^(?:{key})\s*:(.*)\n", cpuinfo, re.MULTILINE)
    return match[1].strip() if match else ""


@functools.cache
def _read_cpuinfo() -> str:
    try:
        return Path("/proc/cpuinfo").read_text()
    except OSError:
        return ""


def usable_cores() -> int:
    """How many cores this thread may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
