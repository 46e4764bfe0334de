"""Joins a module's kernels into one native function over one arena."""

import json
from dataclasses import asdict
from typing import Any

from relay_qext.backend import backend_for
from relay_qext.backend.base import Linked
from relay_qext.backend.program import Program
from relay_qext.host.dialect import expressions
from relay_qext.host.reader import read_module
from relay_qext.runtime.archive import decode_manifest
from relay_qext.transform.passes import Module, Pass, module_pass
from relay_qext.transform.plan.planner import Planner

_MANIFEST, _CONSTANTS = "qext.manifest", "qext.constants"


def Link(target: Any = None) -> Pass:
    """Plan the memory of a module that has been through `SelectKernels`, and replace `main` by TIR.

    The result holds TIR functions alone. Its attributes carry the packed constants and the manifest. For a device
    there is no entry function, and the manifest lists the launches.
    """
    backend = backend_for(target)

    def link(module: Module) -> Module:
        linked = backend.link(plan_program(module), module)
        described = linked.module.with_attr(_MANIFEST, json.dumps(asdict(linked.manifest)))
        return described.with_attr(_CONSTANTS, expressions.tensor(linked.constants))

    return module_pass("Link", link)


def plan_program(module: Module) -> Program:
    """For a module that has been through `SelectKernels`."""
    return Planner().plan(read_module(module))


def read_linked(module: Module) -> Linked:
    """A module that has been through `Link`, with what that has left in its attributes."""
    return Linked(module, decode_manifest(json.loads(str(module.attrs[_MANIFEST]))), module.attrs[_CONSTANTS].numpy())
