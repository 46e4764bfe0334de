"""Moves the rescaling of a recurrent cell's gates out of their dense layer, and into the cell.

One layer for all gates needs a multiplier for each channel, and their table costs as much flash as a dozen more columns
of weights. The cell reads each gate apart, so there its one multiplier is a constant in the code.

One row of sums is laid out a few units at a time, each with all its gates, so that the cell can run in strips.
"""

from dataclasses import replace

import numpy as np

from relay_qext import graph
from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, producer
from relay_qext.op.linear import NO_BIAS
from relay_qext.op.matrix import Dense
from relay_qext.op.recurrent.interpolating_lstm import InterpolatingLstm
from relay_qext.op.recurrent.lstm import Lstm
from relay_qext.quant.parameters import Quantization

_FEWEST_CHANNELS = 48  # of a gate; a shorter table is not worth the RAM for 32-bit sums
_STRIP_UNITS = 4  # one vector of sums


def defer_gate_rescaling(source: Graph, backend: Backend) -> Graph:
    """A dense layer gives its bare sums if it is only read in slices of its channels, each of which has one scale."""
    source = source.rewrite(_show_products)
    readers = source.consumers()
    layers: dict[Node, tuple[Dense, int]] = {}  # by each such slice, with the number of strips
    for node in source.nodes():
        layer = node.operation
        if isinstance(layer, Dense) and layer.output and layer.accumulator_for(node.operands[0].dtype.name) == "int32":
            slices = _channel_slices(node.results[0], readers)
            if slices and _are_gates(layer, [channels for _, channels in slices]):
                strips = _count_strips(node.results[0], [channels for _, channels in slices])
                layers.update({reader: (layer, strips) for reader, _ in slices})
    sums: dict[Node, Array] = {}

    def rule(node: Node, operands: list[Array]) -> Array:
        if node not in layers or not isinstance(node.operation, graph.Slice):
            return None
        (layer, strips), (value,), channels = layers[node], operands, node.operation.ranges[-1]
        while isinstance(producer(value), graph.Reshape):
            (value,) = value.node.operands
        if value.node not in sums:
            sums[value.node] = _bare_sums(layer, strips, *value.node.operands)
        gate = replace(layer, kernel=Quantization.of(layer.kernel.scales[channels[0]], 0))
        if strips > 1:
            by_gate = sums[value.node].reshape(strips, -1, _STRIP_UNITS)
            gate_sums = by_gate[:, channels[0] // len(channels)].reshape(node.results[0].shape)
        else:
            gate_sums = node.operation(sums[value.node].reshape(operands[0].shape))
        return gate.finish(gate_sums, NO_BIAS, value.node.operands[0].dtype.name)

    return source.rewrite(rule)


def _count_strips(sums: Array, slices: list[range]) -> int:
    """1 unless the sums are one row of wide, equal gates, which the slices pick whole."""
    units, channels = len(slices[0]), sums.shape[-1]
    gates = {range(first, first + units) for first in range(0, channels, units)}
    is_regular = sums.size == channels and channels % units == units % _STRIP_UNITS == 0 and gates.issuperset(slices)
    return units // _STRIP_UNITS if is_regular and units >= _FEWEST_CHANNELS else 1


def _bare_sums(layer: Dense, strips: int, data: Array, weights: Array, bias: Array) -> Array:
    def by_strips(values: Array) -> Array:
        """From [gate, strip, unit] to [strip, gate, unit] along the channels. One value for all stays as it is."""
        if strips == 1 or values.size == 1:
            return values
        return np.swapaxes(values.reshape(-1, strips, _STRIP_UNITS, *values.shape[1:]), 0, 1).reshape(values.shape)

    kernel = Quantization.of(1, by_strips(np.array(layer.kernel.zero_points)))
    bare = replace(layer, kernel=kernel, output=None, out_dtype=None, activation=None, rounding=None)
    return bare(data, by_strips(weights), by_strips(bias))


def _show_products(node: Node, operands: list[Array]) -> Array:
    return node.operation.canonicalize(*operands) if isinstance(node.operation, Lstm | InterpolatingLstm) else None


def _channel_slices(value: Array, readers: dict[int, list[Node | None]]) -> list[tuple[Node, range]] | None:
    """The value's readers behind any reshapes of its rows, each with the channels that it picks, if all are slices."""
    slices = []
    for reader in readers[id(value)]:
        if reader and isinstance(reader.operation, graph.Slice):
            slices.append((reader, reader.operation.ranges[-1]))
            continue
        keeps_rows = (
            reader and isinstance(reader.operation, graph.Reshape) and reader.operation.shape[-1:] == value.shape[-1:]
        )
        if not (reader and keeps_rows and (found := _channel_slices(reader.results[0], readers))):
            return None
        slices += found
    return slices


def _are_gates(layer: Dense, slices: list[range]) -> bool:
    scales = layer.kernel.scales
    if len(set(scales)) == 1 or any(len({scales[channel] for channel in channels}) != 1 for channels in slices):
        return False
    # A kernel has a short form for multipliers from 1/2 on only if all its channels have the same exponent.
    return min(map(len, slices)) >= _FEWEST_CHANNELS or bool(np.max(layer.multipliers()) >= 0.5)
