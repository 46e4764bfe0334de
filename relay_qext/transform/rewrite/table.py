"""The ordered table of rewrites, and the way of a graph through it.

No rewrite changes an integer result, so each may be switched off: `qext.<name>` among a PassContext's disabled passes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from relay_qext.backend import Backend, Capability
from relay_qext.codegen.loop_nest import NestStyle
from relay_qext.codegen.lowering import expand, lower_to_kernels
from relay_qext.graph import Graph
from relay_qext.transform.passes import is_enabled
from relay_qext.transform.rewrite.activations import map_channels
from relay_qext.transform.rewrite.attention import fuse_attention
from relay_qext.transform.rewrite.batches import split_batches
from relay_qext.transform.rewrite.bottlenecks import join_bottlenecks
from relay_qext.transform.rewrite.channel_padding import fuse_channel_padding
from relay_qext.transform.rewrite.concatenation import concatenate_in_place
from relay_qext.transform.rewrite.core_nests import tune_nests
from relay_qext.transform.rewrite.dead_channels import drop_dead_channels
from relay_qext.transform.rewrite.float_order import order_sums_before_quantization
from relay_qext.transform.rewrite.floats import replace_floats
from relay_qext.transform.rewrite.fusion import fuse
from relay_qext.transform.rewrite.gates import defer_gate_rescaling
from relay_qext.transform.rewrite.gathered_rows import gather_rows_first
from relay_qext.transform.rewrite.in_place import update_in_place
from relay_qext.transform.rewrite.large_tables import compute_large_tables
from relay_qext.transform.rewrite.narrow_tiles import narrow_tiles
from relay_qext.transform.rewrite.narrowing import narrow_integers
from relay_qext.transform.rewrite.needed_rows import keep_needed_rows
from relay_qext.transform.rewrite.phases import split_phases
from relay_qext.transform.rewrite.rows import fuse_rows
from relay_qext.transform.rewrite.shared_rows import share_quantization
from relay_qext.transform.rewrite.signedness import choose_signedness
from relay_qext.transform.rewrite.stepwise import multiply_stepwise
from relay_qext.transform.rewrite.strips import run_cells_in_strips, run_in_strips
from relay_qext.transform.rewrite.tabulation import tabulate
from relay_qext.transform.rewrite.transposes import transpose_in_tiles


class Stage(IntEnum):
    """What a rewrite finds in the graph."""

    MODEL = auto()  # the whole model as it was read; the next three stages also see each body of a loop or a branch
    OPERATORS = auto()  # `qext.*` operators and primitives
    PRIMITIVES = auto()  # tuned kernels, and primitives in place of the other operators
    KERNELS = auto()  # kernels alone: the primitives have become loop nests
    PROGRAM = auto()  # the whole model again, as kernels


@dataclass(frozen=True)
class Rewrite:
    name: str
    stage: Stage
    needs: Capability  # a back end takes the rewrite if it has all of these
    apply: Callable[[Graph, Backend], Graph]


_NOTHING, _KERNELS, _VECTORS = Capability(0), Capability.TUNED_KERNELS, Capability.VECTOR_UNIT
_SMALL = Capability.SMALL_CORE

# fmt: off
REWRITES = {rewrite.name: rewrite for rewrite in (
    Rewrite("OrderFloatSums", Stage.MODEL, _NOTHING, order_sums_before_quantization),
    Rewrite("KeepNeededRows", Stage.OPERATORS, _KERNELS, keep_needed_rows),
    Rewrite("DropDeadChannels", Stage.OPERATORS, _KERNELS, drop_dead_channels),
    Rewrite("MultiplyStepwise", Stage.OPERATORS, _NOTHING, multiply_stepwise),
    Rewrite("DeferGateRescaling", Stage.OPERATORS, _SMALL, defer_gate_rescaling),
    Rewrite("SplitPhases", Stage.OPERATORS, Capability.CPU, split_phases),
    Rewrite("FuseAttention", Stage.OPERATORS, _KERNELS | _VECTORS, fuse_attention),
    Rewrite("SplitBatches", Stage.OPERATORS, _SMALL, split_batches),
    Rewrite("ShareQuantization", Stage.OPERATORS, _NOTHING, share_quantization),
    Rewrite("TabulateOperators", Stage.OPERATORS, _KERNELS, tabulate),
    Rewrite("GatherRowsFirst", Stage.OPERATORS, _KERNELS, gather_rows_first),
    Rewrite("ChooseSignedness", Stage.OPERATORS, _KERNELS | _VECTORS, choose_signedness),
    Rewrite("TunedKernels", Stage.OPERATORS, _KERNELS, lambda graph, backend: expand(graph, backend.select_kernel)),
    Rewrite("TabulatePrimitives", Stage.PRIMITIVES, _KERNELS, tabulate),
    Rewrite("FuseEpilogues", Stage.PRIMITIVES, _KERNELS, fuse),
    Rewrite("JoinBottlenecks", Stage.PRIMITIVES, _KERNELS | _VECTORS, join_bottlenecks),
    Rewrite("FuseChannelPadding", Stage.PRIMITIVES, _KERNELS | _VECTORS, fuse_channel_padding),
    Rewrite("ConcatenateInPlace", Stage.PRIMITIVES, _KERNELS | _VECTORS, concatenate_in_place),
    Rewrite("FuseRows", Stage.PRIMITIVES, _KERNELS | _VECTORS, fuse_rows),
    Rewrite("MapChannels", Stage.PRIMITIVES, _KERNELS | _VECTORS, map_channels),
    Rewrite("TileTransposes", Stage.PRIMITIVES, _KERNELS | _VECTORS, transpose_in_tiles),
    Rewrite("ComputeLargeTables", Stage.PRIMITIVES, _SMALL, compute_large_tables),
    Rewrite("ReplaceFloats", Stage.PRIMITIVES, _SMALL, replace_floats),
    Rewrite("NarrowIntegers", Stage.PRIMITIVES, _SMALL, narrow_integers),
    Rewrite("TuneNests", Stage.KERNELS, _KERNELS | _SMALL, tune_nests),
    Rewrite("NarrowTiles", Stage.KERNELS, _KERNELS | _SMALL, narrow_tiles),
    Rewrite("RunCellsInStrips", Stage.KERNELS, _KERNELS | _SMALL, run_cells_in_strips),
    Rewrite("SaveMemoryInStrips", Stage.KERNELS, _SMALL, run_in_strips),
    Rewrite("RunInStrips", Stage.KERNELS, _VECTORS, run_in_strips),
    Rewrite("UpdateInPlace", Stage.PROGRAM, _KERNELS | Capability.CPU, update_in_place),
)}
# fmt: on


def rewrite_into_kernels(graph: Graph, backend: Backend) -> Graph:
    """The same computation as kernels, aliases and foreign operators, by the rewrites that are switched on."""
    chosen = [rewrite for rewrite in REWRITES.values() if is_enabled(rewrite.name)]
    if not is_enabled("TunedKernels", opt_level=1):  # the rewrites that prepare for it or build on it go too
        chosen = [rewrite for rewrite in chosen if _KERNELS not in rewrite.needs]
    return run_rewrites(graph, backend, chosen)


def run_rewrites(graph: Graph, backend: Backend, chosen: Sequence[Rewrite], until: Stage = Stage.PROGRAM) -> Graph:
    """Take a graph through the stages, with those of the chosen rewrites that the back end takes."""

    def run(stage: Stage, graph: Graph, capabilities: Capability) -> Graph:
        for rewrite in chosen:
            if rewrite.stage is stage and rewrite.needs in capabilities:
                graph = rewrite.apply(graph, backend)
        return graph

    def lower_body(body: Graph) -> Graph:
        return lower(body, backend.body_capabilities)

    def lower(graph: Graph, capabilities: Capability) -> Graph:
        if until >= Stage.OPERATORS:
            graph = run(Stage.OPERATORS, graph, capabilities)
        if until >= Stage.PRIMITIVES:
            graph = run(Stage.PRIMITIVES, expand(graph), capabilities)
        if until >= Stage.KERNELS:
            graph = run(Stage.KERNELS, lower_to_kernels(graph, _nest_style(capabilities), lower_body), capabilities)
        return graph

    lowered = lower(run(Stage.MODEL, graph, backend.capabilities), backend.capabilities)
    return run(Stage.PROGRAM, lowered, backend.capabilities)


def _nest_style(capabilities: Capability) -> NestStyle:
    if Capability.SMALL_CORE in capabilities:
        return NestStyle.FRUGAL
    return NestStyle.VECTORIZED if _VECTORS in capabilities else NestStyle.PLAIN
