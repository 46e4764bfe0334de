"""Where TFLite Micro rounds otherwise than the reference kernels."""

from relay_qext.frontend.arithmetic.table import Arithmetic

MICRO = Arithmetic("micro", "TFLite Micro")
