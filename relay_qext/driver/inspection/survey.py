"""Describing a TFLite file by converting it, so that its shapes and refusals are those that `compile` would meet."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from relay_qext.driver.inspection.entries import LayerEntry, Obstacle, SubgraphEntry, TensorEntry
from relay_qext.errors import Error, ModelError, UnsupportedError
from relay_qext.frontend.arithmetic import Arithmetic
from relay_qext.frontend.converter import Shapes, declare_inputs, select_subgraph
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.validation import called_subgraphs
from relay_qext.frontend.subgraph import Conversion, first_tensor_name
from relay_qext.graph import Array


class Survey:
    """Describes one signature and what it calls, or else the whole file. `shape_dict` is for the selected subgraph."""

    def __init__(
        self, file: ModelFile, shape_dict: Shapes | None, signature: str | None, arithmetic: Arithmetic
    ) -> None:
        self._arithmetic = arithmetic
        self._arithmetic_fields: dict[OperatorRecord, dict[str, Any]] = {}
        self._shapes: dict[TensorRecord, tuple[int, ...]] = {}
        self._reasons: dict[OperatorRecord, str] = {}
        self._states: dict[SubgraphRecord, tuple[TensorEntry, ...]] = {}
        self.obstacles: list[Obstacle] = []
        selected = select_subgraph(file, signature)
        others = sorted(set(file.signatures.values()) - {selected.index}) if signature is None else []
        self._convert(file, selected, shape_dict or {})
        for index in others:
            self._convert(file, file.subgraphs[index], {})
        shown = file.subgraphs if signature is None else _with_callees(file, selected)
        self.subgraphs = tuple(map(self._subgraph, shown))

    def _convert(self, file: ModelFile, subgraph: SubgraphRecord, shape_dict: Shapes) -> None:
        conversion = _RecordingConversion(file, {tensor.name for tensor in subgraph.inputs}, self._arithmetic)
        try:
            conversion.convert(subgraph, declare_inputs(subgraph, shape_dict, {}))
            if not conversion.unsupported:
                conversion.state.final_values()
        except (ModelError, UnsupportedError) as error:
            self.obstacles.append(Obstacle(subgraph.index, str(error)))
        self._shapes = conversion.shapes | self._shapes
        self._arithmetic_fields = conversion.arithmetic_fields | self._arithmetic_fields
        self._states[subgraph] = tuple(
            TensorEntry.of_record(key, state.tensor.shape)
            if isinstance(key, TensorRecord)
            else TensorEntry(state.tensor.name, state.tensor.shape, state.tensor.dtype.name, variable=True)
            for key, state in conversion.state.declared.items()
        )
        groups: dict[tuple[str, str], list[OperatorRecord]] = {}
        for operator, reason in conversion.unsupported.items():
            self._reasons[operator] = reason or _why_no_converter(operator)
            groups.setdefault((operator.name, self._reasons[operator]), []).append(operator)
        self.obstacles += [
            Obstacle(subgraph.index, reason, name, len(operators), first_tensor_name(operators[0]))
            for (name, reason), operators in groups.items()
        ]

    def _subgraph(self, subgraph: SubgraphRecord) -> SubgraphEntry:
        inputs, outputs = (tuple(map(self._tensor, side)) for side in (subgraph.inputs, subgraph.outputs))
        layers = tuple(map(self._layer, subgraph.operators))
        return SubgraphEntry(subgraph.index, subgraph.name, inputs, outputs, self._states.get(subgraph, ()), layers)

    def _layer(self, operator: OperatorRecord) -> LayerEntry:
        return LayerEntry(
            operator.index,
            operator.name,
            first_tensor_name(operator),
            inputs=tuple(self._tensor(tensor) if tensor else None for tensor in operator.inputs),
            outputs=tuple(map(self._tensor, operator.outputs)),
            options=_json_value(operator.options),
            calls=tuple(called_subgraphs(operator)),
            unsupported=self._reasons.get(operator),
            **self._arithmetic_fields.get(operator, {}),
        )

    def _tensor(self, tensor: TensorRecord) -> TensorEntry:
        return TensorEntry.of_record(tensor, self._shapes.get(tensor, tensor.shape))


class _RecordingConversion(Conversion):
    """Records each tensor's shape and each layer's rounding. In a called subgraph, the first call decides."""

    def __init__(self, model: ModelFile, input_names: set[str], arithmetic: Arithmetic) -> None:
        super().__init__(model, input_names, arithmetic)
        self.arithmetic_fields: dict[OperatorRecord, dict[str, Any]] = {}  # of each `LayerEntry`
        self.shapes: dict[TensorRecord, tuple[int, ...]] = {}

    def convert(self, subgraph: SubgraphRecord, inputs: Sequence[Array]) -> dict[TensorRecord, Array]:
        values = super().convert(subgraph, inputs)
        for tensor, value in (*values.items(), *self.state.values.items()):
            if isinstance(tensor, TensorRecord):
                is_paired = (
                    tensor.dtype == "complex64" and value.dtype.kind == "f"
                )  # real and imaginary, on a last axis
                self.shapes.setdefault(tensor, tuple(map(int, value.shape[:-1] if is_paired else value.shape)))
        return values

    def _results(self, layer: Layer) -> Sequence[Array]:
        results = super()._results(layer)
        # The table's rules take a valid layer. After an unsupported one, a misfit goes unreported.
        if layer.record not in self.unsupported and layer.record not in self.arithmetic_fields:
            with suppress(Error):
                self.arithmetic_fields[layer.record] = {
                    "rounding": layer.rounding,
                    "in_runtime": self.arithmetic.has_kernel(layer),
                    "runtime_fault": self.runtime_faults.get(layer.record),
                }
        return results


def _with_callees(file: ModelFile, root: SubgraphRecord) -> list[SubgraphRecord]:
    reached = [root]
    for subgraph in reached:  # the list grows as it is walked
        callees = {index for operator in subgraph.operators for index in called_subgraphs(operator)}
        reached += [file.subgraphs[index] for index in sorted(callees) if file.subgraphs[index] not in reached]
    return reached


def _why_no_converter(operator: OperatorRecord) -> str:
    if not operator.is_custom:
        return "this builtin operator is not converted"
    return "a Flex operator, which needs TensorFlow" if operator.name.startswith("Flex") else "a custom operator"


def _json_value(value: Any) -> Any:
    """An option as strict JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_json_value(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return value.hex()
    is_plain = value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)
