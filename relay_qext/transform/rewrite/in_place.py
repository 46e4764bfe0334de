"""Lets an update write only its own part, into the bytes of the tensor that it updates."""

from relay_qext.backend import Backend
from relay_qext.codegen import Kernel
from relay_qext.codegen.storage import Storage, shared_offset
from relay_qext.codegen.updates import overwritable_operand, with_late_updates
from relay_qext.graph import Array, Graph, as_tuple, is_constant, originating
from relay_qext.kernel.movement.update import InPlace


def update_in_place(source: Graph, backend: Backend) -> Graph:
    """An update whose data is a constant, or is still needed afterwards, goes on copying it first.

    The data's other readers must run before the update, so their results become operands of it.
    """
    nodes = with_late_updates(source.nodes())
    storage = Storage(nodes, source.outputs)
    values: dict[int, Array] = {}
    read_into: dict[int, list[Array]] = {}  # by the `id` of an owner, the results of the kernels that have read it
    for position, node in enumerate(nodes):
        operation, operands = node.operation, [values.get(id(operand), operand) for operand in node.operands]
        index = overwritable_operand(node, position, storage)
        if index is not None and not is_constant(owner := storage.owner(node.operands[index])):
            assert isinstance(operation, Kernel)
            operation = InPlace(operation, len(operands))
            operands += [*read_into.get(id(owner), []), operands[index]]
        with originating(node.origin):
            results = as_tuple(operation.record(*operands))
        values.update(zip(map(id, node.results), results, strict=True))
        for operand in node.operands if shared_offset(node) is None else node.operands[:-1]:
            read_into.setdefault(id(storage.owner(operand)), []).append(results[0])
    return Graph(source.inputs, tuple(values.get(id(output), output) for output in source.outputs), source.attributes)
