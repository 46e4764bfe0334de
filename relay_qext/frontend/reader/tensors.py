"""Read and check the tensors of one subgraph."""

from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np
import tflite
from flatbuffers.number_types import Uint32Flags
from numpy.typing import NDArray

from relay_qext.errors import ModelError, OperatorError, UnsupportedError
from relay_qext.frontend.reader.blocks import blockwise_details, read_blocks
from relay_qext.frontend.reader.compression import TableEntry, expand_listed
from relay_qext.frontend.reader.constants import array_bytes, decode_constant
from relay_qext.frontend.reader.fields import check_known_fields, scalar_field
from relay_qext.frontend.reader.limits import MAX_RANK, MAX_TENSOR_BYTES, Budget, check_limit
from relay_qext.frontend.reader.records import TensorRecord
from relay_qext.frontend.reader.schema import dtype_name
from relay_qext.frontend.reader.validation import check_index, located, quoted
from relay_qext.quant.packed_matrix import Matrix
from relay_qext.quant.parameters import Quantization

_NO_BYTES = np.zeros(0, np.uint8)
_EXTERNAL_BUFFER = 10  # a field of Tensor that is newer than the `tflite` package


class TensorReader:
    """Reads tensors against the buffers of one file."""

    def __init__(self, model: tflite.Model, content: bytes, budget: Budget) -> None:
        self._model = model
        self._content = np.frombuffer(content, np.uint8)
        self._budget = budget
        # Dense constants by buffer, type and shape. Each signature has its own tensors for the same weights.
        self._decoded: dict[tuple[int, str, tuple[int, ...]], Matrix] = {}

    def read_all(
        self, subgraph: tflite.SubGraph, computed: Set[int], compressed: Mapping[int, TableEntry]
    ) -> tuple[TensorRecord, ...]:
        """`computed` holds the indices of the tensors that get their values when the model runs."""
        tables = [subgraph.Tensors(index) for index in range(subgraph.TensorsLength())]
        names = _distinct_names([self._budget.text(table.Name()) for table in tables])
        for index in compressed:
            check_index("compressed tensor", index, len(tables))
        records = []
        for index, (table, name) in enumerate(zip(tables, names, strict=True)):
            with located(f"tensor {index} ({quoted(name)})"):
                try:
                    records.append(self._read(table, index, name, index in computed, compressed.get(index)))
                except UnsupportedError as error:
                    records.append(
                        TensorRecord(index, name, (), (), "unknown", None, None, False, unsupported=str(error))
                    )
        return tuple(self._with_blocks(record, table, records) for record, table in zip(records, tables, strict=True))

    def _with_blocks(self, record: TensorRecord, table: tflite.Tensor, records: list[TensorRecord]) -> TensorRecord:
        """Add what the details of its quantization say. They refer to other tensors, so all are read first."""
        if record.unsupported:
            return record
        try:
            details = blockwise_details(table.Quantization())
            return replace(record, blocks=read_blocks(details, record, records, self._budget)) if details else record
        except UnsupportedError as error:
            return replace(record, unsupported=str(error))

    def _read(
        self, table: tflite.Tensor, index: int, name: str, is_computed: bool, entry: TableEntry | None
    ) -> TensorRecord:
        check_known_fields(table._tab, "Tensor")
        dtype = dtype_name(table.Type())
        shape = self._budget.vector(table.ShapeAsNumpy())
        check_limit("it", len(shape), "dimensions", MAX_RANK)
        if any(size < 0 for size in shape):
            raise ModelError(f"its shape {shape} has a negative dimension")
        check_limit(f"its shape {shape}", array_bytes(dtype, shape), "bytes", MAX_TENSOR_BYTES)

        signature = self._budget.vector(table.ShapeSignatureAsNumpy())
        if len(signature) != len(shape):
            signature = shape

        if scalar_field(table._tab, _EXTERNAL_BUFFER, Uint32Flags):
            raise UnsupportedError("its data is in a separate file; convert the model with its weights inside it")
        stored = self.buffer(table.Buffer())
        is_variable = bool(table.IsVariable())
        if is_variable and stored.size:
            raise ModelError("it is both a variable and a constant")
        quantization = self._quantization(table.Quantization(), shape)
        if entry:
            self._budget.spend_constant_bytes(array_bytes(dtype, shape))
            record = TensorRecord(index, name, shape, signature, dtype, quantization, None, is_variable)
            values = expand_listed(stored, self.buffer(entry.buffer), entry.bits, record)
            values.flags.writeable = False
            return replace(record, data=values, is_compressed=True)
        sparsity = table.Sparsity()
        # An empty constant, or a sparse one of only zeros, has no bytes. It is recognized by nothing writing it.
        stores_nothing = (0 in shape or sparsity is not None) and not is_computed and not is_variable
        key = table.Buffer(), dtype, shape
        data = self._decoded.get(key) if sparsity is None and stored.size else None
        if data is None and (stored.size or stores_nothing):
            data = decode_constant(stored, dtype, shape, sparsity, self._budget)
            if sparsity is None:
                self._decoded[key] = data
        return TensorRecord(index, name, shape, signature, dtype, quantization, data, is_variable, sparsity is not None)

    def buffer(self, index: int) -> NDArray[np.uint8]:
        if index == 0:  # Reserved for tensors without data, whatever it holds.
            return _NO_BYTES
        check_index("buffer", index, self._model.BuffersLength())
        buffer = self._model.Buffers(index)
        check_known_fields(buffer._tab, "Buffer")
        if not buffer.DataIsNone():
            return np.asarray(buffer.DataAsNumpy())
        if buffer.Offset() <= 1:  # TFLite's converter writes 1 as a placeholder.
            return _NO_BYTES
        return self.bytes_at(buffer.Offset(), buffer.Size())

    def bytes_at(self, offset: int, size: int) -> NDArray[np.uint8]:
        """Data that is stored after the flatbuffer."""
        if offset + size > self._content.size:
            raise ModelError(f"the file is truncated: it has {self._content.size} bytes, and needs {offset + size}")
        return self._content[offset : offset + size]

    def _quantization(self, table: tflite.QuantizationParameters | None, shape: tuple[int, ...]) -> Quantization | None:
        if table is None or table.DetailsType():  # Details take the place of the other fields.
            return None
        scales = self._budget.vector(table.ScaleAsNumpy())
        if not scales:
            return None

        zero_points = self._budget.vector(table.ZeroPointAsNumpy()) or (0,)
        if len(zero_points) != len(scales):
            if len(set(zero_points)) > 1:
                raise ModelError(f"it has {len(scales)} scales but {len(zero_points)} zero points")
            zero_points = zero_points[:1] * len(scales)

        axis = table.QuantizedDimension()
        if not 0 <= axis < len(shape) and (len(shape) == 1 or len(scales) == 1):
            axis = 0  # Old files give a bias the axis of its weights.
        if len(scales) > 1:
            if not 0 <= axis < len(shape):
                raise ModelError(f"its scales lie along axis {axis}, which its shape {shape} lacks")
            if len(scales) != shape[axis]:
                raise ModelError(f"it has {len(scales)} scales for axis {axis} of its shape {shape}")
        try:
            return Quantization.of(scales, zero_points, axis)
        except OperatorError as error:
            raise ModelError(str(error)) from None


def _distinct_names(stored_names: list[str]) -> list[str]:
    """Make up a name for each unnamed tensor and each repeat of a name, avoiding all the names in the file."""
    taken = set(stored_names)
    seen = {""}
    names = []
    for index, name in enumerate(stored_names):
        if name in seen:
            name = f"{name or 'tensor'}_{index}"
            while name in taken:
                name += "_"
            taken.add(name)
        seen.add(name)
        names.append(name)
    return names
