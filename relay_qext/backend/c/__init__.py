"""Scalar TIR as C11 without undefined behaviour.

TVM's own C generator refuses local buffers, lets signed integers overflow, and rounds float constants on TVM 0.19.
"""

from relay_qext.backend.c.backend import CBackend

__all__ = ["CBackend"]
