"""The quantized operators. They take and return the host's expressions, with the arguments of Relay's `qnn.op`.

Scales and zero points may be numbers, arrays or constants of the host.

A user's own operator derives from `Operator`. The other names that it needs are exported here too.
"""

from relay_qext.graph import TensorType, take
from relay_qext.op.activation import hardswish, leaky_relu, sigmoid, tanh
from relay_qext.op.arguments import QUANTIZED, centred, check_dtype, read_quantization
from relay_qext.op.binary import add, mul, subtract
from relay_qext.op.concatenation import concatenate
from relay_qext.op.conversion import dequantize, quantize, requantize
from relay_qext.op.convolution import conv2d
from relay_qext.op.log_softmax import log_softmax
from relay_qext.op.matrix import batch_matmul, dense
from relay_qext.op.normalization import softmax
from relay_qext.op.operator import Operator, constructor
from relay_qext.op.pooling import avg_pool2d, max_pool2d
from relay_qext.op.recurrent.lstm_constructor import lstm
from relay_qext.op.reduction import mean
from relay_qext.op.resize import resize_bilinear
from relay_qext.op.roi_align import roi_align
from relay_qext.op.transposed import conv2d_transpose
from relay_qext.op.unary import abs, exp, log, rsqrt, sqrt
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale

__all__ = [
    "QUANTIZED",
    "Operator",
    "OutputStage",
    "Quantization",
    "TensorType",
    "abs",
    "add",
    "avg_pool2d",
    "batch_matmul",
    "centred",
    "check_dtype",
    "concatenate",
    "constructor",
    "conv2d",
    "conv2d_transpose",
    "dense",
    "dequantize",
    "exp",
    "hardswish",
    "leaky_relu",
    "log",
    "log_softmax",
    "lstm",
    "max_pool2d",
    "mean",
    "mul",
    "quantize",
    "read_quantization",
    "requantize",
    "rescale",
    "resize_bilinear",
    "roi_align",
    "rsqrt",
    "sigmoid",
    "softmax",
    "sqrt",
    "subtract",
    "take",
    "tanh",
]
