"""Passes over the host's modules. Each is an ordinary TVM pass."""

from relay_qext.transform.call_graph import CallGraph, RemoveUnreachable
from relay_qext.transform.canonicalize import Canonicalize
from relay_qext.transform.convert_layout import ConvertLayout
from relay_qext.transform.link import Link
from relay_qext.transform.partition import Partition
from relay_qext.transform.plain_names import PlainNames
from relay_qext.transform.rewrite.alone import apply_rewrites, print_graph
from relay_qext.transform.rewrite.table import REWRITES
from relay_qext.transform.select_kernels import SelectKernels
from relay_qext.transform.stock_qnn import CanonicalizeStockQnn, FromStockQnn

__all__ = [
    "REWRITES",
    "CallGraph",
    "Canonicalize",
    "CanonicalizeStockQnn",
    "ConvertLayout",
    "FromStockQnn",
    "Link",
    "Partition",
    "PlainNames",
    "RemoveUnreachable",
    "SelectKernels",
    "apply_rewrites",
    "print_graph",
]
