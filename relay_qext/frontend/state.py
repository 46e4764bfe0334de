"""What a model keeps from one run to the next: variable tensors, resource variables, and operators' memories."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.reader.records import OperatorRecord, TensorRecord
from relay_qext.frontend.reader.validation import quoted
from relay_qext.graph import DTYPES, Array, Tensor, TensorType


class Memory(NamedTuple):
    """State that the file has no tensor for."""

    owner: OperatorRecord | TensorRecord
    role: str
    is_shared: bool = False  # with the memories of its name in other signatures


# A variable tensor, a resource variable's number, or a memory.
Key: TypeAlias = TensorRecord | int | Memory


def is_shared(key: Key) -> bool:
    """Whether all the signatures of a file see one value."""
    return isinstance(key, int) or (isinstance(key, Memory) and key.is_shared)


@dataclass(frozen=True)
class Declaration:
    """An input of `main` that holds what the last run left."""

    tensor: Tensor
    initial: NDArray[Any]


class State:
    """The value of every variable at the point that the conversion has reached."""

    def __init__(self, taken_names: set[str]) -> None:
        self.values: dict[Key, Array] = {}
        self.declared: dict[Key, Declaration] = {}
        self.resources: list[tuple[str, str]] = []  # container and name; a handle is a position in this list
        self._taken_names = taken_names
        self.goes_on: Array = None  # a converter sets this if the run may end with its layer
        # Each point at which a run may end early: whether it goes on, and the values so far.
        self._exits: list[tuple[Array, dict[Key, Array]]] = []

    def variable(self, record: TensorRecord, shape: tuple[int, ...] | None = None) -> Array:
        """A variable tensor's value. Until it is first written, it may take another shape than the file's."""
        declaration = self.declared.get(record)
        if declaration is None and record in self.values:  # an input, which is not kept between runs
            return self.values[record]
        is_unwritten = declaration is not None and self.values[record] is declaration.tensor
        if declaration is None or (is_unwritten and shape not in (None, declaration.tensor.shape)):
            if record.dtype not in DTYPES:
                raise UnsupportedError(f"{record.dtype} state")
            # The interpreter starts int8 state at its zero point, and all other state at 0.
            fill = record.quantization.zero_point if record.dtype == "int8" and record.quantization else 0
            initial = np.full(record.shape if shape is None else shape, fill).astype(record.dtype)
            self.declare(record, record.name, initial)
        return self.values[record]

    def memory(self, key: Memory, name: str, initial: NDArray[Any]) -> Array:
        if key not in self.declared:
            self.declare(key, f"{name}.{key.role}", initial)
        return self.values.setdefault(key, self.declared[key].tensor)

    def finish_layer(self) -> None:
        """If the layer has set `goes_on` and that is false, what later ones write to state and outputs is dropped."""
        if self.goes_on is not None:
            self._exits.append((self.goes_on, dict(self.values)))
            self.goes_on = None

    def held(self, output: TensorRecord, value: Array) -> Array:
        """An output of the model that has just been computed. If the run has ended, it is what it last was, or 0."""
        if not self._exits:
            return value
        key = Memory(output, "held")
        last = self.memory(key, output.name, np.zeros(value.shape, value.dtype))
        for goes_on, _ in self._exits:
            value = np.where(goes_on, value, last)
        self.values[key] = value
        return value

    def handle(self, container: str, name: str) -> int:
        """The number of a resource variable. It is assigned when the variable is first named."""
        if (container, name) not in self.resources:
            self.resources.append((container, name))
        return self.resources.index((container, name))

    def resource(self, handle: int) -> Array:
        if handle not in self.values:
            raise ModelError(f"it reads the variable {quoted(self.resource_name(handle))}, which nothing has assigned")
        return self.values[handle]

    def resource_name(self, handle: int) -> str:
        return self.resources[handle][1] if 0 <= handle < len(self.resources) else f"variable_{handle}"

    def declare(self, key: Key, name: str, initial: NDArray[Any]) -> None:
        name = self.declared[key].tensor.name if key in self.declared else self._unique_name(name)
        self.declared[key] = Declaration(Tensor(TensorType.of(initial), name=name), initial)
        self.values[key] = self.declared[key].tensor

    def final_values(self) -> list[Array]:
        """What each declared variable holds at the end of a run, which the next run starts from."""
        for key, declaration in self.declared.items():
            before, after = declaration.tensor.type, TensorType.of(self.values[key])
            if before != after:
                raise UnsupportedError(f"the state {quoted(declaration.tensor.name)} changes from {before} to {after}")
        return [self._final_value(key) for key in self.declared]

    def _final_value(self, key: Key) -> Array:
        value = self.values[key]
        for goes_on, values in reversed(self._exits):
            earlier = values.get(key, self.declared[key].tensor)
            value = value if earlier is value else np.where(goes_on, value, earlier)
        return value

    def _unique_name(self, name: str) -> str:
        while name in self._taken_names or not name:
            name += "_state"
        self._taken_names.add(name)
        return name
