"""Turns a program's steps into launches of device kernels over one arena and one buffer of constants."""

from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray

from relay_qext.host.tir.device import copy_function, grid_of
from relay_qext.runtime.manifest import Launch
from relay_qext.transform.passes import Module
from relay_qext.transform.program import Call, Program


def link_for_device(program: Program, module: Module) -> tuple[Module, tuple[Launch, ...], NDArray[np.uint8]]:
    """The kernels, a launch for each step, and the constants, which end with the offsets of each launch's tensors."""
    constants = program.constants()
    functions: dict[str, Any] = {}
    launches, offsets = [], list[int]()
    for step in program.steps:
        if isinstance(step, Call):
            name, places = step.function, step.arguments
            functions[name] = module[name]
        else:
            from_constants, places = step.source.block is None, (step.source, step.destination)
            name = f"copy_{step.size}_bytes" + "_of_constants" * from_constants
            functions[name] = copy_function(step.size, from_constants)
        launches.append(Launch(name, *grid_of(functions[name]), constants.size // 4 + len(offsets)))
        offsets += [place.offset for place in places]
    return tvm.IRModule(functions), tuple(launches), np.append(constants, np.array(offsets, "<i4").view(np.uint8))
