"""Helium, the vector extension of the Cortex-M55 and M85: eight registers of 16 bytes."""

from relay_qext.kernel.microcontroller.helium.instructions import Helium

HELIUM = Helium("helium", lanes=4, registers=8, copied_bytes=16)
