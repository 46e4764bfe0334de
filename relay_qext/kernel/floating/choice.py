"""Chooses the kernel for a float convolution."""

import math
from dataclasses import replace

from relay_qext.graph import Array
from relay_qext.kernel.convolution import winograd_plans
from relay_qext.kernel.convolution.choice import convolve, tiled
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.convolution.tiled import TiledConvolution
from relay_qext.kernel.floating.folded import FoldedConvolution, folded_filters
from relay_qext.kernel.floating.winograd import FloatWinograd
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.window import Window

_KIND = "float convolution"
_FLOAT_LATENCY = 4  # cycles of a multiply-add. Winograd's short sums need no more tile than hides that
_BROADCASTING_LANES = 16  # AVX-512's multiply-add can broadcast a float from memory by itself


def convolve_floats(machine: Machine, data: Array, window: Window, weights: Array, in_order: bool) -> Array:
    """NHWC data by constant OHWI weights. None if no kernel takes the layer."""
    channels, depth = len(weights), data.shape[3]
    if window.is_pointwise and weights.shape[3] == 1 and channels == depth:
        return data * weights.ravel()  # which the kernel before can apply to its outputs
    filters = Filters.plain(machine.narrowed_to(channels), weights, channels, in_order)
    if not in_order and weights.shape[3] == depth:
        direct, wide = tiled(_KIND, window, filters), Filters.plain(machine, weights, channels, in_order)
        folded = [
            tiled(_KIND, window, folded_filters(wide, shares), kernel=FoldedConvolution)
            for shares in _shares(machine, channels)
            if shares <= direct.run_length
        ]
        cycles, best = min(
            ((_cycles(machine, kernel), kernel) for kernel in (direct, *folded)), key=lambda pair: pair[0]
        )
        plans = winograd_plans.plans(
            replace(filters.machine, dot_latency=_FLOAT_LATENCY), window, channels, filters.dot
        )
        for plan in sorted(plans, key=lambda plan: plan.cycles):
            if plan.cycles * data.shape[0] < cycles and (kernel := FloatWinograd(window, filters, plan)).fits:
                return kernel.apply(data)
        if best is not direct and best.strip.nbytes <= machine.stack_bytes:
            return best.apply(data.reshape(best.window.data_shape)).reshape(data.shape[0], *window.positions, channels)
    return convolve(_KIND, data, window, weights, lambda *_: filters)


def _shares(machine: Machine, channels: int) -> list[int]:
    """The numbers of lanes for each channel that leave fewer idle than the one before, or first fill two vectors."""
    widths = {1 << power: machine.lanes >> power for power in range(1, machine.lanes.bit_length())}
    return [
        shares
        for shares, width in widths.items()
        if -channels % width < -channels % (2 * width)
        or (channels == 2 * width and machine.lanes < _BROADCASTING_LANES)
    ]


def _cycles(machine: Machine, kernel: TiledConvolution) -> float:
    """A broadcast of its own takes a whole cycle, so a tile of one vector leaves half of the multipliers idle."""
    broadcasts: float = math.prod(kernel.shape[:3]) * len(kernel.channels) * kernel.sum_steps
    return max(kernel.cycles, broadcasts) if machine.lanes < _BROADCASTING_LANES else kernel.cycles
