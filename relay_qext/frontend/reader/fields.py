"""Which fields a flatbuffer table holds. An accessor cannot see a field that is newer than itself; the vtable can.

Fields are numbered from 0 in the schema's order, and a new one is always added at the end.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from flatbuffers.number_types import SOffsetTFlags, VOffsetTFlags
from flatbuffers.table import Table
from numpy.typing import NDArray

from relay_qext.errors import UnsupportedError

# How many fields each table has in the schema of LiteRT 2.4.1. An options table that is not listed has none.
_TABLES_BY_FIELD_COUNT = {
    1: "ArgMaxOptions ArgMinOptions BucketizeOptions CallOnceOptions CallOptions DepthToSpaceOptions DivOptions "
    "EmbeddingLookupSparseOptions GeluOptions L2NormOptions LSHProjectionOptions LeakyReluOptions "
    "MirrorPadOptions MulOptions OneHotOptions ReduceWindowOptions ReducerOptions ReshapeOptions ShapeOptions "
    "SoftmaxOptions SpaceToDepthOptions SparseToDenseOptions SplitOptions SplitVOptions SqueezeOptions "
    "StablehloBroadcastInDimOptions StablehloCaseOptions StablehloConcatenateOptions "
    "StablehloDynamicSliceOptions StablehloIotaOptions StablehloRngBitGeneratorOptions "
    "StablehloTransposeOptions UniqueOptions",
    2: "AddOptions CastOptions ConcatenationOptions CumsumOptions GatherOptions IfOptions PackOptions RNNOptions "
    "RandomOptions ResizeNearestNeighborOptions ReverseSequenceOptions StablehloCompareOptions "
    "StablehloReduceOptions StablehloWhileOptions SubOptions UnpackOptions VarHandleOptions WhileOptions",
    3: "BatchMatMulOptions Buffer ConcatEmbeddingsOptions HashtableOptions SVDFOptions SequenceRNNOptions "
    "SkipGramOptions SparsityParameters StablehloPadOptions StablehloSliceOptions StablehloSortOptions",
    4: "BidirectionalSequenceRNNOptions BlockwiseQuantization FakeQuantOptions LocalResponseNormalizationOptions "
    "OperatorCode ResizeBilinearOptions",
    5: "LSTMOptions StableHLOCompositeOptions StablehloDotGeneralOptions TransposeConvOptions",
    6: "BidirectionalSequenceLSTMOptions DimensionMetadata FullyConnectedOptions Pool2DOptions "
    "StablehloCustomCallOptions StablehloGatherOptions StablehloReduceWindowOptions StridedSliceOptions "
    "SubGraph UnidirectionalSequenceLSTMOptions",
    7: "Conv2DOptions DepthwiseConv2DOptions QuantizationParameters StablehloScatterOptions",
    8: "Conv3DOptions",
    10: "Model",
    11: "Tensor",
    14: "Operator",
    17: "StablehloConvolutionOptions",
}
FIELD_COUNTS = {name: count for count, names in _TABLES_BY_FIELD_COUNT.items() for name in names.split()}

_VTABLE_HEADER_BYTES = 4


def check_known_fields(table: Table, name: str) -> None:
    """Refuse a table that holds a field from a newer schema, since that may change what the others mean."""
    field = first_stored_field(table, FIELD_COUNTS.get(name, 0))
    if field is not None:
        raise UnsupportedError(f"its {name} table holds field {field}, which is newer than the schema that we know")


def first_stored_field(table: Table, start: int = 0) -> int | None:
    """The number of the first field from `start` on that the table holds, if there is one."""
    vtable = table.Pos - table.Get(SOffsetTFlags, table.Pos)
    count = (table.Get(VOffsetTFlags, vtable) - _VTABLE_HEADER_BYTES) // 2
    if count <= start:
        return None
    stored = np.flatnonzero(np.frombuffer(table.Bytes, "<u2", count - start, vtable + _slot(start)))
    return start + int(stored[0]) if stored.size else None


def scalar_field(table: Table, field: int, flags: Any) -> int:
    """A field for which the `tflite` package has no accessor, or 0. `flags` is its type in `number_types`."""
    return int(table.GetSlot(_slot(field), 0, flags))


def vector_field(table: Table, field: int, flags: Any) -> NDArray[Any]:
    """Likewise a vector, which is empty if absent."""
    offset = table.Offset(_slot(field))
    return np.asarray(table.GetVectorAsNumpy(flags, offset) if offset else ())


def table_vector_field(table: Table, field: int) -> Iterator[Table]:
    """Likewise the tables in a vector."""
    if offset := table.Offset(_slot(field)):
        for index in range(table.VectorLen(offset)):
            yield Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index))


def _slot(field: int) -> int:
    return _VTABLE_HEADER_BYTES + 2 * field
