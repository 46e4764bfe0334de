"""An operator's fields as the named attributes of its calls, and back.

A field is one attribute of the same name, except for quantizations, which take the argument names of `qnn.op`:

    input: Quantization                 input_scale, input_zero_point, and input_axis unless that is 0
    inputs: tuple[Quantization, ...]    input_scales, input_zero_points

A field stays one attribute where those names are taken, or cannot say all that it holds.
"""

from dataclasses import MISSING, Field, dataclass, fields
from typing import Any, ClassVar, Self

from relay_qext.errors import OperatorError
from relay_qext.quant.parameters import Quantization

Attributes = dict[str, Any]  # of plain Python values


@dataclass(frozen=True)
class NamedAttributes:
    """An operator overrides the two methods if Relay's has attributes that are no field."""

    attribute_names: ClassVar[dict[str, str]] = {}  # for the fields that Relay calls otherwise
    axis_attributes: ClassVar[dict[str, str]] = {}  # for the quantizations whose axis Relay always shows

    def to_attributes(self) -> Attributes:
        attributes = self._shown_axes()
        names = {self.attribute_names.get(field.name, field.name): field for field in fields(self)}
        for name, field in names.items():
            parts = self._parts(name, field, attributes)
            is_free = parts and not any(part in names or part in attributes for part in parts)
            attributes |= parts if is_free else {name: getattr(self, field.name)}
        return attributes

    @classmethod
    def from_attributes(cls, attributes: Attributes) -> Self:
        """Takes each attribute out of `attributes` as it is read."""
        axes = {name: attributes.pop(name, -1) for name in set(cls.axis_attributes.values())}
        names = {cls.attribute_names.get(field.name, field.name): field for field in fields(cls)}
        values = {field.name: attributes.pop(name) for name, field in names.items() if name in attributes}
        for name, field in names.items():
            if field.name in values:
                continue
            if f"{name}_scale" in attributes:
                values[field.name] = _take_quantization(attributes, name, axes.get(cls.axis_attributes.get(name, "")))
            elif f"{name.removesuffix('s')}_scales" in attributes:
                values[field.name] = _take_quantizations(attributes, name.removesuffix("s"))
            elif field.default is MISSING and field.default_factory is MISSING:
                raise OperatorError(
                    f"the attribute {name + '_scale' if _is_quantization(field) else name!r} is missing"
                )
        if attributes:
            raise OperatorError(f"there is no attribute {min(attributes)!r}")
        return cls(**values)

    def _shown_axes(self) -> Attributes:
        """Where nothing is quantized per channel, the axis is Relay's default."""
        axes = dict.fromkeys(self.axis_attributes.values(), -1)
        for field, name in reversed(self.axis_attributes.items()):
            if (quantization := getattr(self, field)).per_channel:
                axes[name] = quantization.axis
        return axes

    def _parts(self, name: str, field: Field[Any], axes: Attributes) -> Attributes:
        """The attributes of a field that holds quantizations. Any other field has none."""
        value = getattr(self, field.name)
        if value is None and _is_quantization(field):
            return {f"{name}_scale": None, f"{name}_zero_point": None}
        if isinstance(value, Quantization):
            parts = {f"{name}_scale": _unwrapped(value.scales), f"{name}_zero_point": _unwrapped(value.zero_points)}
            if name in self.axis_attributes:
                is_implied = not value.per_channel or value.axis == axes[self.axis_attributes[name]]
            else:
                is_implied = value.axis == 0
            return parts if is_implied else parts | {f"{name}_axis": value.axis}
        if type(value) in (tuple, list) and value and all(map(_is_per_tensor, value)):
            stem = name.removesuffix("s")
            scales, zero_points = zip(*((item.scale, item.zero_point) for item in value), strict=True)
            return {f"{stem}_scales": scales, f"{stem}_zero_points": zero_points}
        return {}


def take(attributes: Attributes, name: str) -> Any:
    if name not in attributes:
        raise OperatorError(f"the attribute {name!r} is missing")
    return attributes.pop(name)


def _take_quantization(attributes: Attributes, name: str, shown_axis: int | None) -> Quantization | None:
    scale, zero_point = take(attributes, f"{name}_scale"), take(attributes, f"{name}_zero_point")
    if scale is None:
        return None
    quantization = _quantization(name, scale, 0 if zero_point is None else zero_point)
    implied_axis = shown_axis if shown_axis is not None and quantization.per_channel else 0
    return quantization.along(attributes.pop(f"{name}_axis", implied_axis))


def _take_quantizations(attributes: Attributes, stem: str) -> tuple[Quantization, ...]:
    scales, zero_points = (_wrapped(take(attributes, f"{stem}_{part}")) for part in ("scales", "zero_points"))
    if len(scales) != len(zero_points):
        raise OperatorError(f"got {len(scales)} {stem}_scales but {len(zero_points)} {stem}_zero_points")
    return tuple(_quantization(stem, *pair) for pair in zip(scales, zero_points, strict=True))


def _quantization(name: str, scale: Any, zero_point: Any) -> Quantization:
    scales, zero_points = _wrapped(scale), _wrapped(zero_point)
    if not (scales and set(map(type, scales)) <= {int, float}):
        raise OperatorError(f"{name}_scale must be one or more numbers, got {scale!r}")
    if set(map(type, zero_points)) != {int}:
        raise OperatorError(f"{name}_zero_point must be one or more integers, got {zero_point!r}")
    return Quantization(tuple(map(float, scales)), zero_points)


def _wrapped(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _unwrapped(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 else values


def _is_per_tensor(value: Any) -> bool:
    return isinstance(value, Quantization) and not value.per_channel and value.axis == 0


def _is_quantization(field: Field[Any]) -> bool:
    return field.type in (Quantization, Quantization | None)
