"""Kernels made of kernels: a whole graph, a loop or a branch, written into one function."""

from collections.abc import Callable, Iterator, Sequence

from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.kernel import Kernel
from relay_qext.codegen.storage import Storage, shared_offset
from relay_qext.codegen.updates import updates_in_place, with_late_updates
from relay_qext.codegen.value import Value, size_of
from relay_qext.errors import UnsupportedError
from relay_qext.graph import Array, Branch, Control, Graph, Scan, TensorType, While, as_tuple, is_constant

# Emits one of a control's graphs, by its index, on these arguments. Returns the addresses of its outputs.
_RunPart = Callable[[int, Sequence[Pointer]], list[Pointer]]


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
        storage = Storage(self.nodes, graph.outputs)
        self._updates = updates_in_place(self.nodes, storage, graph.inputs[:writable])
        placed = set(self._updates)
        if outputs_are_given:
            placed.update(map(id, graph.outputs))
        self._share_temporaries(storage, placed)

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


class ControlKernel(Kernel):
    """A loop or branch whose graphs are already kernels."""

    def __init__(self, control: Control, operands: Sequence[Array]) -> None:
        self.control = control
        self.operands = operands
        outputs = control.infer(*map(TensorType.of, operands))
        assert isinstance(outputs, tuple)
        self.outputs: tuple[TensorType, ...] = outputs
        self.carried = _carried_count(control, len(outputs))
        # A loop's body is its last graph, and may overwrite the values that it carries.
        self.parts = [*map(InlinedGraph, control.graphs[:-1]), InlinedGraph(control.graphs[-1], writable=self.carried)]
        kernels = [kernel for part in self.parts for kernel in part.kernels]
        heaviest = max(kernels, key=lambda kernel: kernel.multiply_adds, default=None)
        self.name = type(control).__name__.lower() + (f" of {heaviest.name}" if heaviest else "")
        self.tuned = bool(heaviest and heaviest.tuned)
        self.multiply_adds = sum(kernel.multiply_adds for kernel in kernels) * getattr(control, "length", 1)

    def apply(self) -> tuple[Array, ...]:
        """Record this kernel on its operands and its graphs' constants. Returns the outputs, without the scratch."""
        constants = [constant for part in self.parts for constant in part.constants]
        return as_tuple(self(*self.operands, *constants))[: len(self.outputs)]

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        """The outputs, a spare for each carried value, and the temporaries."""
        temporaries = [type for part in self.parts for type in part.temporaries]
        return *self.outputs, *self.outputs[: self.carried], *temporaries

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        readable, writable = iter(operands), iter(results)
        inputs = _take(readable, len(self.operands))
        outputs = _take(writable, len(self.outputs))
        spares = _take(writable, self.carried)
        constants = [_take(readable, len(part.constants)) for part in self.parts]
        temporaries = [_take(writable, len(part.temporaries)) for part in self.parts]

        def run(part: int, arguments: Sequence[Pointer]) -> list[Pointer]:
            return self.parts[part].emit(builder, arguments, constants[part], temporaries[part])

        # The carried values live in the first outputs.
        self._copy_all(builder, inputs[: self.carried], outputs[: self.carried])
        if isinstance(self.control, Scan):
            self._emit_scan(builder, run, self.control, inputs, outputs, spares)
        elif isinstance(self.control, While):
            self._emit_while(builder, run, inputs, outputs, spares)
        else:
            assert isinstance(self.control, Branch)
            condition, *arguments = inputs
            with builder.when(condition.load()):
                self._copy_all(builder, run(0, arguments), outputs)
            with builder.otherwise():
                self._copy_all(builder, run(1, arguments), outputs)

    def _emit_scan(
        self,
        builder: Builder,
        run: _RunPart,
        scan: Scan,
        inputs: list[Pointer],
        outputs: list[Pointer],
        spares: list[Pointer],
    ) -> None:
        """Each step reads one slice of every sequence, and writes one slice of every output that is not carried."""
        body = scan.graphs[0]
        carried = outputs[: self.carried]
        sequences = inputs[self.carried : self.carried + scan.sequences]
        fixed = inputs[self.carried + scan.sequences :]
        sizes = [tensor.size for tensor in body.inputs[self.carried :]]
        with builder.loop(scan.length) as step:
            slices = [sequence + step * size for sequence, size in zip(sequences, sizes, strict=False)]
            new = run(0, [*carried, *slices, *fixed])
            for index, value in enumerate(body.outputs[self.carried :], self.carried):
                builder.copy(new[index], outputs[index] + step * value.size, value.size)
            self._carry(builder, new[: self.carried], spares, carried)

    def _emit_while(
        self, builder: Builder, run: _RunPart, inputs: list[Pointer], carried: list[Pointer], spares: list[Pointer]
    ) -> None:
        """The condition takes statements to compute, so it runs inside the loop and sets a flag."""
        arguments = [*carried, *inputs[self.carried :]]
        running = builder.variable(Value.constant(1, "int32"))
        with builder.repeat_while(running.value > 0):
            condition = run(0, arguments)[0]
            running.assign(condition.load().astype("int32"))
            with builder.when(running.value > 0):
                self._carry(builder, run(1, arguments), spares, carried)

    def _carry(self, builder: Builder, new: list[Pointer], spares: list[Pointer], carried: list[Pointer]) -> None:
        """Copy an iteration's results over the carried values.

        A result that lies in a carried value could be overwritten before it is read, so it is saved in its spare first.
        """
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


def _carried_count(control: Control, output_count: int) -> int:
    """How many values one iteration hands to the next."""
    if isinstance(control, Scan):
        return control.carried
    return output_count if isinstance(control, While) else 0


def _take(pointers: Iterator[Pointer], count: int) -> list[Pointer]:
    return [next(pointers) for _ in range(count)]
