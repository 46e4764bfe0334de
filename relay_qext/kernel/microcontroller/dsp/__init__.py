"""The DSP extension of the Cortex-M4, M7 and M33: two 16-bit products an instruction, in ordinary registers."""

from dataclasses import dataclass

from relay_qext.kernel.microcontroller.core import Core
from relay_qext.kernel.microcontroller.dsp.instructions import Halves
from relay_qext.kernel.microcontroller.dsp.products import PairedProducts
from relay_qext.kernel.microcontroller.dsp.taps import PairedTaps
from relay_qext.kernel.microcontroller.products import Factors, Products
from relay_qext.kernel.microcontroller.taps import Taps


@dataclass(frozen=True)
class Dsp(Core):
    def products(self, factors: Factors) -> Products:
        return PairedProducts(factors, Halves(self.is_native))

    def taps(self, weight_offset: int) -> Taps:
        return PairedTaps(self.lanes, self.registers, weight_offset, Halves(self.is_native))


DSP = Dsp("dsp", lanes=1, registers=14, copied_bytes=4)
