"""Read a TFLite flatbuffer into checked records."""

import struct
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import tflite
from flatbuffers.number_types import Int32Flags

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.reader.compression import TableEntry, read_compression_metadata
from relay_qext.frontend.reader.fields import check_known_fields, scalar_field
from relay_qext.frontend.reader.limits import MAX_OPERATORS, MAX_SUBGRAPHS, MAX_TENSORS, Budget, check_limit
from relay_qext.frontend.reader.options import read_builtin_options, read_custom_options
from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, SignatureNames, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.schema import builtin_name
from relay_qext.frontend.reader.source import ModelSource, read_content
from relay_qext.frontend.reader.tensors import TensorReader
from relay_qext.frontend.reader.validation import check_calls, check_data_flow, check_index, located, quoted

_SCHEMA_VERSION = 3
_OMITTED = -1  # the tensor index of an optional input that is left out
_BUILTIN_CODE = 3  # the field of OperatorCode that holds the 32-bit code
_COMPRESSION = "COMPRESSION_METADATA"
_DECODER = "TFLM_DECODE"


def read_model(source: ModelSource) -> ModelFile:
    """Read a model from a path, a bytes-like object or a `tflite.Model`.

    Raises ModelError for a broken file, and UnsupportedError for one that is past a limit.
    A tensor, operator or subgraph that cannot be supported only gets the reason in its record: nothing may use it.
    Whether each operator's operands suit it is left to its type rule.
    """
    content = read_content(source)
    try:
        return _ModelReader(content).read()
    except (struct.error, IndexError, OverflowError, TypeError, ValueError) as error:
        # The generated accessors verify nothing, and fail in these ways when an offset leads outside the file.
        raise ModelError(f"the model is truncated or corrupt: it points outside its {len(content)} bytes") from error


