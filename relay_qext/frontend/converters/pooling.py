"""Pooling."""

from relay_qext import op
from relay_qext.frontend.converters.windows import padding_of, strides_of
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array, TensorType
from relay_qext.op.arguments import check_rank, read_pair


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", types="int8 uint8 int16", note="never rescales")
def pool(layer: Layer) -> Array:
    data = layer.inputs[0]
    check_rank(TensorType.of(data), 4, "the input")
    size = read_pair((layer.options["filter_height"], layer.options["filter_width"]), "the filter size")
    quantization = layer.quantized_output()
    arguments = data, *quantization, *quantization, size, strides_of(layer), padding_of(layer, data.shape[1:3], size)
    if layer.name == "MAX_POOL_2D":
        return op.max_pool2d(*arguments, activation=layer.activation)
    return op.avg_pool2d(*arguments, count_include_pad=False, activation=layer.activation)
