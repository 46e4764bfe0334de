"""This machine's processor. It needs no TVM."""

import functools
import platform
import re
from pathlib import Path

# Target triples and operating systems spell one architecture in several ways.
_SPELLINGS = {"x86_64": r"amd64|x86[-_]64", "aarch64": r"arm64|aarch64", "arm": r"arm(v\d.*)?", "i386": r"i[3-6]86"}
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "arm": 40, "i386": 3, "riscv64": 243}


def architecture() -> str:
    """This machine's architecture, as a target triple begins."""
    return _usual_spelling(platform.machine())


def features() -> frozenset[str]:
    """The instruction set extensions that both the processor and the operating system support."""
    return listed_features(_read_cpuinfo())


def listed_features(cpuinfo: str) -> frozenset[str]:
    """The extensions in the text of any machine's /proc/cpuinfo. x86 calls the line `flags`, and Arm `Features`."""
    return frozenset(_field(cpuinfo, "flags|Features").split())


def name() -> str:
    return _field(_read_cpuinfo(), "model name") or platform.processor() or architecture()


def is_native(triple_architecture: str) -> bool:
    return _usual_spelling(triple_architecture) == architecture()


def differs_from_code(triple_architecture: str, binary: bytes) -> bool:
    """Whether an ELF file is known to be for another architecture."""
    machine = _ELF_MACHINES.get(_usual_spelling(triple_architecture))
    return binary[:4] == b"\x7fELF" and machine not in (None, int.from_bytes(binary[18:20], "little"))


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
