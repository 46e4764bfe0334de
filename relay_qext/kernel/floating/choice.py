"""Chooses the kernel for a float convolution."""

from relay_qext.graph import Array
from relay_qext.kernel.convolution import winograd
from relay_qext.kernel.convolution.choice import convolve, tiled
from relay_qext.kernel.convolution.filters import Filters
from relay_qext.kernel.floating.folded import FoldedConvolution, folded_filters
from relay_qext.kernel.floating.winograd import FloatWinograd
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.window import Window

_KIND = "float convolution"


def convolve_floats(machine: Machine, data: Array, window: Window, weights: Array, in_order: bool) -> Array:
    """NHWC data by constant OHWI weights. None if no kernel takes the layer."""
    channels, depth = len(weights), data.shape[3]
    if window.is_pointwise and weights.shape[3] == 1 and channels == depth:
        return data * weights.ravel()  # which the kernel before can apply to its outputs
    filters = Filters.plain(machine.narrowed_to(channels), weights, channels, in_order)
    if not in_order and weights.shape[3] == depth:
        direct = tiled(_KIND, window, filters)
        wide = Filters.plain(machine, weights, channels, in_order)
        folded = [
            tiled(_KIND, window, folded_filters(wide, shares), kernel=FoldedConvolution)
            for shares in _shares(machine, channels, direct.run_length)
        ]
        best = min([direct, *folded], key=lambda kernel: kernel.cycles)
        for plan in sorted(
            winograd.plans(filters.machine, window, channels, filters.dot), key=lambda plan: plan.cycles
        ):
            if plan.cycles * data.shape[0] < best.cycles and (kernel := FloatWinograd(window, filters, plan)).fits:
                return kernel.apply(data)
        if best is not direct and best.strip.nbytes <= machine.stack_bytes:
            return best.apply(data.reshape(best.window.data_shape)).reshape(data.shape[0], *window.positions, channels)
    return convolve(_KIND, data, window, weights, lambda *_: filters)


def _shares(machine: Machine, channels: int, run_length: int) -> list[int]:
    """The numbers of lanes for each channel that would leave fewer lanes idle than the number before."""
    counts = [1 << power for power in range(1, machine.lanes.bit_length())]
    lanes = machine.lanes
    return [n for n in counts if n <= run_length and -channels % (lanes // n) < -channels % (2 * lanes // n)]
