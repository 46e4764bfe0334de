"""Targets as users type them, checked before LLVM can ignore or abort on a mistake."""

import difflib
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm.target import codegen

from relay_qext.errors import TargetError
from relay_qext.target import this_cpu
from relay_qext.target.microcontrollers import complete_cortex_m

_X86_SPELLED_ALIKE = (
    "ssse3 popcnt avx avx2 fma f16c bmi2 movbe sse4a gfni avx512f avx512bw avx512dq avx512vl avx512cd avx512vbmi"
)
# By architecture, the extensions that generated code may use: from LLVM's name to the one in /proc/cpuinfo.
_EXTENSIONS = {
    "x86_64": {name: name for name in _X86_SPELLED_ALIKE.split()}
    | {f"avx512{name}": f"avx512_{name}" for name in ("vnni", "vbmi2", "bitalg", "vpopcntdq", "bf16", "fp16")}
    | {"sse4.1": "sse4_1", "sse4.2": "sse4_2", "bmi": "bmi1", "lzcnt": "abm", "avxvnni": "avx_vnni"},
    "aarch64": {"dotprod": "asimddp", "i8mm": "i8mm", "rdm": "asimdrdm", "fullfp16": "asimdhp", "sve": "sve"},
    "arm": {"neon": "neon", "vfp4": "vfpv4", "hwdiv-arm": "idiva"},
}
LLVM_VERSION: int = codegen.llvm_version_major(allow_none=True) or 0

_LIST_OPTIONS = ("mattr", "keys", "libs", "cl-opt")
_FIRST_CAPABILITY_WITH_TENSOR_CORES = 80


@dataclass(frozen=True)
class Target:
    text: str  # as a user would type it
    kind: str  # such as "llvm" or "cuda"
    architecture: str
    features: frozenset[str]  # as LLVM names them
    tvm_target: Any  # TVM's own object

    @property
    def triple(self) -> str:
        """Of an llvm target."""
        return str(self.tvm_target.attrs.get("mtriple") or codegen.llvm_get_system_triple())

    @property
    def has_elf_objects(self) -> bool:
        return not re.search("apple|darwin|windows|wasm", self.triple)

    @property
    def is_microcontroller(self) -> bool:
        """Whether this is a Cortex-M or a 32-bit RISC-V core, without an operating system."""
        return ("mclass" in self.features or self.architecture == "riscv32") and "linux" not in self.triple

    @property
    def cpu_flags(self) -> tuple[str, ...]:
        """What a CPU must report to run this target's code."""
        flags = _EXTENSIONS.get(re.sub(r"^armv\d.*", "arm", self.architecture), {})
        return tuple(sorted(flag for feature, flag in flags.items() if feature in self.features))


def parse_target(target: Any = None, kinds: Sequence[str] | None = None) -> Target:
    """From a string, JSON, a dictionary or TVM's object. None, like `-mcpu=native`, is this computer's CPU.

    `kinds` are those that the caller can use. The default is all that TVM knows.
    """
    if isinstance(target, Target):
        return target
    options = _read_options("llvm -mcpu=native" if target is None else target)
    if isinstance(target, str) and target.startswith("nvidia/") and target in tvm.target.list_tags():
        options = {"kind": "cuda", "arch": str(tvm.target.Target(target).attrs["arch"])}
    kind = options.get("kind")
    kinds = kinds or tuple(map(str, tvm.target.Target.list_kinds()))
    if kind not in kinds:
        raise TargetError(f"cannot compile for target kind {kind!r}{_suggestion(kind, kinds)}; use one of {kinds}")
    return _READERS.get(str(kind), _device_target)(options)


def _device_target(options: dict[str, Any]) -> Target:
    """A kind whose options say nothing that the generated code depends on."""
    native = _tvm_target(options)
    return Target(_as_text(options), options["kind"], options["kind"], frozenset(), native)


def _c_target(options: dict[str, Any]) -> Target:
    _, architecture = _resolve_cpu(options)
    native = _tvm_target(options)
    return Target(_as_text(options), "c", architecture, frozenset(), native)


def _llvm_target(options: dict[str, Any]) -> Target:
    complete_cortex_m(options)
    triple, architecture = _resolve_cpu(options)
    _check_llvm_options(options, triple)
    if "eabi" in triple and triple.count("-") == 2:
        # TVM hands the triple to LLVM as typed. Without a vendor, LLVM does not find the ABI in it, and
        # passes floats in the wrong registers.
        options["mtriple"] = triple.replace("-", "-unknown-", 1)
    native = _tvm_target(options)
    features = frozenset(map(str, codegen.llvm_get_cpu_features(native)))
    return Target(_as_text(options), "llvm", architecture, features, native)


def _resolve_cpu(options: dict[str, Any]) -> tuple[str, str]:
    """Replace `-mcpu=native` in `options` by a real CPU. Returns the target triple and its architecture."""
    triple = str(options.get("mtriple") or codegen.llvm_get_system_triple())
    first_part = triple.partition("-")[0]
    architecture = {"arm64": "aarch64", "amd64": "x86_64"}.get(first_part, first_part)
    if options.get("mcpu") == "native":
        options |= _describe_this_cpu(architecture, options.get("mattr", []))
    return triple, architecture


