"""Keeps LLVM from undoing a tile that was laid out to fit the registers and the flash.

TIR cannot say any of this, so each restraint is a small LLVM function that is inlined where it is called.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from relay_qext.codegen import Builder, Index, Offset, Pointer, Value
from relay_qext.host.dialect import statements
from relay_qext.kernel.loops import count_tiles, tile_start

_DEFINITIONS = """
declare void @llvm.sideeffect()
define i32 @qext_rolled() {
  call void @llvm.sideeffect() noduplicate
  ret i32 0
}
define i32 @qext_pinned(i32 %value) {
  %same = call i32 asm sideeffect "", "=r,0,~{memory}"(i32 %value) nounwind
  ret i32 %same
}
declare i32 @llvm.expect.with.probability.i32(i32, i32, double)
define i32 @qext_rarely_one() {
  %one = call i32 asm sideeffect "", "=r,0"(i32 1) nounwind
  %same = call i32 @llvm.expect.with.probability.i32(i32 %one, i32 0, double 1.0)
  ret i32 %same
}
"""


def define_restraints(builder: Builder) -> None:
    """A kernel that uses any of the functions below calls this too."""
    builder.append(statements.with_llvm_definitions(statements.sequence([]), _DEFINITIONS))


@contextmanager
def rolled_loop(builder: Builder, extent: Offset) -> Iterator[Index]:
    """A loop that is not unrolled, since LLVM copies no `noduplicate` call."""
    with builder.loop(extent) as counter:
        if counter != Index():
            builder.append(statements.nodes.Evaluate(statements.nodes.call_extern("int32", "qext_rolled")))
        yield counter


@contextmanager
def rolled_tiles(builder: Builder, total: int, size: int) -> Iterator[tuple[Index, Index]]:
    """Yields each tile's number and start. The last tile is moved back, so that it ends at `total`."""
    with rolled_loop(builder, count_tiles(total, size)) as number:
        yield number, tile_start(builder, number, total, size)


@contextmanager
def minor_part(builder: Builder) -> Iterator[None]:
    """Code that always runs, but that LLVM takes for rare, so that its values are the ones to spill.

    LLVM judges a loop by how deep it lies. Copying a window lies deeper than the products, which matter far more.
    """
    with builder.when(~Value(statements.nodes.call_extern("int32", "qext_rarely_one"), "int32").equals(0)):
        yield


def pinned(builder: Builder, value: Value) -> Value:
    """The same value, complete in a register here. LLVM neither regroups a sum nor moves a load across this point.

    Otherwise it loads a whole unrolled trip's factors first, and the sums spill. A vector is left alone.
    """
    if value.lanes > 1:
        return value
    return builder.bind(Value(statements.nodes.call_extern("int32", "qext_pinned", value.expression), "int32"))


def anchored(builder: Builder, pointer: Pointer) -> Pointer:
    """The same address, as one register that the loads after it share. Otherwise each may get a pointer of its own."""
    offset = pinned(builder, builder.value(pointer.offset))
    return replace(pointer, offset=builder.index(offset, pointer.offset.bounds()[1] + 1))


def hidden_zero(builder: Builder) -> Index:
    """An offset that LLVM cannot see through, so that it neither hoists a load nor merges it with another."""
    return builder.index(pinned(builder, Value.constant(0, "int32")), 1) * 8  # a multiple of every type's size
