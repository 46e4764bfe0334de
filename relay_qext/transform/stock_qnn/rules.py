"""The rule for each stock operator. A rule returns None, or raises OperatorError, to leave a call alone."""

import math
from collections.abc import Callable

import numpy as np

from relay_qext import op
from relay_qext.graph import Array, is_constant
from relay_qext.op.arguments import QUANTIZED, centred, read_quantization, require
from relay_qext.quant.fixed_point import limits
from relay_qext.transform.stock_qnn import layers
from relay_qext.transform.stock_qnn.requantization import Requantization, saturated
from relay_qext.transform.stock_qnn.site import Site


def _quantize(site: Site) -> Array:
    """At run time Relay divides by a scalar scale as x * (1 / scale), which differs near ties."""
    data = site.operand(0)
    scale, zero_point = site.constants(1, 2)
    dtype = site.type.dtype
    require(data.dtype == "float32" and scale.all(), "the data must be float32, and the scale a divisor")
    require(dtype != "int32" or not zero_point.any(), "Relay adds the zero point in float32")
    is_power_of_two = np.frexp(scale)[0] == 0.5  # its reciprocal is exact
    if scale.ndim == 0 and not is_power_of_two and not site.rewriter.will_be_folded(site.arguments[0]):
        data, scale = data * (np.float32(1) / scale), 1.0
    return op.quantize(data, scale, zero_point, int(site.attributes.axis), dtype)


def _dequantize(site: Site) -> Array:
    data = site.operand(0)
    scale, zero_point = site.constants(1, 2)
    require(data.dtype in QUANTIZED and site.type.dtype == "float32", "Relay rounds twice for other types")
    return op.dequantize(data, scale, zero_point, int(site.attributes.axis))


def _concatenate(site: Site) -> Array:
    parts, scales, zero_points = site.fields(0), site.fields(1), site.fields(2)
    output_scale, output_zero_point = site.constants(3, 4)
    output = output_scale, output_zero_point
    require(all(map(is_constant, scales + zero_points)), "scales and zero points must be constants")
    rounding = None
    for part, scale, zero_point in zip(parts, scales, zero_points, strict=True):
        if read_quantization(scale, zero_point) != read_quantization(*output):
            requantization = Requantization.of(site, scale, zero_point, *output)
            require(not requantization.overflows_after(*limits(part.dtype)), "an int32 sum may overflow")
            rounding = requantization.rounding
    return op.concatenate(parts, scales, zero_points, *output, int(site.attributes.axis), rounding=rounding)


def _add_or_subtract(site: Site) -> Array:
    """Relay rounds each operand to the output's scale, where `qext.add` rounds their sum."""
    left, right, output = _binary_quantizations(site)
    first, second = (
        Requantization.of(site, *source, *output).apply(site.operand(index), "int32")
        for index, source in enumerate((left, right))
    )
    total = first + second - output[1] if site.name == "qnn.add" else first - second + output[1]
    return saturated(total, site.type.dtype)


def _multiply(site: Site) -> Array:
    """The exact product, requantized from the product of the scales in float32."""
    left, right, output = _binary_quantizations(site)
    first, second = site.operand(0), site.operand(1)
    product = centred(first, read_quantization(*left)) * centred(second, read_quantization(*right))
    low, high = limits(first.dtype)
    zero_points = int(left[1]), int(right[1])
    largest = math.prod(max(high - zero_point, zero_point - low) for zero_point in zero_points)
    requantization = Requantization.of(site, left[0] * right[0], np.int32(0), *output)
    return requantization.apply(product, site.type.dtype, (-largest, largest) if largest < 2**31 else None)


def _binary_quantizations(site: Site) -> tuple[list[Array], list[Array], list[Array]]:
    """The scale and zero point of each operand, and of the output."""
    values = site.constants(*range(2, 8))
    require(all(value.ndim == 0 for value in values), "each tensor must have one scale")
    return values[0:2], values[2:4], values[4:6]


RULES: dict[str, Callable[[Site], Array]] = {
    "qnn.add": _add_or_subtract,
    "qnn.concatenate": _concatenate,
    "qnn.conv2d": layers.accumulate,
    "qnn.dense": layers.accumulate,
    "qnn.dequantize": _dequantize,
    "qnn.mul": _multiply,
    "qnn.quantize": _quantize,
    "qnn.requantize": layers.requantize,
    "qnn.subtract": _add_or_subtract,
    "cast": layers.cast,
    "clip": layers.clip,
}
