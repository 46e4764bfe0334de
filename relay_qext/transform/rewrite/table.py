"""The ordered table of rewrites, and the way of a graph through it.

No rewrite changes an integer result, so each may be switched off: `qext.<name>` among a PassContext's disabled passes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from relay_qext.backend import Backend, Capability
from relay_qext.codegen.lowering import expand, lower_to_kernels
from relay_qext.graph import Graph
from relay_qext.transform.passes import is_enabled
from relay_qext.transform.rewrite.bottlenecks import join_bottlenecks
from relay_qext.transform.rewrite.float_order import order_sums_before_quantization
from relay_qext.transform.rewrite.fusion import fuse
from relay_qext.transform.rewrite.signedness import choose_signedness
from relay_qext.transform.rewrite.strips import run_in_strips
from relay_qext.transform.rewrite.tabulation import tabulate
from relay_qext.transform.rewrite.transposes import transpose_in_tiles


class Stage(Enum):
    """What a rewrite finds in the graph."""

    MODEL = auto()  # the whole model as it was read; the later stages also see each body of a loop or a branch
    OPERATORS = auto()  # `qext.*` operators and primitives
    PRIMITIVES = auto()  # tuned kernels, and primitives in place of the other operators
    KERNELS = auto()  # kernels alone: the primitives have become loop nests


@dataclass(frozen=True)
class Rewrite:
    name: str
    stage: Stage
    needs: Capability  # a back end takes the rewrite if it has all of these
    apply: Callable[[Graph, Backend], Graph]


_NOTHING, _KERNELS, _VECTORS = Capability(0), Capability.TUNED_KERNELS, Capability.VECTOR_UNIT

# fmt: off
REWRITES = {rewrite.name: rewrite for rewrite in (
    Rewrite("OrderFloatSums", Stage.MODEL, _NOTHING, order_sums_before_quantization),
    Rewrite("TabulateOperators", Stage.OPERATORS, _KERNELS, tabulate),
    Rewrite("ChooseSignedness", Stage.OPERATORS, _KERNELS | _VECTORS, choose_signedness),
    Rewrite("TunedKernels", Stage.OPERATORS, _KERNELS, lambda graph, backend: expand(graph, backend.select_kernel)),
    Rewrite("TabulatePrimitives", Stage.PRIMITIVES, _KERNELS, tabulate),
    Rewrite("FuseEpilogues", Stage.PRIMITIVES, _KERNELS, fuse),
    Rewrite("JoinBottlenecks", Stage.PRIMITIVES, _KERNELS | _VECTORS, join_bottlenecks),
    Rewrite("TileTransposes", Stage.PRIMITIVES, _KERNELS | _VECTORS, transpose_in_tiles),
    Rewrite("RunInStrips", Stage.KERNELS, _VECTORS, run_in_strips),
)}
# fmt: on


def rewrite_into_kernels(graph: Graph, backend: Backend) -> Graph:
    """The same computation as kernels, aliases and foreign operators, by the rewrites that are switched on."""
    # Without tuned kernels, the rewrites that prepare for them or build on them are off too.
    withheld = _NOTHING if is_enabled("TunedKernels", opt_level=1) else _KERNELS

    def run(stage: Stage, graph: Graph, capabilities: Capability) -> Graph:
        for rewrite in REWRITES.values():
            if rewrite.stage is stage and rewrite.needs in capabilities & ~withheld and is_enabled(rewrite.name):
                graph = rewrite.apply(graph, backend)
        return graph

    def lower(graph: Graph, capabilities: Capability) -> Graph:
        graph = run(Stage.PRIMITIVES, expand(run(Stage.OPERATORS, graph, capabilities)), capabilities)
        graph = lower_to_kernels(graph, _VECTORS in capabilities, lambda body: lower(body, backend.body_capabilities))
        return run(Stage.KERNELS, graph, capabilities)

    return lower(run(Stage.MODEL, graph, backend.capabilities), backend.capabilities)
