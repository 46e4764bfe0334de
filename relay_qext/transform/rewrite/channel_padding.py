"""Lets a float convolution add a residual whose channels are padded with zeros, without a padded copy of it."""

from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, Pad, producer
from relay_qext.kernel.finishing import FusibleKernel, Residual
from relay_qext.kernel.floating.padded_residual import PaddedResidual


def fuse_channel_padding(source: Graph, backend: Backend) -> Graph:
    def rule(node: Node, operands: list[Array]) -> Array:
        kernel = node.operation
        if not isinstance(kernel, FusibleKernel) or not kernel.sums_floats:
            return None
        channels = kernel.shape[3]
        starts = tuple(sorted(set(kernel.channels.ravel()[:: kernel.epilogue.instructions.lanes].tolist())))
        steps, operands = list(kernel.steps), list(operands)
        reading = [number for number, step in enumerate(steps) if step.has_operand]
        for position, number in enumerate(reading, len(operands) - len(reading) - kernel.overwrites_last_operand):
            step = steps[number]
            if type(step) is Residual and _appends_zeros(operands[position], channels):
                residual = operands[position] = operands[position].node.operands[0]
                steps[number] = PaddedResidual(step.formula, True, residual.shape[-1], channels, starts)
        return kernel.with_steps(steps)(*operands)

    return source.rewrite(rule)


def _appends_zeros(value: Array, channels: int) -> bool:
    pad = producer(value)
    if not isinstance(pad, Pad) or pad.fill != 0 or value.shape[-1] != channels:
        return False
    return not any(map(any, pad.widths[:-1])) and not pad.widths[-1][0] and pad.widths[-1][1] < channels
