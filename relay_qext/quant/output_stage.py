"""The last step of every quantized operator: add the output's zero point, and clamp."""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array
from relay_qext.quant.fixed_point import limits, round_ties_away
from relay_qext.quant.parameters import Quantization

# The real bounds of each fused activation.
ACTIVATIONS: dict[str | None, tuple[float | None, float | None]] = {
    None: (None, None),
    "RELU": (0.0, None),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


@dataclass(frozen=True)
class OutputStage:
    """Calling it adds `zero_point`, clamps to [low, high] and converts to `dtype`."""

    dtype: str
    zero_point: int
    low: int
    high: int

    @classmethod
    def of(
        cls, dtype: str, quantization: Quantization, activation: str | None = None, ties_to_even: bool = False
    ) -> "OutputStage":
        """An activation's bounds are quantized in float32, and only ever narrow the type's range.

        Their ties go away from the zero point. With `ties_to_even`, that is added first, also in float32.
        """
        low, high = limits(dtype)

        def quantized(bound: float | None, default: int) -> int:
            if bound is None:
                return default
            steps = np.clip(np.float32(bound) / np.float32(quantization.scale), -(2.0**31), 2.0**31)
            point = quantization.zero_point
            level = np.rint(np.float32(steps) + np.float32(point)) if ties_to_even else point + round_ties_away(steps)
            return min(max(int(level), low), high)

        real_low, real_high = ACTIVATIONS[activation]
        return cls(dtype, quantization.zero_point, quantized(real_low, low), quantized(real_high, high))

    def clamp(self, value: Array) -> Array:
        """The clamp and the conversion alone, for a value that already includes the zero point."""
        least, greatest = limits(value.dtype)
        value = np.maximum(value, self.low) if self.low > least else value
        return (np.minimum(value, self.high) if self.high < greatest else value).astype(self.dtype)

    def __call__(self, value: Array) -> Array:
        return self.clamp(value + self.zero_point)


def activate(value: Array, activation: str | None, dtype: str = "float32") -> Array:
    """A layer's fused activation. Where it sets no bound, the largest float of `dtype` is one. NaN passes."""
    value = clamp_real(value, activation)
    if value.dtype != "float32":
        return value
    low, high = ACTIVATIONS[activation]
    largest = np.float32(np.finfo(dtype).max)
    value = np.maximum(-largest, value) if low is None else value
    return np.minimum(largest, value) if high is None else value


def clamp_real(value: Array, activation: str | None) -> Array:
    """An activation's own bounds, on floats or plain integers."""
    low, high = ACTIVATIONS[activation]
    if low is not None:
        value = np.maximum(np.array(int(low)).astype(value.dtype), value)
    return value if high is None else np.minimum(np.array(high).astype(value.dtype), value)
