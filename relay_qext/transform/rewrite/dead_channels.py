"""Drops the channels that no result depends on. Training leaves some networks with many.

A channel is dead if it has one value for any input, which then moves into its readers' biases, or if they multiply it
only by zeros. Each channel's bounds are carried forwards, and the need for it backwards. Channels are the last axis.
"""

import math
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.backend import Backend, Capability
from relay_qext.graph import Array, Graph, Node, Pad, Reshape, Take, is_constant
from relay_qext.op.arguments import EIGHT_BIT, centred
from relay_qext.op.convolution import Conv2D
from relay_qext.op.matrix import Dense
from relay_qext.op.pooling import Pool2D
from relay_qext.op.regularity import is_regular
from relay_qext.quant.fixed_point import limits

Bounds: TypeAlias = NDArray[np.int64]  # [2, channels]: the least values, and the greatest
Mask: TypeAlias = NDArray[np.bool_]
Channels: TypeAlias = NDArray[np.int64]

# Kernels do best with multiples of so many channels, on a microcontroller and elsewhere.
_SMALL_GROUP, _GROUP = 4, 16
_GATHER_COST = 200  # of one element, in multiply-adds


@dataclass(frozen=True, eq=False)
class _Weighted:
    """A dense layer, or a plain or depthwise convolution, from 8 bits to 8 bits."""

    layer: Conv2D | Dense
    weights: NDArray[Any]  # OHWI
    bias: NDArray[Any]
    dtype: str  # of the data
    is_depthwise: bool
    is_padded: bool

    @classmethod
    def of(cls, node: Node) -> "_Weighted | None":
        layer = node.operation
        if not isinstance(layer, Conv2D | Dense) or layer.output is None or layer.compressed:
            return None
        data, weights, bias = node.operands
        result = node.results[0]
        if is_constant(data) or not (is_constant(weights) and is_constant(bias) and is_regular(layer, node.operands)):
            return None
        if data.dtype not in EIGHT_BIT or result.dtype not in EIGHT_BIT or not data.size:
            return None
        if isinstance(layer, Dense):
            return cls(
                layer, weights[:, None, None], np.broadcast_to(bias, len(weights)), data.dtype.name, False, False
            )
        if layer.data_layout != "NHWC" or not (layer.groups == 1 or layer.groups == data.shape[3] == result.shape[3]):
            return None
        filters, bias = layer.filters(weights, data.shape[3]), np.broadcast_to(bias, result.shape[3])
        return cls(layer, filters, bias, data.dtype.name, layer.groups > 1, any(layer.padding))

    @property
    def factors(self) -> NDArray[np.int32]:
        """[output channel, tap, input channel]: the weights less their zero points."""
        factors: NDArray[np.int32] = centred(self.weights, self.layer.kernel)
        return factors.reshape(len(factors), -1, factors.shape[3])

    def terms(self, data: Bounds) -> Bounds:
        """The bounds on what the weights multiply. Padding is one more value of every channel."""
        low, high = data - self.layer.input.zero_point
        return np.array([np.minimum(low, 0), np.maximum(high, 0)] if self.is_padded else [low, high])

    def bounds(self, data: Bounds) -> Bounds:
        """Requantization never falls as a sum rises, unless one of its steps overflows."""
        terms, factors = self.terms(data), self.factors
        positive, negative = np.maximum(factors, 0).sum(1), np.minimum(factors, 0).sum(1)
        if self.is_depthwise:
            sums = terms * positive.T + terms[::-1] * negative.T
        else:
            sums = terms @ positive.T + terms[::-1] @ negative.T
        is_safe = np.abs(sums + self.bias).max(0) * np.maximum(2 * self.layer.multipliers(), 1) < 2**31
        results = self.layer.finish(sums, self.bias, self.dtype)
        return np.where(is_safe, results, np.array(limits(results.dtype))[:, None])

    def reads(self, data: Bounds, needed: Mask) -> Mask:
        """The channels of the data on which the needed ones of the result depend."""
        if self.is_depthwise:
            return needed
        low, high = self.terms(data)
        reads: Mask = (low < high) & self.factors[needed].any((0, 1))
        return reads

    def apply(self, data: Array, inputs: Channels, outputs: Channels, bounds: Bounds) -> Array:
        """These output channels, from data with these channels. Each of the others is taken at its lower bound."""
        kernel, weights, bias = self.layer.kernel, self.weights[outputs], self.bias[outputs]
        kernel = replace(kernel, scales=_some(kernel.scales, outputs), zero_points=_some(kernel.zero_points, outputs))
        if not self.is_depthwise:
            dropped = self.terms(bounds)[0]
            dropped[inputs] = 0
            bias, weights = (bias + self.factors[outputs].sum(1) @ dropped).astype(bias.dtype), weights[..., inputs]
        if isinstance(self.layer, Dense):
            return replace(self.layer, kernel=kernel, units=None)(data, weights[:, 0, 0], bias)
        groups = len(outputs) if self.is_depthwise else 1
        layer = replace(self.layer, kernel=kernel, channels=None, groups=groups, kernel_layout="OHWI")
        return layer(data, weights, bias)


