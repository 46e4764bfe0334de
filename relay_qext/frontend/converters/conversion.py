"""Changes of type and quantization."""

from relay_qext import op
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.records import TensorRecord
from relay_qext.frontend.table import converts
from relay_qext.host.graph import Array


@converts("QUANTIZE", types="float32 int8 uint8 int16 int32")
def quantize(layer: Layer) -> Array:
    data, output = layer.inputs[0], layer.output
    if data.dtype == "float32":
        return op.quantize(data, *layer.quantized_output(), _channel_axis(output), output.dtype)
    return op.requantize(data, *layer.quantized(0), *layer.quantized_output(), out_dtype=output.dtype)


@converts("DEQUANTIZE", types="int4 int8 uint8 int16 float16")
def dequantize(layer: Layer) -> Array:
    data = layer.inputs[0]
    if data.dtype == "float16":
        return data.astype("float32")
    return op.dequantize(data, *layer.quantized(0), _channel_axis(layer.tensor(0)))


def _channel_axis(tensor: TensorRecord) -> int:
    return tensor.quantization.axis if tensor.quantization else 0
