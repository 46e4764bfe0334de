"""What XNNPACK's delegate asks of a layer's tensors. A layer that it refuses runs on LiteRT's optimized kernels.

It decides layer by layer, in every subgraph, and also where shapes are dynamic.
"""

import numpy as np

from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import TensorRecord

_MOST_AXES = 6


def takes_bytes(*tensors: TensorRecord | None) -> bool:
    """Whether these are all int8 or all uint8, each with one scale, declared along axis 0, and at most six axes."""
    return len({tensor and tensor.dtype for tensor in tensors}) == 1 and all(map(_is_byte_tensor, tensors))


def is_stored(tensor: TensorRecord | None) -> bool:
    """Whether the file holds the tensor's values. One that is computed from constants does not count."""
    return tensor is not None and tensor.data is not None


def has_stored_integers(layer: Layer, index: int) -> bool:
    """Whether an input such as axes or a size is an int32 constant of the file."""
    return is_stored(layer.tensor(index)) and layer.tensor(index).dtype == "int32"


def scale_of(tensor: TensorRecord) -> np.float32:
    """A tensor's one scale, in the type in which the delegate compares ratios of scales."""
    assert tensor.quantization is not None
    return np.float32(tensor.quantization.scale)


def _is_byte_tensor(tensor: TensorRecord | None) -> bool:
    if tensor is None or tensor.quantization is None or tensor.dtype not in ("int8", "uint8"):
        return False
    quantization = tensor.quantization
    return not quantization.per_channel and quantization.axis == 0 and len(tensor.shape) <= _MOST_AXES
