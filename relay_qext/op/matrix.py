"""The fully connected layer."""

from dataclasses import dataclass
from typing import Any, ClassVar

from relay_qext.host.graph import Array, TensorType, multiply_rows
from relay_qext.host.layouts import unmoved
from relay_qext.op.arguments import centred, check_rank, require
from relay_qext.op.layout import Order, Relayout
from relay_qext.op.linear import NO_BIAS, Linear, product_dtype, read_linear
from relay_qext.op.operator import Expression, constructor


@dataclass(frozen=True)
class Dense(Linear, name="dense", arity=3):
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
) -> Expression:
    """[..., depth] by [units, depth], with one weight scale or one per unit.

    The result is the int32 sum. With `output_scale` it is requantized to the data's type, by default rounding FLOAT.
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
    return Dense(*shared, None if units is None else int(units))(data, weight, NO_BIAS if bias is None else bias)
