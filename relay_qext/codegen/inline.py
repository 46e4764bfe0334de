"""Kernels made of kernels: a whole graph, a loop or a branch, written into one function."""

from collections.abc import Iterator, Sequence

from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.kernel import Kernel
from relay_qext.codegen.storage import Storage, shared_offset
from relay_qext.codegen.updates import updates_in_place, with_late_updates
from relay_qext.codegen.value import Value, size_of
from relay_qext.errors import UnsupportedError
from relay_qext.graph import Array, Branch, Control, Graph, Scan, TensorType, While, as_tuple, is_constant


class Inlined:
    """A graph of kernels and aliases. Its caller supplies memory for the constants and the temporaries.

    With `outputs_are_given`, each output is the result of a kernel, and the caller supplies its memory too. The first
    `writable` inputs may be overwritten.
    """

    def __init__(self, graph: Graph, outputs_are_given: bool = False, writable: int = 0) -> None:
        self.graph, self.nodes = graph, with_late_updates(graph.nodes())
        self.kernels = [node.operation for node in self.nodes if isinstance(node.operation, Kernel)]
        used = [*(operand for node in self.nodes for operand in node.operands), *graph.outputs]
        self.constants = list({id(value): value for value in used if is_constant(value)}.values())
        self.temporaries: list[TensorType] = []
        self._slots: dict[int, int] = {}  # by the `id` of a tensor, its temporary
        storage = Storage(self.nodes, graph.outputs)
        self._updates = updates_in_place(self.nodes, storage, graph.inputs[:writable])
        self._share_temporaries(storage, {*self._updates, *map(id, graph.outputs if outputs_are_given else ())})

    def emit(
        self,
        builder: Builder,
        inputs: Sequence[Pointer],
        constants: Sequence[Pointer],
        temporaries: Sequence[Pointer],
        outputs: Sequence[Pointer] = (),
    ) -> list[Pointer]:
        """Returns where the outputs lie."""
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

    def _share_temporaries(self, storage: Storage, given: set[int]) -> None:
        """A tensor takes over a temporary whose tensor is dead. Their types match, as TVM's alias analysis assumes."""
        busy_until: list[int] = []
        for position, node in enumerate(self.nodes):
            for result in (x for x in node.results if shared_offset(node) is None and id(x) not in given):
                dtype, known = result.dtype.name, self.temporaries
                free = [slot for slot, type in enumerate(known) if type.dtype == dtype and busy_until[slot] < position]
                if not free:
                    free = [len(known)]
                    known.append(result.type)
                    busy_until.append(position)
                slot = self._slots[id(result)] = min(free, key=lambda slot: abs(known[slot].size - result.size))
                known[slot] = TensorType((max(known[slot].size, result.size),), dtype)
                busy_until[slot] = max(position, storage.last_read(result))


class ControlKernel(Kernel):
    """A loop or branch whose graphs are already kernels."""

    def __init__(self, control: Control, operands: Sequence[Array]) -> None:
        self.control, self.operands = control, operands
        outputs = control.infer(*map(TensorType.of, operands))
        assert isinstance(outputs, tuple)
        self.outputs: tuple[TensorType, ...] = outputs
        self.carried = control.carried if isinstance(control, Scan) else len(self.outputs) * isinstance(control, While)
        self.parts = [*map(Inlined, control.graphs[:-1]), Inlined(control.graphs[-1], writable=self.carried)]
        kernels = [kernel for part in self.parts for kernel in part.kernels]
        heaviest = max(kernels, key=lambda kernel: kernel.multiply_adds, default=None)
        self.name = type(control).__name__.lower() + (f" of {heaviest.name}" if heaviest else "")
        self.tuned = bool(heaviest and heaviest.tuned)
        self.multiply_adds = sum(kernel.multiply_adds for kernel in kernels) * getattr(control, "length", 1)

    def apply(self) -> tuple[Array, ...]:
        constants = [constant for part in self.parts for constant in part.constants]
        return as_tuple(self(*self.operands, *constants))[: len(self.outputs)]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        """The outputs, a spare for each carried value, and the temporaries."""
        temporaries = [type for part in self.parts for type in part.temporaries]
        return *self.outputs, *self.outputs[: self.carried], *temporaries

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        readable, writable = iter(operands), iter(results)
        inputs, outputs = _take(readable, len(self.operands)), _take(writable, len(self.outputs))
        spares = _take(writable, self.carried)
        memory = [(_take(readable, len(part.constants)), _take(writable, len(part.temporaries))) for part in self.parts]
        carried, control = outputs[: self.carried], self.control

        def run(part: int, arguments: Sequence[Pointer]) -> list[Pointer]:
            return self.parts[part].emit(builder, arguments, *memory[part])

        self._copy_all(builder, inputs[: self.carried], carried)
        if isinstance(control, Scan):
            sequences = inputs[self.carried : self.carried + control.sequences]
            sizes = [tensor.size for tensor in control.graphs[0].inputs[self.carried :]]
            with builder.loop(control.length) as step:
                slices = [sequence + step * size for sequence, size in zip(sequences, sizes, strict=False)]
                new = run(0, [*carried, *slices, *inputs[self.carried + control.sequences :]])
                for index, value in enumerate(control.graphs[0].outputs[self.carried :], self.carried):
                    builder.copy(new[index], outputs[index] + step * value.size, value.size)
                self._carry(builder, new[: self.carried], spares, carried)
        elif isinstance(control, While):
            arguments, running = [*carried, *inputs[self.carried :]], builder.variable(Value.constant(1, "int32"))
            with builder.repeat_while(running.value > 0):
                running.assign(run(0, arguments)[0].load().astype("int32"))
                with builder.when(running.value > 0):
                    self._carry(builder, run(1, arguments), spares, carried)
        else:
            assert isinstance(control, Branch)
            with builder.when(inputs[0].load()):
                self._copy_all(builder, run(0, inputs[1:]), outputs)
            with builder.otherwise():
                self._copy_all(builder, run(1, inputs[1:]), outputs)

    def _carry(self, builder: Builder, new: list[Pointer], spares: list[Pointer], carried: list[Pointer]) -> None:
        """A new value that is a view of an old one goes by way of its spare, before any old one is overwritten."""
        views = [any(value.memory is old.memory for old in carried) for value in new]
        sources = [
            spare if view and value != old else value
            for value, spare, old, view in zip(new, spares, carried, views, strict=True)
        ]
        self._copy_all(builder, new, sources)
        self._copy_all(builder, sources, carried)

    def _copy_all(self, builder: Builder, sources: Sequence[Pointer], targets: Sequence[Pointer]) -> None:
        for source, target, type in zip(sources, targets, self.outputs, strict=False):
            builder.copy(source, target, type.size)


def _take(pointers: Iterator[Pointer], count: int) -> list[Pointer]:
    return [next(pointers) for _ in range(count)]
