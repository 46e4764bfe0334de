"""Which GPU kernel takes which operator. The others keep their canonical form, which `mapping` maps onto threads."""

from collections.abc import Sequence
from dataclasses import replace

from relay_qext.backend.cuda.kernels.depthwise import WORD, GridDepthwise
from relay_qext.backend.cuda.kernels.product import TensorCoreProduct, weight_offset
from relay_qext.backend.cuda.kernels.staged import StagedProduct
from relay_qext.backend.cuda.machine import MACHINE
from relay_qext.graph import Array, Operation
from relay_qext.kernel.convolution.choice import as_image, has_constant_weights, repeat_channels
from relay_qext.kernel.convolution.filters import Needs, prepare_filters
from relay_qext.kernel.selection import select
from relay_qext.op.arguments import EIGHT_BIT
from relay_qext.op.binary import Additive, Mul
from relay_qext.op.convolution import Conv2D
from relay_qext.op.matrix import Dense
from relay_qext.op.regularity import is_regular

_NO_GAINS = Needs(weights=2**15)  # leaves no room to scale the weights, which must stay within 8 bits


def select_kernel(operation: Operation, operands: Sequence[Array]) -> Array:
    if isinstance(operation, Additive | Mul) and operands[0].shape == operands[1].shape:
        return select(operation, operands, MACHINE)
    if isinstance(operation, Conv2D | Dense) and operands[0].dtype in EIGHT_BIT and has_constant_weights(operands):
        return _linear(operation, operands) if is_regular(operation, operands) else None
    return None


def _linear(layer: Conv2D | Dense, operands: Sequence[Array]) -> Array:
    image = as_image(layer, operands)
    data, window = image.data, image.window
    count, *_, depth = image.weights.shape
    is_depthwise = depth == 1 and data.shape[3] > 1
    is_grouped = depth < data.shape[3] and not is_depthwise
    if is_grouped or (is_depthwise and count % WORD):
        return None
    filters = prepare_filters(MACHINE, layer, data.dtype.name, operands[2], image.weights, _NO_GAINS)
    if filters is None:
        return None
    if is_depthwise:
        data = repeat_channels(data, count)
        depthwise = GridDepthwise(replace(window, data_shape=data.shape), filters)
        return image.restore(depthwise.apply(data)) if depthwise.fits_registers else None
    if (offset := weight_offset(filters.weights)) is None:
        return None
    staged = StagedProduct(f"staged {image.kind}", window, filters, offset)
    kernel = staged if staged.repays else TensorCoreProduct(image.kind, window, filters, offset)
    return image.restore(kernel.apply(data))
