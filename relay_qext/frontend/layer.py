"""What a converter sees of one TFLite operator."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, TensorRecord
from relay_qext.frontend.reader.validation import quoted
from relay_qext.frontend.state import Memory, State
from relay_qext.graph import Array, is_constant
from relay_qext.quant.output_stage import ACTIVATIONS

if TYPE_CHECKING:
    from relay_qext.frontend.arithmetic.table import Arithmetic

# A scale and a zero point, or one of each for every channel: two arguments of a `qext.op` function.
ScaleAndZeroPoint = tuple[Any, Any]


class Context(Protocol):
    """What the layers of one conversion share."""

    model: ModelFile
    arithmetic: "Arithmetic"
    state: State
    check_numbers: Iterator[int]
    unsupported: dict[OperatorRecord, str]
    runtime_faults: dict[OperatorRecord, str]
    producers: dict[TensorRecord, "Layer"]

    def call(self, subgraph_index: int, arguments: Sequence[Array]) -> list[Array]: ...


@dataclass(frozen=True)
class Layer:
    """One operator of the file, with the values of its inputs.

    `inputs` holds a tensor or a constant array for each input, and None for one that is omitted.
    A method's `what` is the input's role, such as "axis", by which an error names it.
    """

    record: OperatorRecord
    inputs: tuple[Array, ...]
    context: Context

    @property
    def rounding(self) -> str | None:
        """What the chosen arithmetic asks of this layer. None is the reference's rounding."""
        return self.context.arithmetic.rounding(self)

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def options(self) -> Mapping[str, Any]:
        """A builtin operator's options by the schema's field names, or a custom operator's flexbuffer map."""
        return self.record.options

    @property
    def raw_options(self) -> bytes:
        """A custom operator's options as the file stores them, for those that are not a flexbuffer map."""
        return self.record.raw_options

    @property
    def output(self) -> TensorRecord:
        """What the file declares of the first output."""
        if not self.record.outputs:
            raise ModelError("it has no output")
        return self.record.outputs[0]

    def optional(self, index: int) -> Array:
        """An input's value, or None if the file omits it or ends the list before it."""
        return self.inputs[index] if index < len(self.inputs) else None

    def tensor(self, index: int) -> TensorRecord:
        """What the file declares of an input. Raises ModelError if the input is omitted."""
        record = self.record.inputs[index] if index < len(self.inputs) else None
        if record is None:
            raise ModelError(f"input {index} is missing")
        return record

    def producer(self, index: int) -> "Layer | None":
        """The layer whose output an input is, if there is one."""
        return self.context.producers.get(self.tensor(index))

    def constant(self, index: int, what: str) -> NDArray[Any]:
        """An input that must be known at compile time."""
        name = self.tensor(index).name
        if not is_constant(self.inputs[index]):
            raise UnsupportedError(f"its {what} {quoted(name)} depends on the model's input")
        return np.asarray(self.inputs[index])

    def integers(self, index: int, what: str) -> list[int]:
        """The elements of a constant integer input, flattened."""
        value = self.constant(index, what)
        if value.dtype.kind not in "iu":
            raise ModelError(f"its {what} must be integers, got {value.dtype}")
        return [int(entry) for entry in value.ravel()]

    def state(self, index: int, shape: tuple[int, ...]) -> Array:
        """The value of a variable input, in this shape. Its batch size may differ from the one in the file."""
        record = self.tensor(index)
        if not record.is_variable:
            raise ModelError(f"input {index}, {quoted(record.name)}, must be a variable tensor")
        batch, item_size = shape[0], max(1, math.prod(shape[1:]))
        if batch == 0 or math.prod(record.shape) % item_size != 0:
            raise ModelError(f"the state {quoted(record.name)} must have shape {list(shape)}, got {list(record.shape)}")
        size_differs = math.prod(record.shape) != math.prod(shape)
        return self.context.state.variable(record, shape if size_differs else None).reshape(shape)

    def update(self, index: int, value: Array) -> None:
        """Write a variable input."""
        values = self.context.state.values
        record = self.tensor(index)
        values[record] = value.reshape(values[record].shape)

    def recall(self, role: str, initial: NDArray[Any]) -> Array:
        """State that the operator keeps for itself: what `remember` last got for this role, or else `initial`."""
        return self.context.state.memory(Memory(self.record, role), self.output.name, initial)

    def remember(self, role: str, value: Array) -> None:
        self.context.state.values[Memory(self.record, role)] = value

    def note_runtime_fault(self, fault: str) -> None:
        """Say in one sentence what the runtime's kernel gets wrong in this layer, which we compute as declared.

        `verify` quotes the sentence if the two results differ.
        """
        self.context.runtime_faults.setdefault(self.record, fault)

    def quantized(self, index: int) -> ScaleAndZeroPoint:
        return scale_and_zero_point(self.tensor(index))

    def quantized_output(self, index: int = 0) -> ScaleAndZeroPoint:
        return scale_and_zero_point(self.record.outputs[index])

    @property
    def activation(self) -> str | None:
        """The fused activation if it is a clamp, and otherwise None: `convert_as_declared` applies the others."""
        name: str = self.options["fused_activation_function"]
        return name if name in ACTIVATIONS else None


def scale_and_zero_point(tensor: TensorRecord) -> ScaleAndZeroPoint:
    quantization = tensor.quantization
    if quantization is None:
        raise ModelError(f"the {tensor.dtype} tensor {quoted(tensor.name)} has no scale")
    if quantization.per_channel:
        return quantization.scales, quantization.zero_points
    return quantization.scale, quantization.zero_point
