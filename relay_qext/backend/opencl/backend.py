"""The back end of the `opencl` target. Every operator takes its canonical form."""

from dataclasses import replace
from typing import Any

import numpy as np
import tvm

from relay_qext.backend.base import Backend, Dump, Linked
from relay_qext.backend.device import functions_of_steps, grid_of
from relay_qext.backend.opencl.builder import TableBuilder, opencl_function
from relay_qext.backend.opencl.source import divides_floats, extensions_of, generate_source, uses_float32
from relay_qext.backend.program import Program
from relay_qext.codegen import Kernel
from relay_qext.graph import Node
from relay_qext.runtime.executor import Executor, OpenclExecutor
from relay_qext.runtime.manifest import EXACT_DIVISION, SUBNORMALS, Launch

_OFFSET = np.dtype("<i4")


class OpenclBackend(Backend):
    def emit(self, kernel: Kernel, node: Node, threads: bool) -> Any:
        return opencl_function(kernel, node)

    def link(self, program: Program, module: Any) -> Linked:
        """The offsets of every launch's tensors are appended to the constants."""
        functions, launches = {}, []
        offsets: list[int] = []
        for step, name, function in functions_of_steps(program, module, TableBuilder):
            functions[name] = function
            table = program.constants.size // _OFFSET.itemsize + len(offsets)
            launches.append(Launch(name, *grid_of(function), table=table))
            offsets += [argument.offset for argument in step.arguments]
        constants = np.append(program.constants, np.array(offsets, _OFFSET).view(np.uint8))
        return Linked(tvm.IRModule(functions), self.describe(program, launches), constants)

    def generate(self, linked: Linked, dump: Dump) -> Executor:
        source = generate_source(linked.module, self.target.tvm_target)
        dump(("cl",), lambda _: source)
        features = sorted(extensions_of(source))
        if divides_floats(source):
            features.append(EXACT_DIVISION)
        if uses_float32(source):
            features.append(SUBNORMALS)
        return OpenclExecutor(replace(linked.manifest, device_features=tuple(features)), linked.constants, source)
