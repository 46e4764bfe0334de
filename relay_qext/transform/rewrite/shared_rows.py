"""Quantizes a tensor once for all the dynamic-range dense layers that read it, such as a query, a key and a value."""

from relay_qext.backend import Backend
from relay_qext.graph import Array, Graph, Node, Reshape, producer
from relay_qext.op.blockwise import DynamicBlockwiseDense
from relay_qext.op.dynamic import DynamicDense
from relay_qext.quant.dynamic import ROW_QUANTIZERS, QuantizedRows


def share_quantization(source: Graph, backend: Backend) -> Graph:
    # By the tensor's `id`, the shape in which it is read, and the quantizer.
    quantized: dict[tuple[int, tuple[int, ...], str], QuantizedRows] = {}

    def rule(node: Node, operands: list[Array]) -> Array:
        layer = node.operation
        if not isinstance(layer, DynamicDense | DynamicBlockwiseDense):
            return None
        data = node.operands[0]
        while isinstance(producer(data), Reshape):
            data = data.node.operands[0]
        key = id(data), operands[0].shape, layer.quantizer
        if key not in quantized:
            quantized[key] = ROW_QUANTIZERS[layer.quantizer](operands[0], (-1,))
        return layer.multiply(quantized[key], *operands[1:])

    return source.rewrite(rule)
