"""Collects the code of one CUDA thread: registers, unrolled loops, and accesses as wide as alignment allows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relay_qext.backend.device import DeviceBuilder
from relay_qext.codegen.builder import Builder, Memory, Pointer
from relay_qext.codegen.index import Index
from relay_qext.codegen.kernel import Kernel
from relay_qext.codegen.value import Value, nodes, size_of
from relay_qext.host.dialect import statements

WARP = 32
WIDEST_ACCESS = 16  # bytes
RESIDENT_GROUPS = "qext.resident_groups"

_ACCESS_TYPES = {1: "uint8_t", 2: "uint16_t", 4: "uint32_t", 8: "uint2", 16: "uint4"}


def external(function: str, dtype: str, *arguments: Value | Pointer) -> Value:
    """Call one of CUDA's functions, or one of `primitives.cuh`, for its result."""
    return Value(nodes.call_extern(dtype, function, *map(_expression, arguments)), dtype)


class CudaBuilder(DeviceBuilder):
    """Each tensor is a parameter of its own.

    A kernel lets the next one start at once, and itself awaits the earlier ones before it touches the arena. So the
    latency of a launch, and of loading the weights, passes while the layer before is computed.
    """

    group_size = 128
    # The groups that must fit one processor, which caps their registers. Left to choose, the compiler would save
    # registers by delaying loads.
    resident_groups = 1

    def __init__(self) -> None:
        super().__init__()
        self._alignments: dict[Memory, int] = {}
        self._has_awaited = False

    def tensor(self, dtype: str, constant: bool = False, alignment: int = 1) -> Pointer:
        pointer = self.parameter("tensor", dtype)
        self._alignments[pointer.memory] = max(alignment, size_of(dtype))
        return pointer

    def await_operands(self) -> None:
        """All code before this reads only constants. A kernel that never calls it waits at its start."""
        self._has_awaited = True
        self.call("await_earlier_kernels")

    def function(self) -> Any:
        return super().function().with_attr(RESIDENT_GROUPS, self.resident_groups)

    def registers(self, dtype: str, count: int) -> Pointer:
        """An array of the thread's own. It stays in registers only if every index is constant after unrolling."""
        frame = self._frames[0]
        buffer = frame.allocate("uint32", math.ceil(count * size_of(dtype) / 4))
        return Pointer(self, Memory(buffer.data, frame.declarations), dtype)

    @contextmanager
    def unrolling(self) -> Iterator[None]:
        """Unroll every loop that is begun inside."""
        outer, self._loop_kind = self._loop_kind, nodes.ForKind.UNROLLED
        yield
        self._loop_kind = outer

    @contextmanager
    def unrolled(self, *extents: int) -> Iterator[tuple[Index, ...]]:
        with self.unrolling(), self.nest(extents) as position:
            yield position

    def call(self, function: str, *arguments: Value | Pointer) -> None:
        self.append(_call(function, *arguments))

    def access_width(self, memory: Pointer, *counts: int) -> int:
        """The most elements that one access here can move: a number that its alignment allows, and divides `counts`."""
        offset, size = memory.offset, size_of(memory.dtype)
        known = math.gcd(self._alignments[memory.memory], WIDEST_ACCESS) // size
        return math.gcd(known, offset.constant, *offset.terms.values(), *counts)

    def read(self, registers: Pointer, memory: Pointer, count: int, exists: Value | None = None) -> None:
        """Nothing is read unless it `exists`. That test needs no branch, so reads share their index arithmetic."""
        width, tests = self.access_width(memory, count), [] if exists is None else [exists]
        with self.unrolled(count // width) as (piece,):
            self.call(f"read<{_access_type(memory, width)}>", registers + piece * width, memory + piece * width, *tests)

    def write(self, memory: Pointer, registers: Pointer, count: int) -> None:
        width = self.access_width(memory, count)
        with self.unrolled(count // width) as (piece,):
            self.call(f"write<{_access_type(memory, width)}>", memory + piece * width, registers + piece * width)

    def fetched(self, memory: Pointer, count: int) -> Pointer:
        """Read `count` elements into new registers."""
        registers = self.registers(memory.dtype, count)
        self.read(registers, memory, count)
        return registers

    def fill(self, registers: Pointer, byte: int, count: int) -> None:
        """Set `count` bytes."""
        width = math.gcd(count, 4)
        dtype = f"uint{8 * width}"
        with self.unrolled(count // width) as (piece,):
            (registers.view(dtype) + piece).store(Value.constant(int.from_bytes(bytes([byte % 256] * width)), dtype))

    def _bind_position(self, body: Any) -> Any:
        group, member = (external(f"{name}_index", "int32").expression for name in ("group", "member"))
        position = statements.let(self._group, group), statements.let(self._member, member)
        calls = ["admit_next_kernel"] if self._has_awaited else ["admit_next_kernel", "await_earlier_kernels"]
        return statements.sequence([*position, *map(_call, calls), body])


class GridKernel(Kernel):
    """A kernel that divides its work among threads itself."""

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        assert isinstance(builder, CudaBuilder)
        self.emit_thread(builder, operands, results[0])

    def emit_thread(self, builder: CudaBuilder, operands: Sequence[Pointer], result: Pointer) -> None:
        raise NotImplementedError


def _call(function: str, *arguments: Value | Pointer) -> Any:
    return nodes.Evaluate(external(function, "int32", *arguments).expression)


def _access_type(memory: Pointer, width: int) -> str:
    return _ACCESS_TYPES[width * size_of(memory.dtype)]


def _expression(argument: Value | Pointer) -> Any:
    return argument.address() if isinstance(argument, Pointer) else argument.expression