def drop_dead_channels(source: Graph, backend: Backend) -> Graph:
    group = _SMALL_GROUP if Capability.SMALL_CORE in backend.capabilities else _GROUP
    nodes = source.nodes()
    weighted = {node: layer for node in nodes if (layer := _Weighted.of(node))}
    channelwise = {
        node for node in nodes if _keeps_channels(node) or (node in weighted and weighted[node].is_depthwise)
    }
    bounds: dict[int, Bounds] = {}

    def bounds_of(value: Array) -> Bounds:
        every_value = np.array(limits(value.dtype), np.int64)[:, None]
        return bounds.get(id(value), np.broadcast_to(every_value, (2, value.shape[-1])))

    for node in nodes:
        if node in weighted:
            bounds[id(node.results[0])] = weighted[node].bounds(bounds_of(node.operands[0]))
        elif node in channelwise and id(node.operands[0]) in bounds:
            bounds[id(node.results[0])] = _bounds_after(node, bounds_of(node.operands[0]))

    needs: dict[int, Any] = dict.fromkeys(map(id, source.outputs), True)  # a mask, or True for all channels
    needed: dict[Node, Mask] = {}
    reads: dict[Node, Any] = {}
    for node in reversed(nodes):
        if node in weighted or node in channelwise:
            reads[node] = needed[node] = np.broadcast_to(needs[id(node.results[0])], node.results[0].shape[-1])
        if node in weighted:
            reads[node] = weighted[node].reads(bounds_of(node.operands[0]), needed[node])
        for operand in filterfalse(is_constant, node.operands):
            needs[id(operand)] = needs.get(id(operand), False) | reads.get(node, True)

    held: dict[int, Channels] = {}  # of the tensors that have lost some

    def rule(node: Node, operands: list[Array]) -> Array:
        if node not in needed:
            return None
        (old, *_), (data, *_), result = node.operands, operands, node.results[0]
        inputs = outputs = held.get(id(old), np.arange(old.shape[-1]))
        if node not in channelwise:
            outputs, fewer = _whole_groups(needed[node], group), _whole_groups(reads[node][inputs], group)
            taps = math.prod(weighted[node].weights.shape[1:3])
            saved = (len(inputs) - len(fewer)) * taps * len(outputs) * (result.size // result.shape[-1])
            if saved > _GATHER_COST * len(fewer) * (old.size // old.shape[-1]):  # other readers need the rest
                data, inputs = Take(data.ndim - 1)(data, fewer.astype(np.int32)), inputs[fewer]
        if (len(inputs), len(outputs)) == (old.shape[-1], result.shape[-1]):
            return None
        held[id(result)] = outputs
        if node in weighted:
            return weighted[node].apply(data, inputs, outputs, bounds_of(old))
        return data.reshape(*result.shape[:-1], -1) if isinstance(node.operation, Reshape) else node.operation(data)

    return source.rewrite(rule)


def _keeps_channels(node: Node) -> bool:
    """Whether it does the same to each channel of an 8-bit tensor, and only moves or averages the values."""
    operation = node.operation
    if not isinstance(operation, Reshape | Pad | Pool2D):
        return False
    data, result = node.operands[0], node.results[0]
    if data.dtype not in EIGHT_BIT or not data.ndim or not data.size or data.shape[-1:] != result.shape[-1:]:
        return False
    if isinstance(operation, Pool2D):
        is_padded = any(map(any, operation.borders()))
        return operation.layout == "NHWC" and operation.input == operation.output and not is_padded
    return True


def _bounds_after(node: Node, data: Bounds) -> Bounds:
    """For a node that `_keeps_channels`."""
    if isinstance(node.operation, Pad):
        return np.array([np.minimum(data[0], node.operation.fill), np.maximum(data[1], node.operation.fill)], np.int64)
    if isinstance(node.operation, Pool2D):
        stage = node.operation.stage_for(node.results[0].dtype.name)
        return data.clip(stage.low, stage.high)
    return data


def _some(values: tuple[Any, ...], channels: Channels) -> tuple[Any, ...]:
    """`values` has one for each channel, or one for all."""
    return tuple(values[channel] for channel in channels) if len(values) > 1 else values


def _whole_groups(needed: Mask, group: int) -> Channels:
    """The needed channels, and as many others as fill the last group."""
    count = max(math.ceil(needed.sum() / group), 1) * group
    return np.sort(np.argsort(~needed, kind="stable")[:count])
