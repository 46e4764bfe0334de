"""The parts of a summary. Their fields are the keys of its JSON."""

from dataclasses import dataclass, field
from typing import Any

from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.runtime import TensorInfo


@dataclass(frozen=True)
class TensorEntry:
    """`scale` and `zero_point` are None for plain tensors, and tuples along `axis` when per channel."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | tuple[float, ...] | None = None
    zero_point: int | tuple[int, ...] | None = None
    axis: int | None = None
    index: int | None = None  # in its subgraph; None in an archive, and for a resource variable
    constant: bool = False
    variable: bool = False

    @classmethod
    def of_record(cls, tensor: TensorRecord, shape: tuple[int, ...]) -> "TensorEntry":
        quantization: tuple[Any, Any, int | None] = None, None, None
        if (stored := tensor.quantization) and stored.per_channel:
            quantization = stored.scales, stored.zero_points, stored.axis
        elif stored:
            quantization = stored.scale, stored.zero_point, None
        return cls(
            tensor.name, shape, tensor.dtype, *quantization, tensor.index, tensor.data is not None, tensor.is_variable
        )

    @classmethod
    def of_info(cls, tensor: TensorInfo) -> "TensorEntry":
        return cls(tensor.name, tensor.shape, tensor.dtype, tensor.scale, tensor.zero_point)


@dataclass(frozen=True)
class LayerEntry:
    """A layer of a file has operands and options, and one of an archive has kernels."""

    index: int
    operator: str
    name: str
    inputs: tuple[TensorEntry | None, ...] = ()  # None for one that is omitted
    outputs: tuple[TensorEntry, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    calls: tuple[int, ...] = ()  # subgraphs
    kernels: tuple[str, ...] = ()
    unsupported: str | None = None  # the reason


@dataclass(frozen=True)
class SubgraphEntry:
    index: int
    name: str
    inputs: tuple[TensorEntry, ...]
    outputs: tuple[TensorEntry, ...]
    states: tuple[TensorEntry, ...]
    layers: tuple[LayerEntry, ...]


@dataclass(frozen=True)
class Obstacle:
    """Why a subgraph cannot be compiled: `count` operators of one kind, or without `operator` an error of the whole."""

    subgraph: int
    reason: str
    operator: str | None = None
    count: int = 1
    first_layer: str | None = None
