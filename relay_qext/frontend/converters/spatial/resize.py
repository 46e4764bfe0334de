"""Resizing images."""

import numpy as np

from relay_qext import op
from relay_qext.frontend.converters.spatial.windows import check_size
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, TensorType, take
from relay_qext.op.arguments import check_rank, require
from relay_qext.op.resize import ResizeBilinear, Sampling


@converts(
    "RESIZE_BILINEAR",
    types="float32 int8 uint8 int16",
    inputs=2,
    note="a constant size; never rescales; repeats the edge where the interpreter's rounded step reads past it",
)
def resize_bilinear(layer: Layer) -> Array:
    image, size = layer.inputs[0], _size(layer)
    samplings = (Sampling(*sizes, *_modes(layer)) for sizes in zip(image.shape[1:3], size, strict=True))
    if layer.rounding:
        return ResizeBilinear((size[0], size[1]), *_modes(layer), "NHWC", layer.rounding)(image)
    if image.dtype.kind == "i" and any(sampling.overshoots() for sampling in samplings):
        layer.note_runtime_fault("the runtime's rounded step takes it past the edge of the image")
    return op.resize_bilinear(image, size, *_modes(layer))


@converts("RESIZE_NEAREST_NEIGHBOR", inputs=2, note="a constant size; never rescales")
def resize_nearest_neighbor(layer: Layer) -> Array:
    image = layer.inputs[0]
    height, width = _size(layer)
    for axis, length in (2, width), (1, height):
        indices = Sampling(image.shape[axis], length, *_modes(layer)).nearest()
        image = image if np.array_equal(indices, np.arange(image.shape[axis])) else take(image, indices, axis)
    return image


def _size(layer: Layer) -> list[int]:
    data, size = TensorType.of(layer.inputs[0]), layer.integers(1, "size")
    check_rank(data, 4, "the input")
    require(min(data.shape[1:3]), f"the input {list(data.shape)} is empty")
    require(len(size) == 2 and min(size) > 0, f"its size must be two positive numbers, got {size}")
    check_size("its output", [data.shape[0], *size, data.shape[3]])
    return size


def _modes(layer: Layer) -> tuple[bool, bool]:
    return bool(layer.options["align_corners"]), bool(layer.options["half_pixel_centers"])
