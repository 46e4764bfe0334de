"""The CPUs that have tuned kernels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from relay_qext.kernel import selection
from relay_qext.kernel.isa import arm, x86
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.microcontroller import selection as microcontroller_selection
from relay_qext.kernel.microcontroller.core import RISCV32, THUMB1, THUMB2
from relay_qext.kernel.microcontroller.dsp import DSP
from relay_qext.kernel.microcontroller.helium import HELIUM
from relay_qext.kernel.microcontroller.selection import Microcontroller
from relay_qext.target.parsing import Target

_AVX2 = frozenset({"avx2", "fma"})
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}

# The best comes first.
MACHINES = (
    Machine(x86.AVX512_VBMI, _AVX512 | {"avx512vnni", "avx512vbmi"}),
    Machine(x86.AVX512_VNNI, _AVX512 | {"avx512vnni"}),
    Machine(x86.AVX512, _AVX512),
    Machine(x86.AVX_VNNI, _AVX2 | {"avxvnni"}),
    Machine(x86.AVX2, _AVX2),
    Machine(arm.NEON_I8MM, frozenset({"aarch64", "dotprod", "i8mm"})),
    Machine(arm.NEON_DOTPROD, frozenset({"aarch64", "dotprod"})),
    Machine(arm.NEON, frozenset({"aarch64", "neon"})),
    Microcontroller(HELIUM, frozenset({"mclass", "mve"})),
    Microcontroller(DSP, frozenset({"mclass", "dsp"})),
    Microcontroller(THUMB2, frozenset({"mclass", "thumb2"})),
    Microcontroller(THUMB1, frozenset({"mclass"})),
    Microcontroller(RISCV32, frozenset({"riscv32"})),
)

# What differs for a maker's cores, by a feature that only they have. AMD's add on twice as many pipes as they multiply.
_TUNINGS: dict[str, dict[str, Any]] = {"sse4a": {"simple_per_cycle": 4}}

# The rules that match operators to kernels, for each kind of machine.
SELECTORS: dict[type[Machine], Callable[..., Any]] = {
    Machine: selection.select,
    Microcontroller: microcontroller_selection.select,
}


def machine_for(target: Target) -> Machine | None:
    """The best machine whose features the target has, or None if every operator must take its canonical form."""
    present = target.features | {target.architecture}
    machine = next((machine for machine in MACHINES if machine.features <= present), None)
    for feature, fields in _TUNINGS.items():
        machine = replace(machine, **fields) if machine and feature in present else machine
    return machine
