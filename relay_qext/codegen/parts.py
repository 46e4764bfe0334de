"""Cuts a graph of primitives into equal, independent parts along its tensors' leading axes.

Each part of a tensor is a contiguous range of its bytes, so cutting moves no data.
"""

from dataclasses import replace

from relay_qext import graph
from relay_qext.graph import Array, Graph, Node, Operation, Tensor, TensorType, is_constant

Shape = tuple[int, ...]


def part_shape(shape: Shape, count: int) -> Shape | None:
    """The shape of one of `count` equal parts. None if a part would begin in the middle of a row."""
    for axis, size in enumerate(shape):
        if size % count == 0:
            return (1,) * axis + (size // count, *shape[axis + 1 :])
        if count % size:
            return None
        count //= size
    return None


def graph_part(whole: Graph, count: int) -> tuple[Graph, list[bool]] | None:
    """The graph that computes one part of the outputs, and for each input whether it is cut too or read whole."""
    is_cut = dict.fromkeys(map(id, whole.outputs), True)
    operations: dict[Node, Operation] = {}
    nodes = whole.nodes()
    for node in reversed(nodes):
        if not is_cut[id(node.results[0])]:
            operations[node] = node.operation
            operand_cuts = [False] * len(node.operands)
        elif (part := _node_part(node, count)) is not None:
            operations[node], operand_cuts = part
        else:
            return None
        for operand, cut in zip(node.operands, operand_cuts, strict=True):
            readers_disagree = is_cut.setdefault(id(operand), cut) != cut
            if readers_disagree or (cut and part_shape(operand.shape, count) is None):
                return None

    def part_of(value: Array) -> Array:
        """A constant inside a loop nest has the same value everywhere, so its first part stands for all."""
        shape = part_shape(value.shape, count) if is_cut[id(value)] else value.shape
        assert shape is not None
        return value[tuple(map(slice, shape))] if is_constant(value) else Tensor(TensorType(shape, value.dtype.name))

    values = {id(tensor): part_of(tensor) for tensor in whole.inputs}
    for node in nodes:
        operands = [part_of(operand) if is_constant(operand) else values[id(operand)] for operand in node.operands]
        values[id(node.results[0])] = operations[node].record(*operands)
    inputs = tuple(values[id(tensor)] for tensor in whole.inputs)
    outputs = tuple(values[id(tensor)] for tensor in whole.outputs)
    return Graph(inputs, outputs), [is_cut[id(tensor)] for tensor in whole.inputs]


def _node_part(node: Node, count: int) -> tuple[Operation, list[bool]] | None:
    """The operation that computes one part of a node's result, and for each operand whether it is cut too."""
    operation = node.operation
    whole = node.results[0].shape
    part = part_shape(whole, count)
    if part is None:
        return None
    leading = 1 + max(axis for axis, size in enumerate(part) if size != whole[axis])  # the number of axes cut
    if isinstance(operation, graph.Elementwise | graph.Cast | graph.Broadcast):
        # Along the axes that are cut, each operand must either match the result or be broadcast throughout.
        heads = [((1,) * (len(whole) - operand.ndim) + operand.shape)[:leading] for operand in node.operands]
        cuts = [head == whole[:leading] for head in heads]
        if not any(cuts) or not all(cut or set(head) == {1} for cut, head in zip(cuts, heads, strict=True)):
            return None
        return graph.Broadcast(part) if isinstance(operation, graph.Broadcast) else operation, cuts
    if isinstance(operation, graph.Reshape):
        return graph.Reshape(part), [True]
    if isinstance(operation, graph.Take):
        if operation.axis == 0 and node.operands[1].ndim >= leading:
            return operation, [False, True]
        return (operation, [True, False]) if operation.axis >= leading else None
    if any(operand.shape[:leading] != whole[:leading] for operand in node.operands):
        return None
    if isinstance(operation, graph.Slice) and operation.ranges[:leading] == tuple(map(range, whole[:leading])):
        return replace(operation, ranges=(*map(range, part[:leading]), *operation.ranges[leading:])), [True]
    return (operation, [True] * len(node.operands)) if _first_axis_touched(operation) >= leading else None


def _first_axis_touched(operation: Operation) -> int:
    """The first axis along which an operation combines or moves elements. 0, which forbids any cut, if unknown."""
    if isinstance(operation, graph.Reduce):
        return min(operation.axes)
    if isinstance(operation, graph.Concatenate):
        return operation.axis
    if isinstance(operation, graph.Pad):
        return next((axis for axis, widths in enumerate(operation.widths) if any(widths)), 0)
    if isinstance(operation, graph.Transpose):
        return next((axis for axis, source in enumerate(operation.axes) if axis != source), 0)
    return 0
