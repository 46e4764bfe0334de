"""Gives TVM's own builds the tuned kernels: each region of our operators becomes one call of native code."""

from functools import partial
from typing import Any

from relay_qext.backend import BACKENDS, Backend, backend_for
from relay_qext.errors import TargetError
from relay_qext.graph import TensorType
from relay_qext.host import forms
from relay_qext.host.dialect import expressions, functions, regions
from relay_qext.host.interruption import interruptible
from relay_qext.host.writer import CONTROL_ATTRIBUTE, call_registered, write_module
from relay_qext.target.parsing import parse_target
from relay_qext.transform.call_graph import CallGraph
from relay_qext.transform.link import plan_program
from relay_qext.transform.partition.claims import Dataflow, is_worth_reading
from relay_qext.transform.partition.compiled import CompiledRegion
from relay_qext.transform.partition.composites import with_composites_inlined
from relay_qext.transform.partition.grouping import Region, group_into_regions
from relay_qext.transform.passes import Module, Pass, is_enabled, module_pass
from relay_qext.transform.select_kernels import SelectKernels
from relay_qext.transform.stock_qnn import FromStockQnn

__all__ = ["Partition", "partition_for_build"]


def Partition(target: Any = None) -> Pass:
    """Compile the largest regions of our operators as `qext.compile` would, and leave all else to TVM's own build.

    That build must be for the same target, by default this CPU. Bind the weights first, since kernels need them as
    constants. For a target without tuned CPU kernels, or with those switched off, the pass changes nothing.
    """
    backend = backend_for(target) if _has_a_back_end(target) else None
    return module_pass("Partition", lambda module: _partition(module, backend))


def partition_for_build(module: Module, target: Any) -> Module:
    """The pass as TVM's builds run it after `install`. A target that we cannot use is left for TVM to judge."""
    if target is None or not is_enabled("Partition"):
        return module
    try:
        backend = backend_for(target)
    except TargetError:
        return module
    return _partition(module, backend)


def _has_a_back_end(target: Any) -> bool:
    return isinstance(target, Backend) or parse_target(target).kind in BACKENDS


@interruptible()
def _partition(original: Module, backend: Backend | None) -> Module:
    if backend is None or not backend.links_regions or not is_enabled("TunedKernels", opt_level=1):
        return original
    module = with_composites_inlined(FromStockQnn()(original) if is_enabled("FromStockQnn") else original)
    calls = CallGraph(module)
    inner = _parts_of_control_flow(module, calls)
    pending = [name for group in calls.strongly_connected_components() for name in group]  # the callers are last
    while pending:
        name = pending.pop()
        if name in inner and set(CallGraph(module).callers(name)) <= {name}:  # a region has absorbed its last call
            module = functions.without(module, [module.get_global_var(name)])
        elif is_worth_reading(module[name]):
            module = _partition_function(module, name, backend)
    return module


def _parts_of_control_flow(module: Module, calls: CallGraph) -> set[str]:
    """The functions that the converter has written for its loops and branches."""
    marked = [name for name, function in module.functions.items() if CONTROL_ATTRIBUTE in (function.attrs or {})]
    return calls.reachable(marked)


def _partition_function(module: Module, name: str, backend: Backend) -> Module:
    prepared = regions.prepared(expressions.with_types(module), name)
    order = group_into_regions(Dataflow(prepared, name))
    if not any(isinstance(step, Region) for step in order):
        return module

    def compiled(region: Region) -> forms.RegionCall:
        kernels = SelectKernels(backend, interruptible=False)(write_module(region.graph))
        symbol, library = backend.link_region(plan_program(kernels), kernels)
        types = tuple(map(TensorType.of, region.graph.outputs))
        body = partial(call_registered, CompiledRegion(tuple((type.shape, type.dtype) for type in types)))
        return forms.RegionCall(symbol, library, body, region.members, region.arguments, types, region.outputs)

    return regions.replace(prepared, name, [compiled(step) if isinstance(step, Region) else step for step in order])
