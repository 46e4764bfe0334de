"""A loop or a branch as one kernel."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from relay_qext.codegen.builder import Builder, Pointer
from relay_qext.codegen.inline import InlinedGraph
from relay_qext.codegen.kernel import Kernel
from relay_qext.codegen.loop_nest import NestStyle
from relay_qext.codegen.value import Value
from relay_qext.graph import Array, Branch, Control, Scan, TensorType, While, as_tuple

# Emits one of a control's graphs, by its index, on these arguments. Returns the addresses of its outputs.
_RunPart = Callable[[int, Sequence[Pointer]], list[Pointer]]
_Spares = Mapping[int, Pointer]  # by the index of the carried value


class ControlKernel(Kernel):
    """A loop or branch whose graphs are already kernels.

    It writes its outputs, a spare for each carried value that needs one, and its graphs' temporaries. All these are
    its results, except that on a CPU a single number which no later kernel reads is a local variable.
    """

    def __init__(self, control: Control, operands: Sequence[Array], is_read: Sequence[bool], style: NestStyle) -> None:
        self.control = control
        self.style = style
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

        self.spared = self._moved_values()
        temporaries = [type for part in self.parts for type in part.temporaries]
        self.written = [*outputs, *(outputs[index] for index in self.spared), *temporaries]
        needed_later = {index for index in range(len(outputs)) if is_read[index]}
        # Indices into `written`. The outputs that are not carried come first, since only a first result has leads.
        self.results = [
            index
            for index in sorted(range(len(self.written)), key=lambda index: index < self.carried)
            if index in needed_later or self.written[index].size != 1 or style is NestStyle.PLAIN
        ]

    @property
    def leads(self) -> Mapping[int, int]:
        """A scan's output may trail its sequences: the slices written must end before the slice being read begins."""
        scan = self.control
        if self.style is not NestStyle.FRUGAL or not isinstance(scan, Scan) or not scan.length:
            return {}
        if self.results[0] not in range(self.carried, len(self.outputs)):
            return {}
        written = self.written[self.results[0]].nbytes // scan.length
        slices = scan.graphs[0].inputs[self.carried :][: scan.sequences]
        return {
            index: written + (scan.length - 1) * max(0, written - read.type.nbytes)
            for index, read in enumerate(slices, self.carried)
        }

    def apply(self) -> tuple[Array, ...]:
        """Record this kernel on its operands and its graphs' constants. Returns the outputs, without the scratch."""
        constants = [constant for part in self.parts for constant in part.constants]
        results = dict(zip(self.results, as_tuple(self(*self.operands, *constants)), strict=True))
        unread = [np.zeros(type.shape, type.dtype) if type.size == 1 else None for type in self.outputs]
        return tuple(results.get(index, stand_in) for index, stand_in in enumerate(unread))

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return tuple(self.written[index] for index in self.results)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        given = dict(zip(self.results, results, strict=True))
        readable = iter(operands)
        writable = (given.get(index) or builder.local(type.dtype) for index, type in enumerate(self.written))
        inputs = _take(readable, len(self.operands))
        outputs = _take(writable, len(self.outputs))
        spares = dict(zip(self.spared, _take(writable, len(self.spared)), strict=True))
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
        spares: _Spares,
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
        self, builder: Builder, run: _RunPart, inputs: list[Pointer], carried: list[Pointer], spares: _Spares
    ) -> None:
        """The condition takes statements to compute, so it runs inside the loop and sets a flag."""
        arguments = [*carried, *inputs[self.carried :]]
        running = builder.variable(Value.constant(1, "int32"))
        with builder.repeat_while(running.value > 0):
            condition = run(0, arguments)[0]
            running.assign(condition.load().astype("int32"))
            with builder.when(running.value > 0):
                self._carry(builder, run(1, arguments), spares, carried)

    def _carry(self, builder: Builder, new: list[Pointer], spares: _Spares, carried: list[Pointer]) -> None:
        """Copy an iteration's results over the carried values, by way of their spares if they have any."""
        sources = [spares.get(index, value) for index, value in enumerate(new)]
        self._copy_all(builder, new, sources)
        self._copy_all(builder, sources, carried)

    def _moved_values(self) -> list[int]:
        """The carried values whose next value lies in another one, which could be overwritten before it is read."""
        body = self.parts[-1]
        positions = {id(tensor): index for index, tensor in enumerate(body.graph.inputs[: self.carried])}
        new = body.graph.outputs[: self.carried]
        return [index for index, value in enumerate(new) if positions.get(id(body.owner(value)), index) != index]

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
