"""The quantized operators. They take and return the host's expressions, with the arguments of Relay's `qnn.op`.

Scales and zero points may be numbers, arrays or constants of the host.
"""

from relay_qext.op.binary import add, mul, subtract
from relay_qext.op.concatenation import concatenate
from relay_qext.op.conversion import dequantize, quantize, requantize
from relay_qext.op.convolution import conv2d
from relay_qext.op.matrix import dense
from relay_qext.op.normalization import softmax
from relay_qext.op.pooling import avg_pool2d, max_pool2d
from relay_qext.op.reduction import mean
from relay_qext.op.roi_align import roi_align

__all__ = [
    "add",
    "avg_pool2d",
    "concatenate",
    "conv2d",
    "dense",
    "dequantize",
    "max_pool2d",
    "mean",
    "mul",
    "quantize",
    "requantize",
    "roi_align",
    "softmax",
    "subtract",
]
