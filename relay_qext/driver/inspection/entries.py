"""The parts of a summary. Their fields are the keys of its JSON."""

from dataclasses import dataclass, field, replace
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
        entry = cls(
            tensor.name,
            shape,
            tensor.dtype,
            index=tensor.index,
            constant=tensor.data is not None,
            variable=tensor.is_variable,
        )
        quantization = tensor.quantization
        if not quantization:
            return entry
        if quantization.per_channel:
            return replace(
                entry, scale=quantization.scales, zero_point=quantization.zero_points, axis=quantization.axis
            )
        return replace(entry, scale=quantization.scale, zero_point=quantization.zero_point)

    @classmethod
    def of_info(cls, tensor: TensorInfo) -> "TensorEntry":
        return cls(tensor.name, tensor.shape, tensor.dtype, tensor.scale, tensor.zero_point)


@dataclass(frozen=True)
class LayerEntry:
    """A layer of a TFLite file has operands and options; a layer of an archive has kernels instead."""

    index: int
    operator: str
    name: str
    inputs: tuple[TensorEntry | None, ...] = ()  # None for one that is omitted
    outputs: tuple[TensorEntry, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    calls: tuple[int, ...] = ()  # the indices of the subgraphs that it calls
    kernels: tuple[str, ...] = ()
    unsupported: str | None = None  # the reason
    rounding: str | None = None  # where the arithmetic's is not the reference's
    in_runtime: bool = True  # whether the arithmetic's runtime has a kernel for it; if not, it takes the reference's
    runtime_fault: str | None = None  # what that kernel gets wrong, where we compute what the file declares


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
    """Why a subgraph cannot be compiled: `count` uses of `operator`, or if that is None, the subgraph as a whole."""

    subgraph: int
    reason: str
    operator: str | None = None
    count: int = 1
    first_layer: str | None = None
