"""A file's tensors and signatures as LiteRT reports them.

The reader has checked the file, but its records rename tensors and repair their quantization. So the details come from
the file's own tables.
"""

import struct
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags
from numpy.typing import NDArray

from relay_qext.errors import ModelError
from relay_qext.frontend.reader.blocks import BLOCK_SIZE, SCALES, ZERO_POINTS, blockwise_details
from relay_qext.frontend.reader.fields import scalar_field
from relay_qext.frontend.reader.records import ModelFile, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.schema import enum_names
from relay_qext.frontend.reader.validation import check_index, located, quoted
from relay_qext.interpreter.records import FileDescription, Signature, SubgraphDescription, TensorDescription
from relay_qext.quant.packed_matrix import Matrix

# What LiteRT reports for the types that NumPy does not know by the reader's name. It lists no tensor that has None.
_SCALAR_TYPES = {
    **dict.fromkeys(("int2", "int4", "float8_e4m3fn", "float8_e5m2"), np.int8),
    **dict.fromkeys(("resource", "variant"), np.object_),
    **dict.fromkeys(("bfloat16", "unknown")),
    "uint4": np.uint8,
    "string": np.bytes_,
}


def describe(model: ModelFile) -> FileDescription:
    root = tflite.Model.GetRootAs(model.content)
    try:
        subgraphs = tuple(_subgraph(root.Subgraphs(subgraph.index), subgraph) for subgraph in model.subgraphs)
        tables = map(root.SignatureDefs, range(root.SignatureDefsLength()))
        return FileDescription(subgraphs, dict(_signature(table, model) for table in tables))
    except (struct.error, IndexError, OverflowError, TypeError, ValueError) as error:
        raise ModelError("the model is corrupt: a signature or a tensor's details point outside it") from error


def read_constants(model: ModelFile) -> list[dict[int, NDArray[Any]]]:
    root = tflite.Model.GetRootAs(model.content)

    def value(subgraph: SubgraphRecord, tensor: TensorRecord, dense: Matrix) -> NDArray[Any]:
        if not tensor.is_sparse:
            return np.asarray(dense)
        # LiteRT gives the stored values alone.
        buffer = root.Buffers(root.Subgraphs(subgraph.index).Tensors(tensor.index).Buffer())
        start = buffer.Offset()
        stored = model.content[start : start + buffer.Size()] if buffer.DataIsNone() else buffer.DataAsNumpy()
        return np.frombuffer(stored, dense.dtype)

    return [
        {tensor.index: value(subgraph, tensor, tensor.data) for tensor in subgraph.tensors if tensor.data is not None}
        for subgraph in model.subgraphs
    ]


def _subgraph(table: tflite.SubGraph, subgraph: SubgraphRecord) -> SubgraphDescription:
    return SubgraphDescription(
        tuple(_tensor(table.Tensors(tensor.index), tensor, subgraph) for tensor in subgraph.tensors),
        tuple(tensor.index for tensor in subgraph.inputs),
        tuple(tensor.index for tensor in subgraph.outputs),
    )


def _tensor(table: tflite.Tensor, tensor: TensorRecord, subgraph: SubgraphRecord) -> TensorDescription:
    return TensorDescription(
        _text(table.Name()),
        tensor.shape,
        tuple(_vector(table.ShapeSignatureAsNumpy()).tolist()),
        _SCALAR_TYPES[tensor.dtype] if tensor.dtype in _SCALAR_TYPES else np.dtype(tensor.dtype).type,
        *_quantization(table.Quantization(), tensor, subgraph),
        _sparsity(table.Sparsity()) if tensor.is_sparse else {},
        tensor.data is not None and tensor not in subgraph.inputs,
        tensor.is_variable,
    )


def _quantization(
    table: tflite.QuantizationParameters, tensor: TensorRecord, subgraph: SubgraphRecord
) -> tuple[NDArray[Any], NDArray[Any], int, int | None]:
    """The scales, the zero points, their axis and the size of a block."""
    if tensor.blocks and (details := blockwise_details(table)):

        def raw_vector(field: int, dtype: str) -> NDArray[Any]:
            """LiteRT reads the tensor's bytes as this type, whichever it has."""
            index = scalar_field(details, field, Int32Flags)
            data = subgraph.tensors[index].data if index >= 0 else None
            stored = b"" if data is None else np.asarray(data).tobytes()
            return np.frombuffer(stored, dtype, len(stored) // np.dtype(dtype).itemsize)

        size = scalar_field(details, BLOCK_SIZE, Int32Flags)
        return raw_vector(SCALES, "float16"), raw_vector(ZERO_POINTS, "int32"), table.QuantizedDimension(), size
    if tensor.quantization is None:
        return np.zeros(0, np.float32), np.zeros(0, np.int32), 0, None
    return _vector(table.ScaleAsNumpy(), "float32"), _vector(table.ZeroPointAsNumpy()), table.QuantizedDimension(), None


def _sparsity(table: tflite.SparsityParameters) -> dict[str, Any]:
    parameters: dict[str, Any] = {"traversal_order": _vector(table.TraversalOrderAsNumpy())}
    if not table.BlockMapIsNone():
        parameters["block_map"] = _vector(table.BlockMapAsNumpy())
    return parameters | {"dim_metadata": [_dimension(table.DimMetadata(i)) for i in range(table.DimMetadataLength())]}


def _dimension(table: tflite.DimensionMetadata) -> dict[str, Any]:
    if table.Format() == tflite.DimensionType.DENSE:
        return {"format": table.Format(), "dense_size": table.DenseSize()}
    return {
        "format": table.Format(),
        "array_segments": _index_vector(table.ArraySegmentsType(), table.ArraySegments()),
        "array_indices": _index_vector(table.ArrayIndicesType(), table.ArrayIndices()),
    }


def _index_vector(kind: int, member: Any) -> NDArray[Any]:
    table = getattr(tflite, enum_names(tflite.SparseIndexVector)[kind])()
    table.Init(member.Bytes, member.Pos)
    return _vector(table.ValuesAsNumpy())


def _signature(table: tflite.SignatureDef, model: ModelFile) -> tuple[str, Signature]:
    key, subgraph = _text(table.SignatureKey()), model.subgraphs[table.SubgraphIndex()]

    def by_name(entry_at: Any, count: int) -> dict[str, int]:
        entries = {_text(entry.Name()): entry.TensorIndex() for entry in map(entry_at, range(count))}
        with located(f"signature {quoted(key)}"):
            for index in entries.values():
                check_index("tensor", index, len(subgraph.tensors))
        return dict(sorted(entries.items()))

    inputs, outputs = by_name(table.Inputs, table.InputsLength()), by_name(table.Outputs, table.OutputsLength())
    return key, Signature(subgraph.index, inputs, outputs)


def _vector(values: NDArray[Any] | int, dtype: str = "int32") -> NDArray[Any]:
    """The accessors give 0 for a vector that is absent."""
    return np.zeros(0, dtype) if isinstance(values, int) else values.astype(dtype)


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")
