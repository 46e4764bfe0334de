"""Float max pooling, as a depthwise kernel that takes a maximum in place of each product."""

from dataclasses import replace

import numpy as np

from relay_qext.codegen import Builder, Setting, Value, accumulate
from relay_qext.graph import identity
from relay_qext.kernel.convolution.depthwise import SlidingDepthwise
from relay_qext.kernel.convolution.depthwise_blocks import blocks
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.window import Window

LOWEST = identity("maximum", "float32")


class _Maxima(Filters):
    def accumulate(self, builder: Builder, total: Value, data: Value, weights: Value) -> Value:
        return accumulate("maximum", total, data)


class FloatMaxPool(SlidingDepthwise):
    kind = "max pool"

    def __init__(self, machine: Machine, window: Window) -> None:
        channels = window.data_shape[3]
        unused = np.zeros((channels, *window.size, 1), np.float32)
        # As sums in order, its results take no bias at the start, and later steps keep every rounding.
        filters = _Maxima.plain(machine.narrowed_to(channels), unused, channels, in_order=True)
        epilogue = replace(filters.epilogue, starts=np.full(channels, LOWEST, np.float32))
        block = min(blocks(filters.instructions, filters.dot, window), key=lambda block: block.cost)
        super().__init__(replace(filters, epilogue=epilogue, padding=Setting(LOWEST, "float32")), block)
        self.multiply_adds = 0
