"""A TFLite file as a plain typed graph. Records compare and hash by identity."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from relay_qext.quant.packed_matrix import Matrix
from relay_qext.quant.parameters import Quantization


@dataclass(frozen=True, eq=False)
class BlockQuantization:
    """real = scale * (value - zero point), with one of each for every block. Both arrays have the tensor's rank."""

    block_shape: tuple[int, ...]
    scales: NDArray[Any] = field(repr=False)
    zero_points: NDArray[Any] | None = field(repr=False)  # None stands for zeros
    has_block_shape: bool  # whether the file gives a shape, or only a size along the last axis; their kernels differ


@dataclass(frozen=True, eq=False)
class TensorRecord:
    """One tensor of a subgraph, in which its name is unique.

    `shape_signature` has -1 for each open dimension. `dtype` is NumPy's name where there is one, and otherwise
    the schema's in lower case. `data` is set for constants only, and is dense, aligned and read-only: integers
    narrower than a byte are widened to one, bfloat16 to float32, and strings are `bytes` objects. A large matrix
    of such narrow integers is a `PackedMatrix`, which `np.asarray` widens.
    """

    index: int
    name: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]
    dtype: str
    quantization: Quantization | None
    data: Matrix | None = field(repr=False)
    is_variable: bool
    is_sparse: bool = False  # whether the file stores it sparsely; `data` is dense either way
    blocks: BlockQuantization | None = None  # in place of `quantization`
    unsupported: str = ""  # why it cannot be used. That stops only a conversion that reaches it.
    is_compressed: bool = False  # for TFLite Micro. Either `data` is already expanded, or a DECODE operator gives it

    @property
    def is_packed(self) -> bool:
        """Whether the file spends less than a byte on each value."""
        return self.is_compressed or self.dtype in ("int2", "int4", "uint4")


@dataclass(frozen=True, eq=False)
class OperatorRecord:
    """One operator, named by its builtin name or its custom code. An omitted optional input is None."""

    index: int
    name: str
    is_custom: bool
    inputs: tuple[TensorRecord | None, ...]
    outputs: tuple[TensorRecord, ...]
    intermediates: tuple[TensorRecord, ...]
    options: Mapping[str, Any]
    raw_options: bytes = field(default=b"", repr=False)  # a custom operator's options, as the file stores them
    version: int = 1
    unsupported: str = ""  # why no converter may take it. That stops only a conversion that reaches it.

    @property
    def builtin(self) -> str:
        """The name to match on: empty for a custom operator, whose code may be any text, even a builtin's name."""
        return "" if self.is_custom else self.name


@dataclass(frozen=True, eq=False)
class SubgraphRecord:
    """One function of the model, with its operators in the order in which they run."""

    index: int
    name: str
    tensors: tuple[TensorRecord, ...] = field(repr=False)
    inputs: tuple[TensorRecord, ...]
    outputs: tuple[TensorRecord, ...]
    operators: tuple[OperatorRecord, ...] = field(repr=False)
    unsupported: str = ""  # why it cannot be converted


@dataclass(frozen=True, eq=False)
class SignatureNames:
    """What a signature calls its inputs and outputs, by each tensor's index."""

    inputs: dict[int, str]
    outputs: dict[int, str]


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A whole file. `signatures` maps each signature's key to the index of its subgraph."""

    subgraphs: tuple[SubgraphRecord, ...]
    signatures: dict[str, int]
    content: bytes = field(repr=False)
    signature_names: dict[str, SignatureNames] = field(default_factory=dict, repr=False)
