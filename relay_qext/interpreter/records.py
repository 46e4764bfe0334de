"""What the compiler's process tells the application's about a file. The cache stores these records."""

from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from relay_qext.runtime.manifest import Manifest

Shape: TypeAlias = tuple[int, ...]
Resource: TypeAlias = tuple[str, str]  # a resource variable's container and name


class TensorDescription(NamedTuple):
    """A tensor as the file declares it, before the reader has put anything right."""

    name: str
    shape: Shape
    shape_signature: Shape  # empty if the file gives none
    dtype: type | None  # NumPy's scalar type, where LiteRT has one for it
    scales: NDArray[Any]
    zero_points: NDArray[Any]
    quantized_dimension: int
    block_size: int | None  # None unless it is blockwise
    sparsity: dict[str, Any]
    is_constant: bool
    is_variable: bool


class SubgraphDescription(NamedTuple):
    tensors: tuple[TensorDescription, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Signature(NamedTuple):
    subgraph: int
    inputs: dict[str, int]  # each tensor's index, by its name in the signature
    outputs: dict[str, int]


class FileDescription(NamedTuple):
    subgraphs: tuple[SubgraphDescription, ...]
    signatures: dict[str, Signature]


class Compiled(NamedTuple):
    """One subgraph's code for one set of input shapes. Its constants travel beside it."""

    manifest: Manifest
    code: bytes
    outputs: tuple[int, ...]  # the tensor that each of the manifest's outputs is
    variables: dict[int, int]  # the position among the manifest's states, by the index of a variable tensor
    resources: dict[Resource, int]  # likewise, for the resource variables that outlive a run
    needs: frozenset[Resource]  # those of them that an earlier run must have assigned
    shapes: dict[int, Shape]  # of the tensors, where they differ from the file's
