"""The split form of a target on the command line: `--target llvm --target-llvm-mcpu haswell`. It needs no TVM."""

import json
import re
from collections.abc import Mapping
from typing import Any

# Each option, and the type of its value in a JSON target.
LLVM_OPTIONS = {
    "mcpu": str,
    "mtriple": str,
    "mattr": list,
    "mabi": str,
    "mfloat-abi": str,
    "device": str,
    "model": str,
    "keys": list,
    "num-cores": int,
    "opt-level": int,
}


def join_target(target: str | None, options: Mapping[str, Any]) -> str | dict[str, Any]:
    """Add `options` to a target, which is a string or JSON. Raises ValueError where they do not go together.

    With neither a target nor options, the result is this computer's CPU.
    """
    if not options:
        return target or "llvm -mcpu=native"
    target = target or "llvm"
    fields = _json_object(target)
    kind = fields.get("kind") if fields else target.strip().partition(" ")[0]
    for option in options:
        if kind != "llvm":
            raise ValueError(f"--target-llvm-{option} needs an llvm target, got {target!r}")
        if option in fields or re.search(rf"\s--?{option}\b", target):
            raise ValueError(f"--target-llvm-{option} repeats an option of --target {target!r}")
    if not fields:
        return " ".join([target, *(f"-{option}={value}" for option, value in options.items())])
    for option, value in options.items():
        fields[option] = value.split(",") if LLVM_OPTIONS[option] is list else value
    return fields


def _json_object(text: str) -> dict[str, Any]:
    """Empty if the text is anything but a JSON object."""
    try:
        fields = json.loads(text)
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}
