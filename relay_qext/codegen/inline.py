"""A graph of kernels, written into one function."""

from collections.abc import Sequence

from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.kernel import Kernel
from relay_qext.codegen.storage import Storage, shared_offset
from relay_qext.codegen.updates import updates_in_place, with_late_updates
from relay_qext.codegen.value import size_of
from relay_qext.errors import UnsupportedError
from relay_qext.graph import Array, Graph, TensorType, is_constant


class InlinedGraph:
    """A graph of kernels and aliases. Its caller supplies memory for the constants and the temporaries.

    With `outputs_are_given`, each output is the result of a kernel, and the caller supplies its memory too. The first
    `writable` inputs may be overwritten.
    """

    def __init__(self, graph: Graph, outputs_are_given: bool = False, writable: int = 0) -> None:
        self.graph = graph
        self.nodes = with_late_updates(graph.nodes())
        self.kernels = [node.operation for node in self.nodes if isinstance(node.operation, Kernel)]
        used = [*(operand for node in self.nodes for operand in node.operands), *graph.outputs]
        self.constants = list({id(value): value for value in used if is_constant(value)}.values())
        self.temporaries: list[TensorType] = []
        self._slots: dict[int, int] = {}  # by a tensor's `id`, the index of its temporary
        self._storage = storage = Storage(self.nodes, graph.outputs)
        self._updates = updates_in_place(self.nodes, storage, graph.inputs[:writable])
        placed = set(self._updates)
        if outputs_are_given:
            placed.update(map(id, graph.outputs))
        self._share_temporaries(storage, placed)

    def owner(self, value: Array) -> Array:
        """The tensor in whose bytes a value lies, through aliases and updates in place."""
        value = self._storage.owner(value)
        while id(value) in self._updates:
            value = self._storage.owner(value.node.operands[self._updates[id(value)]])
        return value

    def emit(
        self,
        builder: Builder,
        inputs: Sequence[Pointer],
        constants: Sequence[Pointer],
        temporaries: Sequence[Pointer],
        outputs: Sequence[Pointer] = (),
    ) -> list[Pointer]:
        """Write the code of every kernel in turn. Returns the address of each output."""
        tensors = [*self.graph.inputs, *self.constants, *self.graph.outputs[: len(outputs)]]
        memory = dict(zip(map(id, tensors), [*inputs, *constants, *outputs], strict=True))
        memory |= {key: temporaries[slot] for key, slot in self._slots.items()}
        for node in self.nodes:
            operands = [memory[id(operand)] for operand in node.operands]
            if (offset := shared_offset(node)) is not None:
                memory[id(node.results[0])] = operands[-1] + offset // size_of(operands[-1].dtype)
            elif id(node.results[0]) in self._updates:
                memory[id(node.results[0])] = operands[self._updates[id(node.results[0])]]
            if isinstance(node.operation, Kernel):
                builder.run(node.operation, operands, [memory[id(result)] for result in node.results])
            elif offset is None:
                raise UnsupportedError("a loop or branch holds a stock operator that only TVM's own pipeline can build")
        return [memory[id(output)] for output in self.graph.outputs]

    def _share_temporaries(self, storage: Storage, placed: set[int]) -> None:
        """Give a temporary to each result that needs memory. `placed` holds the `id` of those that have some already.

        A result takes over the dead temporary that is nearest to it in size, and enlarges it if need be. Their dtypes
        must match, since TVM's alias analysis assumes that buffers of different dtypes do not overlap.
        """
        temporaries = self.temporaries
        busy_until: list[int] = []  # for each temporary, the position of its last reader
        for position, node in enumerate(self.nodes):
            for result in node.results:
                if shared_offset(node) is not None or id(result) in placed:
                    continue
                dtype = result.dtype.name
                free = [
                    slot for slot, type in enumerate(temporaries) if type.dtype == dtype and busy_until[slot] < position
                ]
                slot = min(free, key=lambda slot: abs(temporaries[slot].size - result.size), default=len(temporaries))
                if not free:
                    temporaries.append(result.type)
                    busy_until.append(position)
                self._slots[id(result)] = slot
                temporaries[slot] = TensorType((max(temporaries[slot].size, result.size),), dtype)
                busy_until[slot] = max(position, storage.last_read(result))
