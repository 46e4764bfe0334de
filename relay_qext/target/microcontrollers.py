"""Completes the short ways in which users name a Cortex-M core."""

import re
from typing import Any

from relay_qext.errors import TargetError

_CORES_BY_ARCHITECTURE = {
    "thumbv6m": "cortex-m0 cortex-m0plus cortex-m1 sc000",
    "thumbv7m": "cortex-m3 sc300",
    "thumbv7em": "cortex-m4 cortex-m7",
    "thumbv8m.base": "cortex-m23",
    "thumbv8m.main": "cortex-m33 cortex-m35p star-mc1",
    "thumbv8.1m.main": "cortex-m52 cortex-m55 cortex-m85 star-mc3",
}
_ARCHITECTURES = {core: name for name, cores in _CORES_BY_ARCHITECTURE.items() for core in cores.split()}
_HELIUM_ARCHITECTURE = "thumbv8.1m.main"
_ENVIRONMENTS = {"soft": "eabi", "softfp": "eabi", "hard": "eabihf"}


def complete_cortex_m(options: dict[str, Any]) -> None:
    """If `-mcpu` is a Cortex-M, give `options` the triple that LLVM needs for it, which also holds the float ABI.

    `-mfloat-abi` means what it does to GCC. So `soft` keeps the code off the FPU, where to TVM it would mean `softfp`.
    """
    architecture = _ARCHITECTURES.get(str(options.get("mcpu")))
    triple = str(options.get("mtriple", "arm-none-eabi"))
    if architecture is None or "linux" in triple or not re.match(r"(arm|thumb)(v[\w.]+)?(-|$)", triple):
        return
    float_abi = options.pop("mfloat-abi", "hard" if triple.endswith("hf") else "softfp")
    if float_abi not in _ENVIRONMENTS:
        raise TargetError(f"unknown -mfloat-abi={float_abi}; use one of {', '.join(_ENVIRONMENTS)}")
    options["mtriple"] = f"{architecture}-unknown-none-{_ENVIRONMENTS[float_abi]}"
    # Helium needs the FPU's registers, and LLVM cannot compile float code for it without the FPU's arithmetic.
    if float_abi == "soft" and architecture != _HELIUM_ARCHITECTURE:
        options["mattr"] = [*options.get("mattr", []), "-fpregs"]
