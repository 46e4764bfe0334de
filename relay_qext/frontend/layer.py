"""What a converter sees of one TFLite operator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.records import OperatorRecord, TensorRecord
from relay_qext.frontend.validation import quoted
from relay_qext.host.graph import Array, is_constant
from relay_qext.quant.output_stage import ACTIVATIONS

# A scale and a zero point, or one of each for every channel: two arguments of a `qext.op` function.
ScaleAndZeroPoint = tuple[Any, Any]


@dataclass(frozen=True)
class Layer:
    """`inputs` holds a tensor or a constant array for each input, and None for one that is omitted."""

    record: OperatorRecord
    inputs: tuple[Array, ...]

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def options(self) -> Mapping[str, Any]:
        return self.record.options

    @property
    def output(self) -> TensorRecord:
        return self.record.outputs[0]

    def optional(self, index: int) -> Array:
        return self.inputs[index] if index < len(self.inputs) else None

    def tensor(self, index: int) -> TensorRecord:
        """What the file says of an input."""
        record = self.record.inputs[index] if index < len(self.inputs) else None
        if record is None:
            raise ModelError(f"input {index} is missing")
        return record

    def constant(self, index: int, what: str) -> NDArray[Any]:
        """An input that must be known at compile time."""
        name = self.tensor(index).name
        if not is_constant(self.inputs[index]):
            raise UnsupportedError(f"its {what} {quoted(name)} depends on the model's input")
        return np.asarray(self.inputs[index])

    def integers(self, index: int, what: str) -> list[int]:
        value = self.constant(index, what)
        if value.dtype.kind not in "iu":
            raise ModelError(f"its {what} must be integers, got {value.dtype}")
        return [int(entry) for entry in value.ravel()]

    def quantized(self, index: int) -> ScaleAndZeroPoint:
        return scale_and_zero_point(self.tensor(index))

    def quantized_output(self, index: int = 0) -> ScaleAndZeroPoint:
        return scale_and_zero_point(self.record.outputs[index])

    @property
    def activation(self) -> str | None:
        """The fused activation. The reference kernels apply those that clamp, and ignore the others."""
        name: str = self.options["fused_activation_function"]
        return name if name in ACTIVATIONS else None


def scale_and_zero_point(tensor: TensorRecord) -> ScaleAndZeroPoint:
    quantization = tensor.quantization
    if quantization is None:
        raise ModelError(f"the {tensor.dtype} tensor {quoted(tensor.name)} has no scale")
    if quantization.per_channel:
        return quantization.scales, quantization.zero_points
    return quantization.scale, quantization.zero_point
