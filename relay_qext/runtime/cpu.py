"""This machine's processor, and whether a model's code can run on it."""

import functools
import platform
import re
from pathlib import Path

from relay_qext.errors import TargetError
from relay_qext.runtime.manifest import Manifest

__all__ = ["architecture", "check_runs_here", "differs_from_code", "features", "is_native", "name"]

# Target triples and operating systems spell one architecture in several ways.
_SPELLINGS = {"x86_64": r"amd64|x86[-_]64", "aarch64": r"arm64|aarch64", "arm": r"arm(v\d.*)?", "i386": r"i[3-6]86"}
_ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "arm": 40, "i386": 3, "riscv64": 243}


def architecture() -> str:
    """This machine's architecture, as a target triple begins."""
    return _usual_spelling(platform.machine())


def features() -> frozenset[str]:
    """The instruction set extensions that both the processor and the operating system support."""
    details = _read_cpuinfo()
    return frozenset((details.get("flags") or details.get("Features", "")).split())


def name() -> str:
    return _read_cpuinfo().get("model name") or platform.processor() or architecture()


def is_native(triple_architecture: str) -> bool:
    return _usual_spelling(triple_architecture) == architecture()


def differs_from_code(triple_architecture: str, binary: bytes) -> bool:
    """Whether an ELF file is known to be for another architecture."""
    machine = _ELF_MACHINES.get(_usual_spelling(triple_architecture))
    return binary[:4] == b"\x7fELF" and machine not in (None, int.from_bytes(binary[18:20], "little"))


def check_runs_here(manifest: Manifest) -> None:
    """Refuse code that would end the process with an illegal instruction."""
    if manifest.is_for_a_device:
        return  # source text, which is checked against the device when it is built
    if not is_native(manifest.architecture):
        raise TargetError(
            f"the model was compiled for {manifest.architecture} (target {manifest.target!r}) "
            f"and cannot run on this {architecture()} machine"
        )
    if missing := sorted(set(manifest.cpu_features) - features()):
        raise TargetError(
            f"the model was compiled for {manifest.target!r} and needs {', '.join(missing)}, "
            f"which this CPU ({name()}) does not report; compile it again for this machine"
        )


def _usual_spelling(spelling: str) -> str:
    matches = (usual for usual, pattern in _SPELLINGS.items() if re.fullmatch(pattern, spelling.lower()))
    return next(matches, spelling.lower())


@functools.cache
def _read_cpuinfo() -> dict[str, str]:
    try:
        first_processor = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        return {}
    fields = (line.partition(":") for line in first_processor.splitlines())
    return {key.strip(): value.strip() for key, _, value in fields}
