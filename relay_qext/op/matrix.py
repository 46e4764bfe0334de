"""The fully connected layer, and the product of batches of matrices."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from relay_qext.graph import Array, TensorType, broadcast_shape, is_constant, multiply_rows
from relay_qext.graph.layouts import unmoved
from relay_qext.op.arguments import centred, check_rank, require
from relay_qext.op.layout import Order, Relayout
from relay_qext.op.linear import NO_BIAS, Linear, product_dtype, read_linear
from relay_qext.op.operator import Expression, constructor


@dataclass(frozen=True)
class Dense(Linear, name="dense"):
    units: int | None

    default_roundings: ClassVar[dict[str, str]] = {"int32": "FLOAT", "int64": "FLOAT"}

    def result_type(self, data: TensorType, weight: TensorType, bias: TensorType) -> TensorType:
        check_rank(weight, 2, "the weight")
        units, depth = weight.shape
        require(data.shape[-1:] == (depth,), f"the last axes of data {data} and weight {weight} differ")
        require(self.units in (None, units), f"units is {self.units}, but weight {weight} has {units}")
        return self.checked_result((*data.shape[:-1], units), units, data, weight, bias)

    def follow(self, order: Order, data: TensorType, weight: TensorType, bias: TensorType) -> Relayout | None:
        """Rows may come in any order, as long as the depth stays last."""
        if len(order) != data.rank or order[-1] != data.rank - 1:
            return None
        return Relayout(self, (order, unmoved(weight.rank), unmoved(bias.rank)), (order,))

    def canonicalize(self, data: Array, weight: Array, bias: Array) -> Array:
        dtype = product_dtype(data, weight)
        sums = multiply_rows(centred(data, self.input, dtype)[None], centred(weight, self.kernel, dtype))
        return self.finish(sums.reshape(*data.shape[:-1], weight.shape[0]), bias, data.dtype.name)


@constructor
def dense(
    data: Expression,
    weight: Expression,
    input_zero_point: Any,
    kernel_zero_point: Any,
    input_scale: Any,
    kernel_scale: Any,
    units: int | None = None,
    out_dtype: str | None = None,
    *,
    bias: Expression = None,
    output_scale: Any = None,
    output_zero_point: Any = None,
    activation: str | None = None,
    rounding: str | None = None,
    accumulator: str | None = None,
    compressed: bool = False,
) -> Expression:
    """[..., depth] by [units, depth], with one weight scale or one per unit.

    The result is the int32 sum. With `output_scale` it is requantized to the data's type, by default rounding FLOAT.
    With `compressed`, a microcontroller keeps weights that take few values as indices into tables.
    """
    shared = read_linear(
        (input_scale, input_zero_point),
        (kernel_scale, kernel_zero_point),
        (output_scale, output_zero_point),
        out_dtype,
        activation,
        rounding,
        accumulator,
    )
    layer = Dense(*shared, None if units is None else int(units), compressed=bool(compressed))
    return layer(data, weight, NO_BIAS if bias is None else bias)


def product_shape(left: TensorType, right: TensorType) -> tuple[int, ...]:
    """The shape of the product of [..., rows, depth] and [..., columns, depth]."""
    require(
        min(left.rank, right.rank) >= 2 and left.shape[-1] == right.shape[-1] > 0,
        f"cannot multiply the rows of {left} and {right}",
    )
    return (*broadcast_shape(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-2])


@dataclass(frozen=True)
class BatchMatMul(Linear, name="batch_matmul"):
    attribute_names: ClassVar = {"input": "x", "kernel": "y"}

    def result_type(self, left: TensorType, right: TensorType) -> TensorType:
        shape = product_shape(left, right)
        return self.checked_result(shape, shape[-1], left, right, TensorType.of(NO_BIAS))

    def canonicalize(self, left: Array, right: Array) -> Array:
        if is_constant(right) and math.prod(right.shape[:-2]) == 1:  # one constant matrix: a dense layer
            rounding = self.rounding_for(left.dtype.name) if self.output else None
            layer = replace(Dense(**vars(self), units=None), rounding=rounding)
            result = layer(left, right.reshape(right.shape[-2:]), NO_BIAS)
            return result.reshape(product_shape(TensorType.of(left), TensorType.of(right)))
        dtype = product_dtype(left, right)
        sums = multiply_rows(centred(left, self.input, dtype), centred(right, self.kernel.along(-2), dtype))
        return self.finish(sums, NO_BIAS, left.dtype.name)


@constructor
def batch_matmul(
    x: Expression,
    y: Expression,
    x_zero_point: Any,
    y_zero_point: Any,
    x_scale: Any,
    y_scale: Any,
    out_dtype: str | None = None,
    *,
    output_scale: Any = None,
    output_zero_point: Any = None,
    rounding: str | None = None,
    accumulator: str | None = None,
) -> Expression:
    """[..., rows, depth] by [..., columns, depth], whose leading axes broadcast. `y` may have a scale per column.

    The result is the int32 sum. With `output_scale` it is requantized to the type of `x`, by default rounding DOUBLE,
    or WIDE from a 64-bit accumulator.
    """
    quantizations = (x_scale, x_zero_point), (y_scale, y_zero_point), (output_scale, output_zero_point)
    return BatchMatMul(*read_linear(*quantizations, out_dtype, None, rounding, accumulator))(x, y)
