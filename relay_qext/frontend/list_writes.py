"""Recognizes how TensorFlow's converter writes item i of a list, as every Keras recurrent layer does at each step:

    CONCATENATION(SLICE(list, [0, 0, ...], [i, -1, ...]), item, SLICE(list, [i + 1, 0, ...], [-1, -1, ...]))

The slices' sizes depend on i, so a loop that holds them could only be unrolled. The three operators together keep the
list's shape, and are converted as one.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from relay_qext.errors import ModelError
from relay_qext.frontend.converters.checks import checked_indices
from relay_qext.frontend.converters.movement.moving import index_input
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.graph import Array, Scatter, TensorType

Operand = TensorRecord | None
Step = tuple[OperatorRecord, Sequence[Operand], type[Layer]]


class ListWrite(Layer):
    """The layer of such a CONCATENATION. Its inputs are the list, the item and the index."""


def conversion_steps(subgraph: SubgraphRecord) -> list[Step]:
    """Each operator to convert, with the tensors that it reads and its kind of layer. A write's slices are left out."""
    matcher = _Matcher(subgraph)
    writes = {join: write for join in subgraph.operators if (write := matcher.list_write(join))}
    slices = {matcher.writers[part] for join in writes for part in join.inputs[::2]}
    return [
        (operator, writes[operator], ListWrite) if operator in writes else (operator, operator.inputs, Layer)
        for operator in subgraph.operators
        if operator not in slices
    ]


def write_item(layer: Layer) -> Array:
    items, item = layer.inputs[:2]
    index = index_input(layer, 2, "index")
    if not items.ndim or TensorType.of(item) != TensorType((1, *items.shape[1:]), items.dtype.name) or index.size != 1:
        raise ModelError(f"cannot write {TensorType.of(item)} as one item of {TensorType.of(items)}")
    length = items.shape[0]
    row = checked_indices(layer, index.reshape(1), length).astype(np.int32)
    if not items.size:
        return items
    dtype = "int8" if items.dtype == bool else items.dtype
    written = Scatter("replace")(items.astype(dtype).reshape(length, -1), row, item.astype(dtype).reshape(1, -1))
    return written.reshape(items.shape).astype(items.dtype)


class _Matcher:
    def __init__(self, subgraph: SubgraphRecord) -> None:
        self.writers: dict[Operand, OperatorRecord] = {
            tensor: operator for operator in subgraph.operators for tensor in operator.outputs
        }
        self.reads = Counter([*subgraph.outputs, *(x for operator in subgraph.operators for x in operator.inputs)])

    def list_write(self, join: OperatorRecord) -> Sequence[Operand] | None:
        """The list, the item and the index, if the operator ends a write."""
        if not _is_plain(join, "CONCATENATION", 3) or join.options["axis"] != 0:
            return None
        head, item, tail = join.inputs
        items, head_start, head_size = self._operands(head, "SLICE", 3)
        same_items, tail_start, tail_size = self._operands(tail, "SLICE", 3)
        index = self._first_entry(head_size, others=-1)
        addends = self._operands(self._first_entry(tail_start, others=0), "ADD", 2)
        if not (items and item and index) or items is not same_items or self.reads[head] + self.reads[tail] != 2:
            return None
        steps_by_one = any(left is index and _is_all(right, 1) for left, right in (addends, addends[::-1]))
        tensors = [tensor for tensor in (items, *join.inputs, *join.outputs) if tensor]
        is_copied = len({(tensor.dtype, tensor.quantization) for tensor in tensors}) == 1
        is_fixed = not any(tensor.is_variable for tensor in (*tensors, index))
        if not (steps_by_one and is_copied and is_fixed and _is_all(head_start, 0) and _is_all(tail_size, -1)):
            return None
        return (items, item, index) if item.shape[:1] == (1,) else None

    def _operands(self, tensor: Operand, name: str, count: int) -> tuple[Operand, ...]:
        """The inputs of the operator that writes a tensor, or None for each if that is not of this kind."""
        writer = self.writers.get(tensor)
        return writer.inputs if writer and _is_plain(writer, name, count) else (None,) * count

    def _first_entry(self, vector: Operand, others: int) -> Operand:
        """The scalar x, if the vector is put together as [x, others, others, ...]."""
        first, rest = self._operands(vector, "CONCATENATION", 2)
        return self._operands(first, "RESHAPE", 2)[0] if _is_all(rest, others) else None


def _is_plain(operator: OperatorRecord, name: str, inputs: int) -> bool:
    """Whether it is this builtin operator, with one output and no fused activation."""
    if (operator.builtin, len(operator.inputs), len(operator.outputs)) != (name, inputs, 1) or operator.unsupported:
        return False
    return bool(operator.options.get("fused_activation_function", "NONE") == "NONE")


def _is_all(tensor: Operand, number: int) -> bool:
    return tensor is not None and tensor.data is not None and bool(np.equal(tensor.data, number).all())
