"""Reading constructors' arguments, and the checks that many type rules make."""

from collections.abc import Collection
from typing import Any

from relay_qext.errors import OperatorError
from relay_qext.graph import Array, Pair, TensorType, normalize_axis
from relay_qext.graph.layouts import permutation as permutation
from relay_qext.op.binding.registration import constant_value
from relay_qext.op.regularity import check_regularity
from relay_qext.quant.output_stage import ACTIVATIONS
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import ROUNDINGS

EIGHT_BIT = ("int8", "uint8")
QUANTIZED = (*EIGHT_BIT, "int16")


def require(condition: object, message: str) -> None:
    if not condition:
        raise OperatorError(message)


def read_quantization(scale: Any, zero_point: Any, axis: int = -1) -> Quantization:
    """A checked `Quantization`, from a scale and a zero point that are numbers, arrays or constants of the host."""
    scale, zero_point = constant_value(scale), constant_value(zero_point)
    require(scale is not None and zero_point is not None, "each scale and zero point must be given as a constant")
    quantization = Quantization.of(scale, zero_point, axis)
    return quantization if quantization.per_channel else quantization.along(0)


def read_choice(value: Any, choices: Collection[Any], what: str) -> Any:
    """One of a set of names, in any case. Relay spells "no choice" as the string "None"."""
    name = None if value is None or str(value).upper() == "NONE" else str(value).upper()
    require(name in choices, f"{what} must be one of {', '.join(map(str, choices))}, got {value!r}")
    return name


def read_activation(activation: Any) -> str | None:
    name: str | None = read_choice(activation, ACTIVATIONS, "activation")
    return name


def read_rounding(rounding: Any) -> str | None:
    """None leaves the choice to the operator."""
    name: str | None = read_choice(rounding, (None, *ROUNDINGS), "rounding")
    return name


def read_pair(value: Any, what: str) -> Pair:
    """Height and width, both positive, from one number or two."""
    sizes = [int(size) for size in value] if isinstance(value, Collection) else [int(value)]
    require(len(sizes) in (1, 2) and min(sizes) > 0, f"{what} must be one or two positive numbers, got {sizes}")
    return sizes[0], sizes[-1]


def read_padding(value: Any) -> tuple[int, int, int, int]:
    """Top, left, bottom and right, from one, two or four numbers."""
    sizes = [int(size) for size in value] if isinstance(value, Collection) else [int(value)]
    require(len(sizes) in (1, 2, 4) and min(sizes) >= 0, f"padding must be 1, 2 or 4 sizes, got {sizes}")
    top, left, bottom, right = sizes * (4 // len(sizes))
    return top, left, bottom, right


def read_layout(layout: str, axes: str, what: str = "layout") -> str:
    require(sorted(layout) == sorted(axes), f"{what} must be a permutation of {axes}, got {layout!r}")
    return str(layout)


def shape_in(layout: str, shape: tuple[int, ...], source: str) -> tuple[int, ...]:
    """Reorder a shape from the layout `source` to `layout`."""
    return tuple(shape[axis] for axis in permutation(source, layout))


def check_dtype(dtype: str, allowed: Collection[str], what: str) -> None:
    require(dtype in allowed, f"{what} must be {' or '.join(allowed)}, got {dtype}")


def check_rank(tensor: TensorType, rank: int, what: str) -> None:
    require(tensor.rank == rank, f"{what} must have rank {rank}, got {tensor}")


def check_quantization(quantization: Quantization, tensor: TensorType, what: str, per_channel: bool = False) -> None:
    """Per-channel vectors must be as long as their axis, and the values must pass `check_regularity`."""
    for values, noun in (quantization.scales, "scale"), (quantization.zero_points, "zero point"):
        if len(values) > 1:
            require(per_channel, f"{what} takes one {noun}, got {len(values)}")
            size = tensor.shape[normalize_axis(quantization.axis, tensor.rank)]
            require(
                len(values) == size,
                f"{what} takes one {noun}, or {size} for axis {quantization.axis} of {tensor}, got {len(values)}",
            )
    check_regularity(quantization, tensor.dtype, what)


def check_output(quantization: Quantization, tensor: TensorType, per_channel: bool = False) -> TensorType:
    """As `check_quantization`, for an output, whose scale is a divisor. Returns `tensor`."""
    check_quantization(quantization, tensor, "the output", per_channel)
    check_regularity(quantization, tensor.dtype, "the output", is_output=True)
    return tensor


def centred(value: Array, quantization: Quantization, dtype: str = "int32") -> Array:
    """The value less its zero point."""
    return value.astype(dtype) - quantization.zero_point_array(value.ndim).astype(dtype)
