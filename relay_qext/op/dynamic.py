"""Dynamic-range products: float32 data by int8 weights, with the data quantized as the model runs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from relay_qext.graph import Array, Convolution, Pair, TensorType
from relay_qext.op.arguments import check_dtype, check_rank, require
from relay_qext.op.convolution import conv2d
from relay_qext.op.matrix import batch_matmul, dense, product_shape
from relay_qext.op.operator import Operator
from relay_qext.quant.dynamic import ROW_QUANTIZERS, QuantizedRows
from relay_qext.quant.packed_matrix import widened, widened_type


@dataclass(frozen=True)
class DynamicRange(Operator):
    scales: tuple[float, ...]  # of the weight: one, or one for each output channel
    quantizer: str  # of the data: a key of ROW_QUANTIZERS

    @property
    def weight_scales(self) -> Array:
        return np.array(self.scales, np.float32)

    def checked_result(self, shape: tuple[int, ...], data: TensorType, weight: TensorType) -> TensorType:
        check_dtype(data.dtype, ("float32",), "data")
        check_dtype(weight.dtype, ("int8",), "the weight")
        require(
            len(self.scales) in (1, shape[-1]),
            f"the weight takes one scale, or one for each of {shape[-1]} output channels, got {len(self.scales)}",
        )
        return TensorType(shape, "float32")


@dataclass(frozen=True)
class DynamicDense(DynamicRange, name="dynamic_dense"):
    """[..., rows, depth] by [units, depth], which may be packed. Each row of the data has its own quantization."""

    def result_type(self, data: TensorType, weight: TensorType) -> TensorType:
        weight = widened_type(weight, data)
        return self.checked_result(product_shape(data, weight), data, weight)

    def canonicalize(self, data: Array, weight: Array) -> Array:
        return self.multiply(ROW_QUANTIZERS[self.quantizer](data, (-1,)), weight)

    def multiply(self, rows: QuantizedRows, weight: Array) -> Array:
        """The layer's result from its quantized data."""
        return ScaledDense()(rows.values, rows.scales, rows.zero_points, weight, self.weight_scales)


@dataclass(frozen=True)
class ScaledDense(Operator, name="scaled_dense"):
    """What is left of a dynamic-range dense layer once its data is quantized. It takes the parts of `QuantizedRows`."""

    def result_type(
        self, values: TensorType, row_scales: TensorType, zeros: TensorType, weight: TensorType, scales: TensorType
    ) -> TensorType:
        weight = widened_type(weight, values)
        check_dtype(values.dtype, ("int8",), "data")
        check_dtype(weight.dtype, ("int8",), "the weight")
        return TensorType(product_shape(values, weight), "float32")

    def canonicalize(self, values: Array, row_scales: Array, zeros: Array, weight: Array, scales: Array) -> Array:
        weight = widened(weight, values)
        sums = dense(values, weight, 0, 0, 1, 1)
        return QuantizedRows(values, row_scales, zeros).to_real(sums, np.sum(weight, -1, np.int32), scales)


@dataclass(frozen=True)
class DynamicBatchMatMul(DynamicRange, name="dynamic_batch_matmul"):
    """[..., rows, depth] by [..., units, depth], whose leading axes broadcast."""

    def result_type(self, data: TensorType, weight: TensorType) -> TensorType:
        return self.checked_result(product_shape(data, weight), data, weight)

    def canonicalize(self, data: Array, weight: Array) -> Array:
        rows = ROW_QUANTIZERS[self.quantizer](data, (-1,))
        sums = batch_matmul(rows.values, weight, 0, 0, 1, 1)
        return rows.to_real(sums, np.expand_dims(np.sum(weight, -1, np.int32), -2), self.weight_scales)


@dataclass(frozen=True)
class DynamicConv2D(DynamicRange, name="dynamic_conv2d"):
    """NHWC by OHWI. Each image of the batch has its own quantization."""

    strides: Pair
    dilation: Pair
    padding: tuple[Pair, ...]  # before and after the rows, then the columns
    scales_in_turn: bool  # whether a sum is multiplied by the weight's scale and then the data's, or by their product

    def result_type(self, data: TensorType, weight: TensorType) -> TensorType:
        check_rank(data, 4, "data")
        check_rank(weight, 4, "the weight")
        shape = tuple(size + sum(widths) for size, widths in zip(data.shape, self._pad_widths(), strict=True))
        sums = Convolution(self.strides, self.dilation).infer(TensorType(shape, weight.dtype), weight)
        return self.checked_result(sums.shape, data, weight)

    def canonicalize(self, data: Array, weight: Array) -> Array:
        images = ROW_QUANTIZERS[self.quantizer](data, (1, 2, 3))
        values, padding = images.values, np.transpose(self.padding).ravel()
        if self.quantizer != "SYMMETRIC" and padding.any():
            # The padding must be the zero point z, which is known only at run time, but `pad` takes a constant.
            # So pad q ^ z with 0, and XOR again: (q ^ z) ^ z is q, and 0 ^ z is z.
            zero_points = images.zero_points.astype(np.int8)
            values = np.pad(values ^ zero_points, self._pad_widths()) ^ zero_points
            padding = np.zeros_like(padding)
        window: dict[str, Any] = {"strides": self.strides, "padding": padding, "dilation": self.dilation}
        groups = data.shape[3] // weight.shape[3]
        sums = conv2d(values, weight, 0, 0, 1, 1, groups=groups, data_layout="NHWC", kernel_layout="OHWI", **window)
        weight_sums = np.sum(weight, (1, 2, 3), np.int32)
        if self.scales_in_turn:
            return images.centre(sums, weight_sums).astype(np.float32) * self.weight_scales * images.scales
        return images.to_real(sums, weight_sums, self.weight_scales)

    def _pad_widths(self) -> list[Pair]:
        return [(0, 0), *self.padding, (0, 0)]
