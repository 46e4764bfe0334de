"""Dense layers whose weight has a scale for each block of a row.

    x . w = sum over the blocks b of  scale[b] * (x[b] . w[b])

Except in a weight-only layer, the data is or becomes int8, so each block's product is an exact integer.
"""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, MatrixProduct, TensorType, multiply_rows
from relay_qext.op.arguments import check_dtype, check_rank, require
from relay_qext.op.dynamic import ScaledDense
from relay_qext.op.matrix import batch_matmul, product_shape
from relay_qext.op.operator import Operator
from relay_qext.quant.dynamic import ROW_QUANTIZERS, QuantizedRows, quantize_rows, quantize_rows_with_offset
from relay_qext.quant.packed_matrix import as_matrix, widened, widened_type
from relay_qext.quant.packing import take_packed
from relay_qext.quant.parameters import Quantization


@dataclass(frozen=True)
class Blockwise(Operator):
    """[rows, depth] by [units, depth], which may be packed, with float32 scales of shape [units, blocks]."""

    def checked_shape(self, data: TensorType, weight: TensorType, scales: TensorType) -> tuple[int, ...]:
        for operand, what in (data, "data"), (weight, "the weight"), (scales, "the scales"):
            check_rank(operand, 2, what)
        check_dtype(scales.dtype, ("float32",), "the scales")
        units, blocks = scales.shape
        require(
            units == weight.shape[0] and blocks and weight.shape[1] % blocks == 0,
            f"the weight {list(weight.shape)} does not divide into {list(scales.shape)} blocks",
        )
        return product_shape(data, weight)

    def float_result(self, data: TensorType, weight: TensorType, scales: TensorType) -> TensorType:
        weight = widened_type(weight, data)
        check_dtype(data.dtype, ("float32",), "data")
        check_dtype(weight.dtype, ("int8",), "the weight")
        return TensorType(self.checked_shape(data, weight, scales), "float32")


@dataclass(frozen=True)
class DynamicBlockwiseDense(Blockwise, name="dynamic_blockwise_dense"):
    """Quantizes each row of the data asymmetrically, and adds the blocks one by one in float32."""

    quantizer: str = "ASYMMETRIC"  # a key of ROW_QUANTIZERS

    def result_type(self, data: TensorType, weight: TensorType, scales: TensorType) -> TensorType:
        return self.float_result(data, weight, scales)

    def canonicalize(self, data: Array, weight: Array, scales: Array) -> Array:
        return self.multiply(ROW_QUANTIZERS[self.quantizer](data, (-1,)), weight, scales)

    def multiply(self, rows: QuantizedRows, weight: Array, scales: Array) -> Array:
        """The layer's result from its quantized data."""
        return ScaledBlockwiseDense()(rows.values, rows.scales, rows.zero_points, weight, scales)


@dataclass(frozen=True)
class ScaledBlockwiseDense(ScaledDense, name="scaled_blockwise_dense"):
    """As its base, with scales of shape [units, blocks]."""

    def canonicalize(self, values: Array, row_scales: Array, zeros: Array, weight: Array, scales: Array) -> Array:
        values, weight = (_by_block(operand, scales.shape[1]) for operand in (values, widened(weight, values)))

        def scaled_sum(sums: Array) -> Array:
            """From [blocks, rows, units] to [rows, units]."""
            by_unit = sums.astype(np.float32).transpose(2, 1, 0)
            return MatrixProduct(in_order=True)(by_unit, scales[:, None])[..., 0].transpose(1, 0)

        products = scaled_sum(batch_matmul(values, weight, 0, 0, 1, 1))
        weight_sums = scaled_sum(np.expand_dims(np.sum(weight, -1, np.int32), 1))
        return (products - zeros.astype(np.float32) * weight_sums) * row_scales


