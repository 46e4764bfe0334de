"""Operators that change only a tensor's shape."""

from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array, Tensor, TensorType


@converts("RESHAPE")
def reshape(layer: Layer) -> Array:
    data, given = layer.inputs[0], layer.optional(1)
    if given is not None and given.ndim == 1 and given.dtype == "int32":
        shape = layer.integers(1, "shape")
    else:  # old files keep the shape in the options, and write a scalar's as [0]
        shape = [] if layer.options["new_shape"] == (0,) else list(layer.options["new_shape"])
    return data.reshape(Tensor(TensorType.of(data)).reshape(shape).shape)
