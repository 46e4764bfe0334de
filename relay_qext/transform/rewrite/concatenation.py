"""Lets tuned kernels write their parts of a concatenation in place, on any axis. The other parts are copied in."""

import math
from collections.abc import Callable
from typing import TypeAlias

from relay_qext.backend import Backend
from relay_qext.codegen import Kernel
from relay_qext.graph import Array, Concatenate, Graph, Node, Reshape, originating, producer
from relay_qext.kernel.finishing import FusibleKernel
from relay_qext.kernel.machine import Machine
from relay_qext.kernel.movement.concatenation import Insertion, Placement, RunByRun

_Writer: TypeAlias = Callable[[Placement], Kernel]


def concatenate_in_place(source: Graph, backend: Backend) -> Graph:
    readers = source.consumers()

    def has_one_reader(value: Array) -> bool:
        is_view = isinstance(producer(value), Reshape)
        return len(readers[id(value)]) == 1 and (not is_view or has_one_reader(value.node.operands[0]))

    def rule(node: Node, parts: list[Array]) -> Array:
        result = node.results[0]
        if not isinstance(node.operation, Concatenate) or not all(part.size for part in parts):
            return None
        runs, stored = math.prod(result.shape[: node.operation.axis]), list(map(_stored, parts))
        writers = [
            _writer(backend.machine, new, runs) if has_one_reader(old) else None
            for old, new in zip(node.operands, stored, strict=True)
        ]
        # A loop nest for the concatenation would compute the parts that come from primitives as it goes.
        spared = sum(part.size for part, writer in zip(stored, writers, strict=True) if writer)
        if spared <= sum(part.size for part in stored if not isinstance(producer(part), Kernel | None)):
            return None
        whole: list[Array] = []  # the result so far, once there is one
        for index in sorted(range(len(parts)), key=lambda index: getattr(stored[index], "serial", 0)):
            part, start = stored[index], sum(part.size for part in parts[:index]) // runs
            placement = Placement(runs, result.size // runs, start, part.size // runs, bool(whole))
            if writer := writers[index]:
                with originating(part.node.origin):
                    whole = [writer(placement)(*part.node.operands, *whole)]
            else:
                whole = [Insertion(placement, part.dtype.name)(part, *whole)]
        return whole[0].reshape(result.shape)

    return source.rewrite(rule)


def _stored(value: Array) -> Array:
    return _stored(value.node.operands[0]) if isinstance(producer(value), Reshape) else value


def _writer(machine: Machine, value: Array, runs: int) -> _Writer | None:
    """How the kernel that computes the value can write it as so many runs, if it can."""
    kernel, length = producer(value), value.size // runs
    if not isinstance(kernel, Kernel) or len(value.node.results) > 1:
        return None
    if kernel.overwrites_last_operand or kernel.updated_operand is not None:
        return None
    if isinstance(kernel, FusibleKernel) and kernel.can_be_placed and kernel.shape[3] == length:
        return lambda placement: kernel.writing_into(placement.pitch, placement.start, placement.continues)
    sizes = [operand.size for operand in value.node.operands]
    part = (kernel, [False] * len(sizes)) if runs == 1 else kernel.part(runs) if length >= machine.lanes else None
    return (lambda placement: RunByRun(machine, placement, value.dtype.name, part, sizes)) if part else None
