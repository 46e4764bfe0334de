"""Random tensors, with scales calibrated for inputs drawn uniformly from the whole integer range."""

import numpy as np

from tests.support.model_builder import Tensor

LIMITS = {
    "int4": (-8, 7),
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int16": (-32768, 32767),
    "int32": (-(2**20), 2**20),
    "uint32": (0, 2**32 - 1),
    "int64": (-(2**20), 2**20),
    "uint64": (0, 2**64 - 1),
    "bool": (0, 1),
}
# Each is wider than its clamp, so that the clamp and not the type's range bounds the output.
ACTIVATION_RANGES = {"RELU": (-1.5, 7.0), "RELU6": (-1.0, 7.0), "RELU_N1_TO_1": (-1.3, 1.3)}
SAMPLE_SIZE = 999


def random_values(rng, dtype, shape):
    if dtype.startswith("float"):
        return np.asarray(rng.uniform(-4, 4, shape), dtype)
    drawn_as = "uint64" if dtype == "uint64" else "int64"
    return np.asarray(rng.integers(*LIMITS[dtype], shape, drawn_as, endpoint=True), dtype)


def random_shape(rng, rank, low=3, high=9):
    return tuple(int(size) for size in rng.integers(low, high, rank, endpoint=True))


def spanning(dtype, shape, low, high):
    """A tensor whose integer range covers the reals from low to high, symmetrically above 8 bits."""
    if dtype.startswith("float"):
        return Tensor(dtype, shape)
    (type_min, type_max), low, high = LIMITS[dtype], min(low, 0), max(high, 0)
    if low == high:
        high = 1.0
    if type_max > 255:
        return Tensor(dtype, shape, max(-low, high) / type_max)
    scale = (high - low) / 255
    return Tensor(dtype, shape, scale, round(type_min - low / scale))


def random_tensor(rng, dtype, shape, reach=4.0, skew=0.4):
    """A tensor that covers about -reach to reach, off centre by up to `skew` of that."""
    reach, tilt = reach * rng.uniform(0.7, 1.4), rng.uniform(-skew, skew)
    return spanning(dtype, tuple(shape), reach * (tilt - 1), reach * (tilt + 1))


def operand(rng, source, shape, default_shape, reach=4.0, skew=0.4):
    """A builder's input: `source` if that is a Tensor, else a random one of that type, in `shape` if given."""
    if isinstance(source, Tensor):
        return source
    return random_tensor(rng, source, default_shape if shape is None else shape, reach, skew)


def typical_reals(rng, tensor, shape=None):
    """Dequantized values that the tensor might hold."""
    values = random_values(rng, tensor.dtype, shape or tensor.shape) if tensor.data is None else tensor.data
    return (np.asarray(values, float) - tensor.zero_point) * (tensor.scale or 1)


def fitted_output(rng, dtype, shape, reals, activation="NONE"):
    """An output whose range suits these values, or the fused activation if there is one."""
    low, high = ACTIVATION_RANGES.get(activation) or np.percentile(reals, [0.5, 99.5])
    return spanning(dtype, shape, low * rng.uniform(0.9, 1.2), high * rng.uniform(0.9, 1.2))


def snap_scales(tensors):
    """Round every scale to a power of two, so that exact rounding ties are frequent."""
    for tensor in tensors:
        if tensor and tensor.scale is not None:
            tensor.scale = 2.0 ** np.round(np.log2(tensor.scale))


def with_ties(op):
    snap_scales(op.inputs + op.outputs)
    return op


def random_weights(rng, x, dtype, shape, taps, spread, axis=None):
    """Weights whose dot product of `taps` terms with x has about this spread, with a scale per index of `axis`."""
    low, high = LIMITS[dtype]
    zero_point = int(rng.integers(100, 156)) if dtype == "uint8" else 0
    data = rng.integers(low + (dtype in ("int8", "int16")), high, shape, endpoint=True)
    input_power = np.mean(typical_reals(rng, x, (SAMPLE_SIZE,)) ** 2)
    scale = spread / np.sqrt(taps * input_power * (np.mean((data - zero_point) ** 2) or 1))
    jitter = rng.uniform(0.8, 1.2) if axis is None else rng.uniform(0.4, 1.4, shape[axis])
    return Tensor(dtype, shape, scale * jitter, zero_point, data, axis or 0)


def linear_layer(
    rng,
    x,
    weight_shape,
    channel_axis,
    taps,
    output_shape,
    *,
    weight_dtype=None,
    per_channel=False,
    bias="auto",
    activation="NONE",
    ties=False,
):
    """The weights, bias, output and options of a dense or convolution layer. `bias` is a type, "auto" or None."""
    spread = 0.7 if activation == "RELU_N1_TO_1" else rng.uniform(2, 3)
    weight_dtype = weight_dtype or (x.dtype if x.dtype in ("uint8", "float32") else "int8")
    if weight_dtype == "float32":
        weights = Tensor("float32", weight_shape, data=rng.normal(0, taps**-0.5, weight_shape))
    else:
        axis = channel_axis if per_channel else None
        weights = random_weights(rng, x, weight_dtype, weight_shape, taps, spread, axis)
    y = fitted_output(rng, x.dtype, output_shape, rng.normal(0, 1.2 * spread, SAMPLE_SIZE), activation)
    if ties:
        snap_scales([x, weights, y])
    options = {"fused_activation_function": activation}
    if bias is None:
        return weights, None, y, options
    if x.dtype == "float32":
        channels = weight_shape[channel_axis]
        return weights, Tensor("float32", (channels,), data=rng.normal(0, 1, channels)), y, options
    if bias == "auto":
        bias = "int64" if x.dtype == "int16" else "int32"
    elif x.dtype == "int16":
        options["quantized_bias_type"] = bias
    channels, scale = weight_shape[channel_axis], np.float32(x.scale) * np.float32(weights.scale)
    data = np.round(rng.normal(0, spread / 3, channels) / scale)
    return weights, Tensor(bias, (channels,), scale, data=data), y, options


def sliding_window(size, kernel, stride, padding, dilation=(1, 1)):
    """The output height and width of a sliding window, and its options."""
    output_size = tuple(
        -(-(extent - (padding == "VALID") * (taps - 1) * gap) // step)
        for extent, taps, step, gap in zip(size, kernel, stride, dilation, strict=True)
    )
    return output_size, {"padding": padding, "stride_h": stride[0], "stride_w": stride[1]}
