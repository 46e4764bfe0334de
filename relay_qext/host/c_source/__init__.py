"""Scalar TIR as C11 without undefined behaviour.

TVM's own C generator refuses local buffers, lets signed integers overflow, and rounds float constants on TVM 0.19.
"""

from relay_qext.host.c_source.functions import print_module
from relay_qext.host.c_source.packed import generate_packed

__all__ = ["generate_packed", "print_module"]
