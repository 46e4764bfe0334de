"""Lays a graph of kernel calls out in memory: which bytes each call reads and writes, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from relay_qext.backend.program import Address, Call, Copy, Program
from relay_qext.codegen import alias_offset
from relay_qext.codegen.storage import Storage
from relay_qext.errors import ModelError
from relay_qext.graph import Array, Graph, Node, is_constant, producer
from relay_qext.runtime.manifest import ARENA, CONSTANTS, Slot, Step
from relay_qext.transform.interface import Interface
from relay_qext.transform.kernel_call import KernelCall
from relay_qext.transform.plan.block import Block, bytes_in_use
from relay_qext.transform.plan.constants import ConstantPool
from relay_qext.transform.plan.schedule import schedule


@dataclass(frozen=True)
class Place:
    """A position in a block of the arena or, without a block, in the constants."""

    block: Block | None
    start: int

    @property
    def offset(self) -> int:
        return self.start + (self.block.offset if self.block else 0)

    @property
    def address(self) -> Address:
        return Address(ARENA if self.block else CONSTANTS, self.offset)


class Planner:
    """Turns one graph into steps over `blocks`. Once each of those has been given its offset, it gives the program."""

    def __init__(self, graph: Graph, constants: ConstantPool) -> None:
        self.blocks: list[Block] = []
        self._constants = constants
        self._steps: list[tuple[Call | Copy, tuple[Place, ...]]] = []
        self._interface = interface = Interface.of(graph)
        self._places = {id(tensor): self._allocate(tensor.type.nbytes) for tensor in graph.inputs}
        self._inputs = list(self._places.values())[: len(interface.inputs)]
        self._states = list(self._places.values())[len(interface.inputs) :]
        self._outputs = self._run(graph, self._states)
        self._initial_offsets = list(map(constants.offset_of, interface.initial_values))
        if interface.has_work_limit:  # the caller may write it at any time
            self._use(self._inputs[-1])

    @property
    def state_blocks(self) -> dict[str, Block]:
        pairs = zip(self._interface.states, self._states, strict=True)
        return {info.name: place.block for info, place in pairs if place.block}

    def program(self, arena_bytes: int, constants: NDArray[np.uint8]) -> Program:
        def offsets(places: Sequence[Place]) -> list[int]:
            return [place.offset for place in places]

        interface = self._interface
        inputs = tuple(map(Slot, interface.inputs, offsets(self._inputs)))
        outputs = tuple(map(Slot, interface.outputs, offsets(self._outputs)))
        states = tuple(map(Slot, interface.states, offsets(self._states), self._initial_offsets))
        steps = tuple(replace(step, arguments=tuple(place.address for place in places)) for step, places in self._steps)
        program = Program(steps, arena_bytes, constants, inputs, outputs, states)
        program = replace(program, arithmetic=interface.arithmetic, peak_layer=self._peak_layer())
        if interface.has_status:
            program = replace(program, outputs=outputs[:-1], status=outputs[-1], failures=interface.failures)
        if interface.has_work_limit:
            program = replace(program, inputs=inputs[:-1], work_limit=inputs[-1])
        return program

    def _peak_layer(self) -> str:
        loads = bytes_in_use(self.blocks)[: len(self._steps)]
        return self._steps[int(loads.argmax())][0].description.layer if self._steps else ""

    def _run(self, graph: Graph, states: list[Place]) -> list[Place]:
        """Add every step, and return the outputs' places.

        A new state that a kernel computes is stored early: as soon as the old state has had its last read, and
        straight from that kernel if the read comes first. One that is only an input, a constant or another state is
        copied late, after all the kernels.
        """
        count = len(graph.outputs) - len(states)
        old, new = graph.inputs[len(graph.inputs) - len(states) :], graph.outputs[count:]
        nodes = schedule(graph, count)
        owners = Storage(nodes, ()).owner
        early = [index for index, value in enumerate(new) if producer(owners(value))]
        late = sorted(set(range(len(new))) - set(early))
        storage = Storage(nodes, [*graph.outputs[:count], *(new[index] for index in late)])
        for position, node in enumerate(nodes):
            whole = [i for i in early if storage.last_read(old[i]) < position and owners(new[i]).size == new[i].size]
            self._add(node, {id(owners(new[index])): states[index] for index in whole})
            for index in [i for i in early if storage.last_read(old[i]) <= position and id(new[i]) in self._places]:
                self._copy(self._places[id(new[index])], states[index], _size(new[index]))
                early.remove(index)
        return self._finish(graph.outputs[:count], [(new[index], states[index]) for index in early + late], states)

    def _add(self, node: Node, destinations: dict[int, Place]) -> None:
        operands, call = [self._place(operand) for operand in node.operands], node.operation
        if (offset := alias_offset(node)) is not None:
            self._places[id(node.results[0])] = Place(operands[0].block, operands[0].start + offset)
            return
        if not isinstance(call, KernelCall):
            raise ModelError("Link needs a module that has been through SelectKernels")
        results = operands[-1:]
        if not call.overwrites_last_operand:
            results = [destinations.get(id(result)) or self._allocate(_size(result)) for result in node.results]
            if results[0].block and id(node.results[0]) not in destinations:
                results[0].block.leads = _leads(operands, dict(call.leads))
        self._places.update(zip(map(id, node.results), results, strict=True))
        step = Step(node.origin, call.kernel, call.tuned, call.multiply_adds)
        self._steps.append((Call(call.function, step), (*operands, *results)))

    def _finish(self, outputs: Sequence[Array], updates: list[tuple[Array, Place]], states: list[Place]) -> list[Place]:
        """Store the remaining new states, and keep the outputs live to the end. Returns the outputs' places."""
        updates = [(value, state) for value, state in updates if self._place(value) != state]
        changing = {state.block for _, state in updates}

        def safe_place(value: Array, is_output: bool) -> Place:
            """A value is copied aside if storing a state would overwrite it, or if it is a constant output."""
            place = self._place(value)
            if place.block not in changing and (place.block or not is_output):
                return place
            self._copy(place, spare := self._allocate(_size(value)), _size(value))
            return spare

        places = [safe_place(output, True) for output in outputs]
        sources = [safe_place(value, False) for value, _ in updates]
        for source, (value, state) in zip(sources, updates, strict=True):
            self._copy(source, state, _size(value))
        for place in places + states:
            self._use(place)
        return places

    def _copy(self, source: Place, destination: Place, size: int) -> None:
        if source != destination:
            copy = Copy(size, Step("state and outputs", "copy", True, 0))
            self._steps.append((copy, (self._use(source), destination)))

    def _allocate(self, size: int) -> Place:
        self.blocks.append(Block(size, len(self._steps), len(self._steps)))
        return Place(self.blocks[-1], 0)

    def _place(self, value: Array) -> Place:
        """Where a value lies, noting that the next step uses it."""
        if not is_constant(value):
            return self._use(self._places[id(value)])
        return Place(None, self._constants.offset_of(value))

    def _use(self, place: Place) -> Place:
        if place.block:
            place.block.last = len(self._steps)
        return place


def _leads(operands: Sequence[Place], leads: dict[int, int]) -> dict[Block, int]:
    """From leads over operands to leads over their blocks. Every operand that lies in a block has its say."""
    barred = {place.block for index, place in enumerate(operands) if index not in leads}
    by_block: dict[Block, int] = {}
    for index, lead in leads.items():
        place = operands[index]
        if place.block and place.block not in barred:
            by_block[place.block] = max(by_block.get(place.block, 0), lead - place.start)
    return by_block


def _size(value: Array) -> int:
    return int(value.size * value.dtype.itemsize)
