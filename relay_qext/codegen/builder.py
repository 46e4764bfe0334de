"""Writes flat, low-level TIR over raw pointers, ready for a code generator without TVM's lowering passes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from relay_qext.codegen.index import Atom, Index, Offset, Unknown
from relay_qext.codegen.value import Operand, Setting, Value, integer, nodes, size_of, vector_type
from relay_qext.host.dialect import statements

_VARIABLES_PER_ARRAY = 16
_CACHE_LINE = 64


@dataclass(eq=False)
class Memory:
    """A block of bytes, and the typed TIR buffers through which it has been accessed."""

    address: Any
    declarations: list[Any]  # the list of statements to which each new buffer's declaration is added
    buffers: dict[str, Any] = field(default_factory=dict)

    def buffer(self, dtype: str) -> Any:
        if dtype not in self.buffers:
            self.buffers[dtype], declaration = statements.declare(self.address, dtype)
            self.declarations.append(declaration)
        return self.buffers[dtype]


@dataclass(frozen=True)
class Pointer:
    """A typed address. Offsets count elements, and a bool takes one byte."""

    builder: "Builder"
    memory: Memory
    dtype: str
    offset: Index = field(default_factory=Index)

    def __add__(self, elements: Offset) -> "Pointer":
        return Pointer(self.builder, self.memory, self.dtype, self.offset + elements)

    def view(self, dtype: str) -> "Pointer":
        """The same address, which must be aligned for the new type."""
        offset, misalignment = divmod(self.offset * size_of(self.dtype), size_of(dtype))
        if misalignment != Index():
            raise ValueError(f"this {self.dtype} address is not aligned for {dtype}")
        return replace(self, dtype=dtype, offset=offset)

    def load(self, lanes: int = 1) -> Value:
        """An expression that reads memory wherever it is used: bind it before a store that may change it."""
        if self.dtype == "bool":
            return ~self.view("int8").load(lanes).equals(0)
        return Value(nodes.BufferLoad(self.memory.buffer(self.dtype), [self._lane_indices(lanes)]), self.dtype, lanes)

    def load_volatile(self) -> Value:
        """Read memory that another thread may write. TIR has no such load, so this is LLVM's volatile copy."""
        copy = self.builder._frames[-1].allocate(self.dtype, 1)
        value = nodes.BufferLoad(copy, [integer(0)])
        arguments = [nodes.address_of(value), self.address(), integer(size_of(self.dtype)), nodes.const(True, "bool")]
        self.builder.append(statements.llvm_statement("llvm.memcpy", arguments))
        return Value(value, self.dtype)

    def copy_to(self, target: "Pointer", count: int) -> None:
        """Copy a few elements at any alignment, with the widest load and store that the processor has for that."""
        if count == 1:
            target.store(self.load())
            return
        size, is_volatile = integer(count * size_of(self.dtype)), nodes.const(False, "bool")
        arguments = [target.address(), self.address(), size, is_volatile]
        self.builder.append(statements.llvm_statement("llvm.memcpy", arguments))

    def gather(self, offsets: Value) -> Value:
        """A vector of the elements at these int32 offsets, one for each lane."""
        positions = offsets + self.builder.value(self.offset).broadcast(offsets.lanes)
        return Value(
            nodes.BufferLoad(self.memory.buffer(self.dtype), [positions.expression]), self.dtype, offsets.lanes
        )

    def prefetch(self) -> None:
        """Ask for this address's cache line to be brought into the second-level cache."""
        for_reading, second_level, data_cache = integer(0), integer(2), integer(1)
        arguments = [self.address(), for_reading, second_level, data_cache]
        self.builder.append(nodes.Evaluate(statements.llvm_intrinsic("void", "llvm.prefetch", arguments)))

    def store(self, value: Value) -> None:
        if self.dtype == "bool":
            self.view("int8").store(value.astype("int8"))
            return
        value = value.view(self.dtype)
        self.builder.append(
            nodes.BufferStore(self.memory.buffer(self.dtype), value.expression, [self._lane_indices(value.lanes)])
        )

    def address(self) -> Any:
        return nodes.address_of(self.view("uint8").load().expression)

    def _lane_indices(self, lanes: int) -> Any:
        first = self.builder.lower(self.offset)
        return first if lanes == 1 else nodes.Ramp(first, integer(1), lanes)


