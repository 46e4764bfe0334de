"""Converts the operators of a subgraph, in order, and gathers all that is unsupported into one error."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

import relay_qext.frontend.converters  # noqa: F401 (fills the table)
from relay_qext.errors import ModelError, OperatorError, UnsupportedError
from relay_qext.frontend.admission import admit, check_subgraph
from relay_qext.frontend.arithmetic import REFERENCE, Arithmetic
from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.declared import convert_as_declared
from relay_qext.frontend.half_precision import is_half_precision, through_float32
from relay_qext.frontend.irregular import check_irregular_quantization
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.list_writes import ListWrite, conversion_steps, write_item
from relay_qext.frontend.reader.constants import as_real
from relay_qext.frontend.reader.limits import (
    MAX_BROADCAST_CONSTANT,
    MAX_CONVERTED_OPERATORS,
    check_limit,
    most_constant_bytes,
)
from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.validation import quoted
from relay_qext.frontend.state import State
from relay_qext.graph import DTYPES, Array, Tensor, TensorType, as_tuple, is_constant, originating
from relay_qext.graph.deferred import Deferred, computed
from relay_qext.graph.names import printable

# The graph's type for each of the file's types that it lacks.
_STORED_AS = {"resource": "int32", "int4": "int8", "uint4": "uint8", "complex64": "float32"}


class Conversion:
    """One conversion of a file. It goes on past an unsupported operator, so as to find the others."""

    def __init__(self, model: ModelFile, input_names: set[str], arithmetic: Arithmetic = REFERENCE) -> None:
        self.model = model
        self.arithmetic = arithmetic
        self.check_numbers: Iterator[int] = itertools.count()
        self.state = State(input_names)
        self.unsupported: dict[OperatorRecord, str] = {}  # each with its reason, which may be empty
        self._main: tuple[SubgraphRecord, Sequence[Array]] | None = None  # the outermost subgraph, and its inputs
        self.runtime_faults: dict[OperatorRecord, str] = {}  # see `Layer.note_runtime_fault`
        self.producers: dict[TensorRecord, Layer] = {}
        self._remaining_operators = MAX_CONVERTED_OPERATORS
        self._computed_bytes = 0  # the total size of the constants computed at compile time

    def convert(self, subgraph: SubgraphRecord, inputs: Sequence[Array]) -> dict[TensorRecord, Array]:
        """The value of every tensor that the subgraph reads or writes, except the slices of a write to a list."""
        check_subgraph(subgraph)
        self._main = self._main or (subgraph, inputs)
        if len(inputs) != len(subgraph.inputs):
            raise ModelError(f"subgraph {subgraph.index} takes {len(subgraph.inputs)} inputs, got {len(inputs)}")
        self._remaining_operators -= len(subgraph.operators) + 1
        if self._remaining_operators < 0:
            raise UnsupportedError(
                f"more than {MAX_CONVERTED_OPERATORS} operators once calls and loops are written out"
            )
        values = {tensor: as_real(tensor.data) for tensor in subgraph.tensors if tensor.data is not None}
        values.update(zip(subgraph.inputs, inputs, strict=True))
        # An input that is marked as a variable may be written, but every run starts from the value that it is given.
        self.state.values.update({tensor: values[tensor] for tensor in subgraph.inputs if tensor.is_variable})

        def value_of(tensor: TensorRecord) -> Array:
            if tensor.is_variable:
                return self.state.variable(tensor)
            return values[tensor] if tensor in values else _stand_in(tensor)  # its reader will be refused

        for operator, sources, kind in conversion_steps(subgraph):
            layer = kind(operator, tuple(None if tensor is None else value_of(tensor) for tensor in sources), self)
            with originating(label(operator)):
                for tensor, result in zip(operator.outputs, self._results(layer), strict=True):
                    is_output = subgraph is self._main[0] and tensor in subgraph.outputs
                    result = computed(result) if tensor in subgraph.outputs or tensor.is_variable else result
                    values[tensor] = self.state.held(tensor, result) if is_output else result
                    if tensor.is_variable:
                        self.state.variable(tensor)  # declares it, if nothing has read it yet
                        self.state.values[tensor] = result
            self.producers.update(dict.fromkeys(operator.outputs, layer))
            self.state.finish_layer()
            limit = most_constant_bytes(len(self.model.content))
            check_limit("the model", self._computed_bytes, "bytes of computed constants", limit)
        return values | {tensor: computed(value_of(tensor)) for tensor in subgraph.outputs}

    def call(self, subgraph_index: int, arguments: Sequence[Array]) -> list[Array]:
        subgraph = self.model.subgraphs[subgraph_index]
        values = self.convert(subgraph, arguments)
        return [values[tensor] for tensor in subgraph.outputs]

    def raise_unsupported(self) -> None:
        """Raise one error that lists every unsupported operator found, if there are any."""
        groups: dict[tuple[str, str], list[OperatorRecord]] = {}
        for operator, reason in self.unsupported.items():
            groups.setdefault((operator.name, reason), []).append(operator)
        entries = []
        for (name, reason), operators in groups.items():
            place = f"first at {quoted(first_tensor_name(operators[0]))}"
            details = f"{place}: {reason}" if reason else place
            entries.append(f"{printable(name)} x{len(operators)} ({details})")
        if entries:
            raise UnsupportedError(f"unsupported operators: {'; '.join(entries)}")

    def _results(self, layer: Layer) -> Sequence[Array]:
        """The layer's outputs, or stand-ins for them if it cannot be converted."""
        operator = layer.record
        try:
            _check_broadcast(layer)
            return [self._within_limits(result, layer) for result in _convert(layer)]
        except UnsupportedError as error:
            self.unsupported.setdefault(operator, str(error))
        except (ModelError, OperatorError) as error:
            # After an unsupported operator, shapes come from stand-ins and may be wrong, so a misfit proves nothing.
            if not self.unsupported:
                place = f"operator {operator.index} ({operator.name}, {quoted(first_tensor_name(operator))})"
                hint = _free_shapes_hint(operator, *self._main) if self._main else ""
                raise ModelError(f"{place}: {error}{hint}") from None
        return [_stand_in(output) for output in operator.outputs]

    def _within_limits(self, result: Array, layer: Layer) -> Array:
        """Check a result's size, and count a new constant's memory once it is computed. A view of an input has none."""
        checked_shape(result.shape, result.dtype)
        if isinstance(result, Deferred):
            return Deferred(TensorType.of(result), lambda: self._within_limits(computed(result), layer))
        if is_constant(result):
            inputs = (computed(x) if isinstance(x, Deferred) and x.is_computed else x for x in layer.inputs)
            large_enough = [value for value in inputs if isinstance(value, np.ndarray) and value.size >= result.size]
            if not any(np.may_share_memory(result, value) for value in large_enough):
                self._computed_bytes += result.nbytes
        return result


