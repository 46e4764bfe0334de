"""Passes over the host's modules. Each is an ordinary TVM pass."""

from relay_qext.transform.canonicalize import Canonicalize
from relay_qext.transform.convert_layout import ConvertLayout
from relay_qext.transform.link import Link
from relay_qext.transform.select_kernels import SelectKernels

__all__ = ["Canonicalize", "ConvertLayout", "Link", "SelectKernels"]
