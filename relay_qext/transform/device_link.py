"""Turns a program's steps into launches of device kernels over one arena and one buffer of constants."""

from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray

from relay_qext.host.cuda import CudaBuilder
from relay_qext.host.target import Target
from relay_qext.host.tir.device import TableBuilder, copy_function, grid_of
from relay_qext.runtime.manifest import ARENA, CONSTANTS, Launch
from relay_qext.transform.passes import Module
from relay_qext.transform.program import Call, Program


def link_for_device(
    program: Program, module: Module, target: Target
) -> tuple[Module, tuple[Launch, ...], NDArray[np.uint8]]:
    """The kernels, a launch for each step, and the constants. For OpenCL those end with each launch's offsets."""
    constants, takes_addresses = program.constants(), target.kind == "cuda"
    functions: dict[str, Any] = {}
    launches, offsets = [], list[int]()
    for step in program.steps:
        if isinstance(step, Call):
            name, places = step.function, step.arguments
            functions[name] = module[name]
        else:
            from_constants, places = step.source.block is None, (step.source, step.destination)
            name = f"copy_{step.size}_bytes" + "_of_constants" * from_constants
            functions[name] = copy_function(
                CudaBuilder() if takes_addresses else TableBuilder(), step.size, from_constants
            )
        if takes_addresses:
            arguments = tuple((ARENA if place.block else CONSTANTS, place.offset) for place in places)
            launches.append(Launch(name, *grid_of(functions[name]), arguments=arguments))
        else:
            launches.append(Launch(name, *grid_of(functions[name]), constants.size // 4 + len(offsets)))
            offsets += [place.offset for place in places]
    return tvm.IRModule(functions), tuple(launches), np.append(constants, np.array(offsets, "<i4").view(np.uint8))
