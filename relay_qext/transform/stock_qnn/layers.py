"""`qnn.conv2d` and `qnn.dense`, alone or fused with the bias, requantization and clamp that follow them."""

from typing import Any

import numpy as np

from relay_qext import op
from relay_qext.errors import OperatorError
from relay_qext.graph import Array, is_constant
from relay_qext.host.stock_common import integers
from relay_qext.op.arguments import require
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import ACTIVATIONS, OutputStage
from relay_qext.transform.stock_qnn.requantization import Requantization
from relay_qext.transform.stock_qnn.site import Site

LAYERS = ("qnn.conv2d", "qnn.dense")


def accumulate(site: Site) -> Array:
    """The bare sums, in which the scales play no part."""
    return _layer(site, 1.0, out_dtype=site.type.dtype)


def requantize(site: Site) -> Array:
    dtype = site.type.dtype
    try:
        return _fused(site, dtype, limits(dtype))
    except OperatorError:
        return _requantization_of(site).apply(site.operand(0), dtype)


def clip(site: Site, dtype: str | None = None) -> Array:
    """A `clip` after a requantized layer, fused into that layer."""
    source = site.producer("qnn.requantize")
    bounds = (site.attributes.a_min, site.attributes.a_max)
    if source is None:
        return None
    dtype = dtype or site.type.dtype
    for low, high in limits(dtype), limits(site.type.dtype):
        require(low <= bounds[0] <= bounds[1] <= high, "the bounds must lie in both types")
    require(all(bound == int(bound) for bound in bounds), "the bounds must be integers")
    return _fused(source, dtype, (int(bounds[0]), int(bounds[1])))


def cast(site: Site) -> Array:
    """Some frontends requantize to int32, clamp, and only then narrow."""
    source = site.producer("clip")
    return None if source is None or np.dtype(site.type.dtype).kind not in "iu" else clip(source, site.type.dtype)


def _requantization_of(site: Site) -> Requantization:
    return Requantization.of(site, *site.constants(1, 2, 3, 4))


def _fused(site: Site, dtype: str, bounds: tuple[int, int]) -> Array:
    """A `qnn.requantize` and the layer before it, clamped to `bounds`.

    Relay multiplies by s / s_y, where s is whatever the requantization was told: usually s_x * s_w rounded to
    float32. Our layer multiplies by s_x * s_w / s_y in float64, so it is given the scales 1 and s.
    """
    requantization = _requantization_of(site)
    layer, bias = _layer_and_bias(site)
    require(layer.type.dtype == "int32" and not any(requantization.input.zero_points), "the sums must be plain int32")
    require(
        not requantization.input.per_channel or requantization.input.axis % layer.type.rank == _channel_axis(layer),
        "not by channel",
    )
    sum_bounds = _sum_bounds(layer, bias)
    require(
        not requantization.overflows_before(*sum_bounds) and not requantization.overflows_after(*sum_bounds),
        "an int32 sum may overflow",
    )
    stages = {activation: OutputStage.of(dtype, requantization.output, activation) for activation in ACTIVATIONS}
    matching = [activation for activation, stage in stages.items() if (stage.low, stage.high) == bounds]
    result = _layer(
        layer,
        requantization.input.scales,
        out_dtype=dtype,
        bias=bias,
        output_scale=requantization.output.scale,
        output_zero_point=requantization.output.zero_point,
        activation=matching[0] if matching else None,
        rounding=requantization.rounding,
    )
    return result if matching else np.clip(result, *bounds)


def _layer_and_bias(site: Site) -> tuple[Site, Array]:
    if layer := site.producer(*LAYERS):
        return layer, np.zeros((), np.int32)
    if addition := site.producer("nn.bias_add", "add"):
        for index in (0, 1) if addition.name == "add" else (0,):
            if (layer := addition.producer(*LAYERS, index=index)) and layer.type == addition.type:
                return layer, _bias(addition, addition.operand(1 - index), layer)
    raise OperatorError("no layer leads here")


def _bias(addition: Site, bias: Array, layer: Site) -> Array:
    rank, axis = layer.type.rank, _channel_axis(layer)
    if addition.name == "nn.bias_add":
        require(int(addition.attributes.axis) % rank == axis, "the bias must be by channel")
        return bias
    broadcast_shape = (1,) * (rank - bias.ndim) + bias.shape
    require(broadcast_shape[axis] == bias.size, "the bias must be by channel")
    return bias.reshape(() if bias.size == 1 else (bias.size,))


def _channel_axis(layer: Site) -> int:
    return layer.type.rank - 1 if layer.name == "qnn.dense" else str(layer.attributes.data_layout).index("C")


def _sum_bounds(layer: Site, bias: Array) -> tuple[int, int]:
    """Bounds on the biased sums, from the operands' types."""
    low, high = limits("int32")
    data, weight = layer.operand(0), layer.operand(1)
    if not is_constant(bias):
        return low, high
    spans = [limits(operand.dtype)[1] - limits(operand.dtype)[0] for operand in (data, weight)]
    depth = weight.size // max(layer.type.shape[_channel_axis(layer)], 1)
    largest = depth * spans[0] * spans[1] + int(np.abs(bias.astype(np.int64)).max(initial=0))
    return max(-largest, low), min(largest, high)


def _layer(site: Site, kernel_scale: Any, **keywords: Any) -> Array:
    """Our dense layer or convolution for the stock one at `site`, with an input scale of 1."""
    operands = site.operand(0), site.operand(1)
    attributes = site.attributes
    input_zero_point, kernel_zero_point = site.constants(2, 3)
    zero_points = input_zero_point, kernel_zero_point
    for operand, zero_point in zip(operands, zero_points, strict=True):
        require(operand.dtype != "int16" or not zero_point.any(), "Relay subtracts zero points in int16")
    is_wide = any(operand.dtype == "int16" for operand in operands)
    require(site.type.dtype == "int32" or is_wide, "we sum 8-bit products in int32")
    keywords["accumulator"] = site.type.dtype
    if site.name == "qnn.dense":
        return op.dense(*operands, *zero_points, 1.0, kernel_scale, **keywords)
    keywords |= {name: integers(attributes[name]) for name in ("strides", "padding", "dilation")}
    keywords |= {name: str(attributes[name]) for name in ("data_layout", "kernel_layout", "out_layout")}
    return op.conv2d(*operands, *zero_points, 1.0, kernel_scale, groups=int(attributes.groups), **keywords)