class _ModelReader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._model = tflite.Model.GetRootAs(content)
        self._budget = Budget(len(content))
        self._tensors = TensorReader(self._model, content, self._budget)

    def read(self) -> ModelFile:
        if self._model.Version() != _SCHEMA_VERSION:
            raise UnsupportedError(f"the model has schema version {self._model.Version()}, not {_SCHEMA_VERSION}")
        with located("the model"):
            check_known_fields(self._model._tab, "Model")
        compressed = dict(enumerate(self._compressed_constants()))
        tables = self._subgraph_tables()
        subgraphs = []
        for index, table in enumerate(tables):
            with located(f"subgraph {index}") if len(tables) > 1 else nullcontext():
                subgraphs.append(self._subgraph(table, index, compressed.get(index, {})))
        check_calls(subgraphs)
        return ModelFile(tuple(subgraphs), self._signatures(), self._content, self._signature_names())

    def _compressed_constants(self) -> list[dict[int, TableEntry]]:
        """Metadata changes no result, except for TFLite Micro's, which makes buffers hold indices into tables."""
        self._check_count("metadata entries", self._model.MetadataLength(), MAX_TENSORS)
        for index in range(self._model.MetadataLength()):
            entry = self._model.Metadata(index)
            if self._budget.text(entry.Name()) == _COMPRESSION:
                with located(_COMPRESSION):
                    return read_compression_metadata(self._tensors.buffer(entry.Buffer()).tobytes(), self._budget)
        return []

    def _subgraph_tables(self) -> list[tflite.SubGraph]:
        """The subgraphs, once their sizes are known to be within the limits."""
        count = self._model.SubgraphsLength()
        if count == 0:
            raise ModelError("the model has no subgraphs")
        self._check_count("subgraphs", count, MAX_SUBGRAPHS)
        tables = [self._model.Subgraphs(index) for index in range(count)]
        self._check_count("operators", sum(table.OperatorsLength() for table in tables), MAX_OPERATORS)
        self._check_count("tensors", sum(table.TensorsLength() for table in tables), MAX_TENSORS)
        return tables

    def _check_count(self, kind: str, count: int, limit: int) -> None:
        if count > len(self._content):
            raise ModelError(f"the model is truncated or corrupt: {len(self._content)} bytes cannot hold its {kind}")
        check_limit("the model", count, kind, limit)

    def _signatures(self) -> dict[str, int]:
        self._check_count("signatures", self._model.SignatureDefsLength(), MAX_SUBGRAPHS)
        signatures: dict[str, int] = {}
        for index in range(self._model.SignatureDefsLength()):
            table = self._model.SignatureDefs(index)
            key = self._budget.text(table.SignatureKey())
            with located(f"signature {quoted(key)}"):
                check_index("subgraph", table.SubgraphIndex(), self._model.SubgraphsLength())
            signatures.setdefault(key, table.SubgraphIndex())
        return signatures

    def _signature_names(self) -> dict[str, SignatureNames]:
        def names(entry: Callable[[int], tflite.TensorMap], count: int) -> dict[int, str]:
            self._budget.spend_values(count)
            return {each.TensorIndex(): self._budget.text(each.Name()) for each in map(entry, range(count))}

        tables = map(self._model.SignatureDefs, reversed(range(self._model.SignatureDefsLength())))
        return {
            self._budget.text(table.SignatureKey()): SignatureNames(
                names(table.Inputs, table.InputsLength()), names(table.Outputs, table.OutputsLength())
            )
            for table in tables
        }

    def _subgraph(self, table: tflite.SubGraph, index: int, compressed: dict[int, TableEntry]) -> SubgraphRecord:
        operator_tables = [table.Operators(position) for position in range(table.OperatorsLength())]
        input_indices = self._budget.vector(table.InputsAsNumpy())
        computed = set(input_indices)
        for operator in operator_tables:
            computed.update(self._budget.vector(operator.OutputsAsNumpy()))
            computed.update(self._budget.vector(operator.IntermediatesAsNumpy()))
        tensors = self._tensors.read_all(table, computed, compressed)
        decoded = {index for operator in operator_tables for index in self._decoded(operator)}
        tensors = tuple(replace(each, is_compressed=True) if each.index in decoded else each for each in tensors)

        with located("the inputs"):
            inputs = _tensors_at(tensors, input_indices)
        with located("the outputs"):
            outputs = _tensors_at(tensors, self._budget.vector(table.OutputsAsNumpy()))
        operators = tuple(
            self._operator(operator, position, tensors, computed) for position, operator in enumerate(operator_tables)
        )
        subgraph = SubgraphRecord(index, self._budget.text(table.Name()), tensors, inputs, outputs, operators)
        try:
            check_known_fields(table._tab, "SubGraph")
        except UnsupportedError as error:
            subgraph = replace(subgraph, unsupported=str(error))
        check_data_flow(subgraph)
        return subgraph

    def _decoded(self, table: tflite.Operator) -> tuple[int, ...]:
        """The indices of the tensors that an operator expands from compressed constants."""
        return self._budget.vector(table.OutputsAsNumpy()) if table.OpcodeIndex() in self._decoder_codes else ()

    @cached_property
    def _decoder_codes(self) -> set[int]:
        self._check_count("operator codes", self._model.OperatorCodesLength(), MAX_OPERATORS)
        codes = map(self._model.OperatorCodes, range(self._model.OperatorCodesLength()))
        return {index for index, code in enumerate(codes) if self._budget.text(code.CustomCode()) == _DECODER}

    def _operator(
        self, table: tflite.Operator, index: int, tensors: tuple[TensorRecord, ...], computed: set[int]
    ) -> OperatorRecord:
        with located(f"operator {index}"):
            name, is_custom = self._operator_name(table.OpcodeIndex())
        with located(f"operator {index} ({quoted(name)})"):
            inputs = [
                None if position == _OMITTED else _tensor_at(tensors, position)
                for position in self._budget.vector(table.InputsAsNumpy())
            ]
            outputs = _tensors_at(tensors, self._budget.vector(table.OutputsAsNumpy()))
            intermediates = _tensors_at(tensors, self._budget.vector(table.IntermediatesAsNumpy()))
            code = self._model.OperatorCodes(table.OpcodeIndex())
            raw_options = self._raw_options(table) if is_custom else b""
            try:
                check_known_fields(code._tab, "OperatorCode")
                check_known_fields(table._tab, "Operator")
                if is_custom:
                    _check_custom(table, inputs, computed)
                    options = read_custom_options(raw_options, self._budget)
                else:
                    options = read_builtin_options(table, name, self._budget)
                unsupported = ""
            except UnsupportedError as error:
                options, unsupported = {}, str(error)
        if name == "RESHAPE" and not is_custom and len(inputs) == 2 and _is_placeholder_shape(inputs[1], computed):
            inputs[1] = None
        return OperatorRecord(
            index,
            name,
            is_custom,
            tuple(inputs),
            outputs,
            intermediates,
            options,
            raw_options,
            code.Version(),
            unsupported,
        )

    def _operator_name(self, code_index: int) -> tuple[str, bool]:
        """The name, and whether it is a custom code."""
        check_index("operator code", code_index, self._model.OperatorCodesLength())
        table = self._model.OperatorCodes(code_index)
        # The code has two fields. Old files have only the one-byte field, and new files cap that at 127, so the larger
        # value is right. The 32-bit field is read directly, since `BuiltinCode()` may return the other one.
        wide_code = scalar_field(table._tab, _BUILTIN_CODE, Int32Flags)
        code = max(wide_code, table.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return self._budget.text(table.CustomCode()) or "CUSTOM", True
        return builtin_name(code), False

    def _raw_options(self, table: tflite.Operator) -> bytes:
        """A custom operator's options, which lie either in its table or after the flatbuffer."""
        if not table.CustomOptionsIsNone():
            return bytes(table.CustomOptionsAsNumpy())
        if table.LargeCustomOptionsOffset() > 1:  # TFLite's converter writes 1 as a placeholder
            return self._tensors.bytes_at(table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize()).tobytes()
        return b""


def _check_custom(table: tflite.Operator, inputs: list[TensorRecord | None], computed: set[int]) -> None:
    if table.CustomOptionsFormat() != tflite.CustomOptionsFormat.FLEXBUFFERS:
        raise UnsupportedError(f"its options have the unknown format {table.CustomOptionsFormat()}")
    for tensor in filter(None, inputs):
        if tensor.data is None and not (tensor.index in computed or tensor.is_variable or tensor.unsupported):
            # An accelerator's operator lists its scratch memory as an input.
            raise UnsupportedError(f"it reads {quoted(tensor.name)}, which has no data and which nothing writes")


def _tensor_at(tensors: tuple[TensorRecord, ...], index: int) -> TensorRecord:
    check_index("tensor", index, len(tensors))
    return tensors[index]


def _tensors_at(tensors: tuple[TensorRecord, ...], indices: tuple[int, ...]) -> tuple[TensorRecord, ...]:
    return tuple(_tensor_at(tensors, index) for index in indices)


def _is_placeholder_shape(tensor: TensorRecord | None, computed: set[int]) -> bool:
    """Old files give RESHAPE a second input that has no value. The interpreter ignores it, unless it is a vector."""
    if tensor is None or tensor.unsupported:
        return False
    return tensor.data is None and tensor.index not in computed and len(tensor.shape) != 1
