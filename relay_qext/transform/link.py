"""Joins a module's kernels into one native function over one arena."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import tvm

from relay_qext.backend import Backend, backend_for
from relay_qext.backend.base import Linked
from relay_qext.backend.program import MOST_BYTES, Program
from relay_qext.graph import Graph
from relay_qext.host.dialect import expressions
from relay_qext.host.reader import read_module
from relay_qext.runtime.archive import decode_manifest
from relay_qext.transform.passes import Module, Pass, module_pass
from relay_qext.transform.plan.programs import plan_programs

_MANIFEST, _CONSTANTS = "qext.manifest", "qext.constants"


def Link(target: Any = None) -> Pass:
    """Plan the memory of a module that has been through `SelectKernels`, and replace `main` by TIR.

    The result holds TIR functions alone. Its attributes carry the packed constants and the manifest. For a device
    there is no entry function, and the manifest lists the launches.
    """
    backend = backend_for(target)

    def link(module: Module) -> Module:
        linked = backend.link(plan_program(module, backend.most_constant_bytes), module)
        described = linked.module.with_attr(_MANIFEST, json.dumps(asdict(linked.manifest)))
        return described.with_attr(_CONSTANTS, expressions.borrowed_tensor(linked.constants))

    return module_pass("Link", link)


def plan_program(module: Module, most_constant_bytes: int = MOST_BYTES) -> Program:
    """For a module that has been through `SelectKernels`."""
    return plan_programs([read_module(module)], most_constant_bytes)[0]


def read_linked(module: Module) -> Linked:
    """A module that has been through `Link`, with what that has left in its attributes."""
    manifest = decode_manifest(json.loads(str(module.attrs[_MANIFEST])))
    return Linked(module, manifest, expressions.array_of(module.attrs[_CONSTANTS]))


def link_signatures(modules: Iterable[Module], backend: Backend) -> list[Linked]:
    """As `Link`, for modules that share one buffer of constants, and their states by name.

    Of each module only the TIR and the new constants are kept while the next is made.
    """
    kernels = []

    def read(module: Module) -> Graph:
        kernels.append(
            tvm.IRModule({name: each for name, each in module.functions.items() if name.name_hint != "main"})
        )
        return read_module(module)

    programs = plan_programs(map(read, modules), backend.most_constant_bytes)
    return list(map(backend.link, programs, kernels))
