"""Where LiteRT's default interpreter on x86-64 rounds otherwise: XNNPACK, and the optimized kernels for the rest."""

from relay_qext.frontend.arithmetic.table import Arithmetic
from relay_qext.frontend.arithmetic.xnnpack.pointwise import POINTWISE, pointwise_fault
from relay_qext.frontend.arithmetic.xnnpack.weighted import WEIGHTED, weighted_fault

XNNPACK = Arithmetic(
    "xnnpack",
    "LiteRT's default interpreter",
    WEIGHTED | POINTWISE,
    fault=lambda layer: weighted_fault(layer) or pointwise_fault(layer),
)
