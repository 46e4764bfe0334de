"""Rewrites on their own, from text to text: for finding out what one does, and for testing it."""

from collections.abc import Sequence
from typing import Any

from relay_qext.backend import backend_for
from relay_qext.errors import InputError
from relay_qext.graph import printer
from relay_qext.graph.parser import parse_graph
from relay_qext.host.reader import read_module
from relay_qext.quant.parameters import Quantization
from relay_qext.transform.passes import Module
from relay_qext.transform.rewrite.table import REWRITES, Stage, run_rewrites


def print_graph(module: Module, most_values: int | None = None) -> str:
    """The graph of a module's `main`, as text. A constant of more than `most_values` elements is left out."""
    return printer.print_graph(read_module(module), most_values)


def apply_rewrites(text: str, names: str | Sequence[str], target: Any = None, most_values: int | None = None) -> str:
    """A printed graph after the named rewrites alone, in the table's order.

    Text cannot hold a kernel's code, so name `TunedKernels` beside a rewrite that works on tuned kernels.
    """
    wanted = {name.removeprefix("qext.") for name in ([names] if isinstance(names, str) else names)}
    if unknown := sorted(wanted - REWRITES.keys()):
        raise InputError(f"there is no rewrite {unknown[0]!r}; the rewrites are {', '.join(REWRITES)}")
    chosen = [rewrite for rewrite in REWRITES.values() if rewrite.name in wanted]
    last_stage = max((rewrite.stage for rewrite in chosen), default=Stage.MODEL)
    graph = run_rewrites(parse_graph(text, [Quantization]), backend_for(target), chosen, last_stage)
    return printer.print_graph(graph, most_values)