@dataclass(frozen=True)
class Variable:
    """A value that changes, held in a register."""

    builder: "Builder"
    buffer: Any
    slot: int
    value: Value

    def assign(self, value: Value) -> None:
        self.builder.append(nodes.BufferStore(self.buffer, value.expression, [integer(self.slot)]))


@dataclass
class _Frame:
    """What one thread declares at the start of its code."""

    declarations: list[Any] = field(default_factory=list)
    # By type: the array that variables are currently taken from, and its next free slot.
    variable_arrays: dict[str, tuple[Any, int]] = field(default_factory=dict)

    def allocate(self, dtype: str, count: int, on_stack: bool = True) -> Any:
        """Each buffer gets its own name. LLVM's debug information takes namesakes for one variable, and can abort."""
        buffer, allocation = statements.allocate(f"local{len(self.declarations)}", dtype, count, on_stack)
        self.declarations.append(allocation)
        return buffer


class Builder:
    """Collects the body of one function. `threads` says whether parallel loops may use TVM's pool."""

    def __init__(self, threads: bool = False) -> None:
        self.threads = threads
        self.never_inlined = False
        self.parameters: list[Any] = []
        self.settings: dict[Setting, Pointer] = {}  # where those lie that are no immediates
        self._overlapping: list[int] = []
        self._frames = [_Frame()]
        self._blocks: list[list[Any]] = [[]]
        self._loop_kind = nodes.ForKind.SERIAL
        # The TIR for the terms of each index that has been lowered, in the order of first use.
        self._lowered: dict[frozenset[tuple[Atom, int]], Any] = {}

    def parameter(self, name: str, dtype: str, may_overlap: bool = False) -> Pointer:
        """Parameters that `may_overlap` can point into the same bytes."""
        self.parameters.append(statements.pointer_variable(name))
        if may_overlap:
            self._overlapping.append(len(self.parameters) - 1)
        return self.pointer(self.parameters[-1], dtype)

    def tensor_parameter(self, name: str, size: int) -> Pointer:
        """For a packed function: a flat uint8 tensor, whose size is checked at each call."""
        parameter, address = statements.tensor_parameter(name, size)
        self.parameters.append(parameter)
        return self.pointer(address, "uint8")

    def scalar_parameter(self, name: str, dtype: str) -> Value:
        self.parameters.append(nodes.Var(name, dtype))
        return Value(self.parameters[-1], dtype, is_bound=True)

    def number_of(self, setting: Setting) -> Operand:
        """The setting's number, or a load of it if this function serves layers that differ in it."""
        return self.settings[setting].load() if setting in self.settings else setting.number

    def pointer(self, address: Any, dtype: str) -> Pointer:
        """Memory at an address that is valid throughout the function."""
        return Pointer(self, Memory(address, self._frames[0].declarations), dtype)

    def choose(self, condition: Value, chosen: Pointer, otherwise: Pointer) -> Pointer:
        """One of two addresses, to read from within the current block."""
        address = statements.pointer_variable("chosen")
        choice = statements.choose_address(condition.expression, chosen.address(), otherwise.address())
        self.append(statements.let(address, choice))
        memory = Memory(address, declarations=self._blocks[-1])
        memory.buffer(chosen.dtype)  # declare it now, ahead of every statement that may use it
        return Pointer(self, memory, chosen.dtype)

    def rebased(self, pointer: Pointer) -> Pointer:
        """The same address with an offset of 0, for the rest of the current block. Offsets are only int32."""
        address = statements.pointer_variable("base")
        self.append(statements.let(address, pointer.address()))
        memory = Memory(address, declarations=self._blocks[-1])
        memory.buffer(pointer.dtype)
        return Pointer(self, memory, pointer.dtype)

    def stack(self, dtype: str, count: int) -> Pointer:
        """Uninitialized memory of this thread, aligned to a cache line.

        Fill a small buffer in the order of its addresses. Where one load reads several vector stores, LLVM 22 merges
        them into the store with the highest address, and fails if the others' values are not computed by then.
        """
        frame = self._frames[-1]
        lines = math.ceil(count * size_of(dtype) / _CACHE_LINE)
        buffer = frame.allocate(vector_type("int32", _CACHE_LINE // 4), lines)
        return Pointer(self, Memory(buffer.data, frame.declarations), dtype)

    def align_spills(self) -> None:
        """LLVM aligns a frame only for the buffers that it keeps. Otherwise spilled vectors straddle cache lines."""
        self.stack("uint8", 1).prefetch()

    def local(self, dtype: str) -> Pointer:
        """One uninitialized element of this thread, which the compiler may keep in a register."""
        frame = self._frames[-1]
        buffer = frame.allocate("int8" if dtype == "bool" else dtype, 1)
        return Pointer(self, Memory(buffer.data, frame.declarations), dtype)

    def temporary(self, dtype: str, count: int) -> Pointer:
        """Memory that the host's own lowering provides, for the whole function."""
        frame = self._frames[0]
        stored = "int8" if dtype == "bool" else dtype
        buffer = frame.allocate(stored, max(1, count), on_stack=False)
        return Pointer(self, Memory(buffer.data, frame.declarations, {stored: buffer}), dtype)

    def variable(self, initial: Value) -> Variable:
        """Variables are slots of small arrays, which every back end promotes to registers.

        TIR's own bindings are avoided, since its analyzer expands them in time exponential in their shared terms.
        """
        frame = self._frames[-1]
        buffer, slot = frame.variable_arrays.get(initial.type, (None, _VARIABLES_PER_ARRAY))
        if slot == _VARIABLES_PER_ARRAY:
            buffer = frame.allocate(initial.type, _VARIABLES_PER_ARRAY)
            slot = 0
        frame.variable_arrays[initial.type] = buffer, slot + 1
        value = Value(nodes.BufferLoad(buffer, [integer(slot)]), initial.dtype, initial.lanes)
        variable = Variable(self, buffer, slot, value)
        variable.assign(initial)
        return variable

    def bind(self, value: Value) -> Value:
        """Compute a value here, once."""
        if value.is_bound:
            return value
        if value.dtype == "bool":
            return replace(~self.bind(value.astype("int8")).equals(0), is_bound=True)
        return replace(self.variable(value).value, is_bound=True)

    def index(self, value: Value, limit: int) -> Index:
        """An index computed at run time, which the caller knows to lie in [0, limit)."""
        return Index(0, {Unknown(self.bind(value.astype("int32")).expression, limit): 1})

    def value(self, index: Offset) -> Value:
        """An index as an int32 value."""
        return Value(self.lower(Index.of(index)), "int32", is_bound=True)

    def lower(self, index: Index) -> Any:
        """An index as a TIR expression. Indices that differ only in their constant share the rest."""
        key = frozenset(index.terms.items())
        if key not in self._lowered:
            total = None
            for atom, factor in index.terms.items():
                term = self._lower_atom(atom)
                term = term if factor == 1 else nodes.Mul(term, integer(factor))
                total = term if total is None else nodes.Add(total, term)
            self._lowered[key] = total
        if not index.terms:
            return integer(index.constant)
        return nodes.Add(self._lowered[key], integer(index.constant)) if index.constant else self._lowered[key]

    def append(self, statement: Any) -> None:
        self._blocks[-1].append(statement)

    @contextmanager
    def loop(self, extent: Offset, parallel: bool = False) -> Iterator[Index]:
        """Count from 0. A parallel loop's body has its own variables and stack, and any loop in it is serial."""
        count = Index.of(extent)
        if count == Index(1):
            yield Index()
            return
        counter = Unknown(nodes.Var("i", "int32"), max(count.bounds()[1], 1))
        parallel = parallel and self._may_start_threads
        with self._block(new_frame=parallel) as body:
            yield Index(0, {counter: 1})
        self.append(self._for(counter, self.lower(count), body[0], parallel))

    @contextmanager
    def nest(self, shape: Sequence[int], parallel: bool = False) -> Iterator[tuple[Index, ...]]:
        """Visit every position of a shape.

        Two neighbouring axes are merged into one loop if every index in the body walks them as one: if its factor for
        the outer axis is its factor for the inner axis, times the inner extent. The inner counter then runs over both
        axes, and the outer one is bound to 0.
        """
        counters = [Unknown(nodes.Var("i", "int32"), size) for size in shape]
        parallel = parallel and self._may_start_threads and math.prod(shape) > 1
        lowered_before = len(self._lowered)
        with self._block(new_frame=parallel) as body:
            yield tuple(Index(0, {counter: 1}) if counter.limit > 1 else Index() for counter in counters)
        body_indices = [dict(terms) for terms in list(self._lowered)[lowered_before:]]

        def can_merge(outer: Unknown, inner: Unknown, extent: int) -> bool:
            return all(factors.get(outer, 0) == factors.get(inner, 0) * extent for factors in body_indices)

        statement = body[0]
        remaining = [counter for counter in counters if counter.limit != 1]
        while remaining:
            inner = remaining.pop()
            extent = inner.limit
            while remaining and can_merge(remaining[-1], inner, extent):
                outer = remaining.pop()
                statement = statements.sequence([statements.let(outer.expression, integer(0)), statement])
                extent *= outer.limit
            statement = self._for(inner, integer(extent), statement, parallel and not remaining)
        self.append(statement)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self._block() as body:
            yield
        self.append(nodes.IfThenElse(condition.expression, body[0], None))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` that has just ended."""
        branch = self._blocks[-1].pop()
        with self._block() as body:
            yield
        self.append(nodes.IfThenElse(branch.condition, branch.then_case, body[0]))

    @contextmanager
    def repeat_while(self, condition: Value) -> Iterator[None]:
        """The condition is computed again before each iteration."""
        with self._block() as body:
            yield
        self.append(nodes.While(condition.expression, body[0]))

    def run(self, kernel: Any, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        """Write a kernel as one step of this function."""
        kernel.emit(self, operands, results)

    def copy(self, source: Pointer, target: Pointer, count: int) -> None:
        if source != target:
            with self.loop(count) as index:
                (target + index).store((source + index).load())

    def body(self) -> Any:
        return statements.sequence(self._frames[0].declarations + self._blocks[0])

    def function(self) -> Any:
        """A private function of the parameters. What it writes overlaps nothing else, unless both `may_overlap`.

        TVM tells LLVM that accesses through different pointer variables never meet. It excepts only the variables
        that a function without `noalias` binds ahead of its compute scope, so those parameters are bound there.
        It lets LLVM inline a scope that has only such variables. With `never_inlined`, the scope names one more.
        """
        parameters, bindings = list(self.parameters), []
        for index in self._overlapping:
            parameters[index] = statements.pointer_variable("overlapping")
            bindings.append(statements.let(self.parameters[index], parameters[index]))
        if self.never_inlined and len(bindings) == len(parameters):
            self.append(nodes.Evaluate(parameters[0]))
        return statements.private_function(parameters, self.body(), bindings)

    def packed_function(self, name: str) -> Any:
        """A function that TVM's runtime finds by name."""
        return statements.packed_function(name, self.parameters, self.body())

    @property
    def _may_start_threads(self) -> bool:
        return self.threads and len(self._frames) == 1

    @contextmanager
    def _block(self, new_frame: bool = False) -> Iterator[list[Any]]:
        """Collect statements. Yields an empty list, which receives them as one statement when the block ends."""
        finished: list[Any] = []
        self._blocks.append([])
        if new_frame:
            self._frames.append(_Frame())
        yield finished
        declarations = self._frames.pop().declarations if new_frame else []
        finished.append(statements.sequence(declarations + self._blocks.pop()))

    def _lower_atom(self, atom: Atom) -> Any:
        if isinstance(atom, Unknown):
            return atom.expression
        return (nodes.Mod if atom.is_remainder else nodes.Div)(self.lower(atom.dividend), integer(atom.divisor))

    def _for(self, counter: Unknown, extent: Any, body: Any, parallel: bool) -> Any:
        kind = nodes.ForKind.PARALLEL if parallel else self._loop_kind
        return nodes.For(counter.expression, integer(0), extent, kind, body)