def _cuda_target(options: dict[str, Any]) -> Target:
    """The code is source for any GPU, so `arch` only says whether the tuned kernels may be used."""
    arch = str(options.get("arch", f"sm_{_FIRST_CAPABILITY_WITH_TENSOR_CORES}"))
    if not (match := re.fullmatch(r"sm_(\d+)[af]?", arch)):
        raise TargetError(f"unknown CUDA architecture {arch!r}; expected one such as sm_90")
    features = frozenset({"mma"} if int(match[1]) >= _FIRST_CAPABILITY_WITH_TENSOR_CORES else ())
    return Target(_as_text(options), "cuda", "cuda", features, _tvm_target(options | {"arch": arch}))


_READERS = {"llvm": _llvm_target, "c": _c_target, "cuda": _cuda_target}


def _read_options(target: Any) -> dict[str, Any]:
    if isinstance(target, tvm.target.Target):
        derived = ("features", "tag", "keys", "host")
        return {str(key): _as_python(value) for key, value in target.export().items() if key not in derived}
    if isinstance(target, Mapping):
        return {key: _split_if_list(key, value) for key, value in target.items()}
    if not isinstance(target, str):
        raise TargetError(f"a target is a string, a dictionary or a tvm.target.Target, got {type(target).__name__}")
    try:
        if target.lstrip().startswith("{"):
            return _read_options(json.loads(target))
        kind, *flags = shlex.split(target)
    except ValueError as error:
        raise TargetError(f"cannot read target {target!r}: {error}") from None
    options: dict[str, Any] = {"kind": kind}
    while flags:
        flag = flags.pop(0)
        if not flag.startswith("-"):
            raise TargetError(f"cannot read target {target!r}: expected -option=value, got {flag!r}")
        key, has_value, value = flag.lstrip("-").partition("=")
        if not has_value:
            # Either `-key value`, or a bare `-key` that switches something on.
            value = flags.pop(0) if flags and not flags[0].startswith("-") else "1"
        options[key] = _split_if_list(key, int(value) if value.isdigit() else value)
    return options


def _split_if_list(key: str, value: Any) -> Any:
    return value.split(",") if key in _LIST_OPTIONS and isinstance(value, str) else value


def _as_python(value: Any) -> Any:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, tvm.ir.Array):
        return [_as_python(entry) for entry in value]
    return getattr(value, "value", value)


def _describe_this_cpu(architecture: str, requested: list[str]) -> dict[str, Any]:
    """The `mcpu` and `mattr` options for this computer, with the `requested` attributes last.

    A hypervisor may hide features of the CPU's model, and LLVM may not know a new model. So wherever LLVM and
    /proc/cpuinfo disagree about a feature, an attribute makes /proc/cpuinfo win.
    """
    if architecture != codegen.llvm_get_system_triple().split("-")[0]:
        raise TargetError(f"-mcpu=native means this machine's CPU, which is no {architecture}")
    cpu = str(codegen.llvm_get_system_cpu())
    implied = set(map(str, codegen.llvm_get_cpu_features(_tvm_target({"kind": "llvm", "mcpu": cpu}))))
    reported = this_cpu.features()
    corrections = [
        ("+" if flag in reported else "-") + feature
        for feature, flag in _EXTENSIONS.get(architecture, {}).items()
        if reported and (flag in reported) != (feature in implied)
    ]
    attributes = sorted(corrections) + requested
    return {"mcpu": cpu} | ({"mattr": attributes} if attributes else {})


def _check_llvm_options(options: dict[str, Any], triple: str) -> None:
    if any(key.startswith("fast-math") and value for key, value in options.items()):
        raise TargetError("fast-math options would change results, and are refused")
    # LLVM lists one name for a whole family: i386 for i686, and arm for armv7a.
    family = re.sub(r"^i[3-6]86$", "i386", triple.partition("-")[0])
    family = re.sub(r"^(arm|thumb)v\d.*", r"\1", family)
    if family not in ("arm64", "amd64", *map(str, codegen.llvm_get_targets())):
        raise TargetError(f"this TVM's LLVM cannot generate code for -mtriple={triple}")
    cpus = [str(cpu) for cpu in codegen.llvm_get_cpu_archlist(_tvm_target({"kind": "llvm", "mtriple": triple}))]
    cpu = options.get("mcpu")
    if cpu is not None and cpu not in cpus:
        raise TargetError(f"unknown CPU {cpu!r} for {triple}{_suggestion(cpu, cpus)}")
    for attribute in options.get("mattr", []):
        if not attribute.startswith(("+", "-")):
            raise TargetError(f"-mattr={attribute} must begin with + or -")
        alone = _tvm_target({"kind": "llvm", "mtriple": triple, "mattr": ["+" + attribute[1:]]})
        if attribute[1:] not in map(str, codegen.llvm_get_cpu_features(alone)):
            raise TargetError(f"unknown feature {attribute!r} in -mattr for {triple}")


def _tvm_target(options: dict[str, Any]) -> Any:
    try:
        return tvm.target.Target(options)
    except (TypeError, ValueError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[-1].split(". Candidates")[0]
        raise TargetError(f"cannot use target {_as_text(options)!r}: {reason}") from None


def _as_text(options: dict[str, Any]) -> str:
    values = {key: ",".join(value) if isinstance(value, list) else value for key, value in options.items()}
    return " ".join([values.pop("kind"), *(f"-{key}={value}" for key, value in values.items())])


def _suggestion(word: object, known: Any) -> str:
    nearest = difflib.get_close_matches(str(word), known, n=1)
    return f" (did you mean {nearest[0]!r}?)" if nearest else ""