@dataclass(frozen=True)
class WeightOnlyDense(Blockwise, name="weight_only_dense"):
    """The float32 product with the dequantized weight. The data is not quantized."""

    in_order: bool = False  # as in `MatrixProduct`

    def result_type(self, data: TensorType, weight: TensorType, scales: TensorType) -> TensorType:
        return self.float_result(data, weight, scales)

    def canonicalize(self, data: Array, weight: Array, scales: Array) -> Array:
        weight = widened(weight, data)
        real = weight.astype(np.float32).reshape(*scales.shape, -1) * scales[..., None]
        return MatrixProduct(self.in_order)(data, real.reshape(weight.shape))


@dataclass(frozen=True)
class WeightRows(Blockwise, name="weight_rows"):
    """Some rows of a dense layer's dequantized weight, which is also an embedding table."""

    depth: int

    def result_type(self, rows: TensorType, weight: TensorType, scales: TensorType) -> TensorType:
        check_dtype(rows.dtype, ("int32",), "the rows")
        check_rank(rows, 1, "the rows")
        result = TensorType((*rows.shape, self.depth), "float32")
        self.float_result(result, weight, scales)
        return result

    def canonicalize(self, rows: Array, weight: Array, scales: Array) -> Array:
        return self.dequantized(take_packed(self.matrix(weight), rows), rows, scales)

    def matrix(self, weight: Array) -> Array:
        return as_matrix(weight, TensorType((self.depth,), "float32"))

    @staticmethod
    def dequantized(values: Array, rows: Array, scales: Array) -> Array:
        """From the integers of those rows."""
        row_scales = take_packed(scales, rows)
        real = values.astype(np.float32).reshape(*row_scales.shape, values.shape[1] // scales.shape[1])
        return (real * row_scales[..., None]).reshape(values.shape)


@dataclass(frozen=True)
class BlockwiseDense(Blockwise, name="blockwise_dense"):
    """The real product in float64. Each block also has a zero point z_w, and each row of the data one, z:

    (q - z) . (w - z_w) = q . w - z * sum(w) - z_w * sum(q - z)
    """

    input: Quantization | None  # of int8 data; float32 data is quantized row by row
    asymmetric: bool

    def result_type(self, data: TensorType, weight: TensorType, scales: TensorType, zeros: TensorType) -> TensorType:
        weight = widened_type(weight, data)
        check_dtype(data.dtype, ("int8",) if self.input else ("float32",), "data")
        check_dtype(weight.dtype, ("int8", "int16"), "the weight")
        require(zeros.shape == scales.shape, f"it has {list(scales.shape)} scales but {list(zeros.shape)} zero points")
        return TensorType(self.checked_shape(data, weight, scales), "float64")

    def canonicalize(self, data: Array, weight: Array, scales: Array, zeros: Array) -> Array:
        rows = self.rows(data)
        values, weight = (_by_block(operand, scales.shape[1]) for operand in (rows.values, widened(weight, data)))
        if weight.dtype == "int8":
            products = batch_matmul(values, weight, 0, 0, 1, 1)
        else:
            products = multiply_rows(values.astype(np.int64), weight.astype(np.int64))
        centred = rows.centre(products.astype(np.int64), np.expand_dims(np.sum(weight, -1, np.int64), 1))
        value_sums = np.sum(values.astype(np.int32) - rows.zero_points, -1, np.int32, keepdims=True)
        scales, zeros = (operand.astype(np.float64).transpose(1, 0)[:, None] for operand in (scales, zeros))
        terms = (centred.astype(np.float64) - zeros * value_sums.astype(np.float64)) * scales
        return np.sum(terms, 0) * rows.scales.astype(np.float64)

    def rows(self, data: Array) -> QuantizedRows:
        if self.input:
            return QuantizedRows(
                data, np.array(self.input.scale, np.float32), np.array(self.input.zero_point, np.int32)
            )
        return quantize_rows_with_offset(data) if self.asymmetric else quantize_rows(data, asymmetric=False)


def _by_block(matrix: Array, blocks: int) -> Array:
    """From [rows, depth] to [blocks, rows, depth / blocks]."""
    return matrix.reshape(matrix.shape[0], blocks, matrix.shape[1] // blocks).transpose(1, 0, 2)