def _check_broadcast(layer: Layer) -> None:
    """Refuse constants that broadcast to a huge result, before NumPy allocates it."""
    if all(map(is_constant, layer.inputs)):
        operands = [value for value in layer.inputs if value is not None]
        with suppress(ValueError):  # they do not broadcast
            size = math.prod(np.broadcast_shapes(*(operand.shape for operand in operands)))
            if size > sum(operand.size for operand in operands):
                check_limit("its constant result", size, "elements", MAX_BROADCAST_CONSTANT)


def label(operator: OperatorRecord) -> str:
    """How profiles and spans name a layer."""
    return f"{operator.name} {first_tensor_name(operator)}"


def _convert(layer: Layer) -> Sequence[Array]:
    if is_half_precision(layer):
        with np.errstate(all="ignore"):
            return as_tuple(through_float32(layer, _convert))
    entry, is_list_write = admit(layer), isinstance(layer, ListWrite)
    inputs = (x if index == entry.deferred_input else computed(x) for index, x in enumerate(layer.inputs))
    layer = replace(layer, inputs=tuple(inputs))
    check_irregular_quantization(layer)
    if fault := layer.context.arithmetic.fault(layer):
        layer.note_runtime_fault(fault)
    with np.errstate(all="ignore"):  # constants overflow as silently as tensors do
        converted = write_item(layer) if is_list_write else convert_as_declared(layer, entry.convert)
    results: Sequence[Array] = (converted,) if isinstance(converted, Deferred) else as_tuple(converted)
    if any(result.dtype == object and result.ndim == 0 and result.item() is None for result in results):
        raise ModelError("its converter must return a tensor or an array for each output, but returned None")
    if len(results) != len(layer.record.outputs):
        raise ModelError(f"it gives {len(results)} outputs, but the file lists {len(layer.record.outputs)}")
    for result, output in zip(results, layer.record.outputs, strict=True):
        if result.dtype.name != _STORED_AS.get(output.dtype, output.dtype):
            raise ModelError(f"it gives {result.dtype}, but the file declares {quoted(output.name)} as {output.dtype}")
    return results


def _free_shapes_hint(operator: OperatorRecord, subgraph: SubgraphRecord, inputs: Sequence[Array]) -> str:
    """Name the inputs with a free dimension that the operator depends on. A file gives such a dimension the size 1."""
    if operator not in subgraph.operators:  # The operator that calls its subgraph gives the hint.
        return ""
    sources = set(operator.inputs)
    for earlier in reversed(subgraph.operators[: operator.index]):
        if not sources.isdisjoint(earlier.outputs):
            sources.update(earlier.inputs)
    free = [
        f"input {quoted(tensor.name)} is {list(tensor.shape_signature)}, here {list(value.shape)}"
        for tensor, value in zip(subgraph.inputs, inputs, strict=True)
        if tensor in sources and -1 in tensor.shape_signature
    ]
    return f"; {' and '.join(free)}: set the free sizes with --input-shapes, or shape_dict in Python" if free else ""


def _stand_in(tensor: TensorRecord) -> Tensor:
    """A tensor of the declared shape, so that conversion can go on without the operator that computes it."""
    if tensor.dtype == "complex64":
        return Tensor(TensorType((*tensor.shape, 2), "float32"))
    return Tensor(TensorType(tensor.shape, tensor.dtype if tensor.dtype in DTYPES else "int32"))


def first_tensor_name(operator: OperatorRecord) -> str:
    """The name of the first output, or of the first input if there is no output."""
    return next((tensor.name for tensor in (*operator.outputs, *operator.inputs) if tensor), "")
