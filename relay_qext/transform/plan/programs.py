"""Finishes the plan of one graph, or of several signatures that share their constants and their arena."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from relay_qext.backend.program import MOST_BYTES, Program, aligned
from relay_qext.errors import UnsupportedError
from relay_qext.graph import Graph
from relay_qext.transform.plan.constants import ConstantPool
from relay_qext.transform.plan.memory import plan
from relay_qext.transform.plan.planner import Planner


def plan_programs(graphs: Iterable[Graph], most_constant_bytes: int = MOST_BYTES) -> list[Program]:
    """Every program has the same constants, the same size of arena, and all the states."""
    pool = ConstantPool()
    planners = list(map(lambda graph: Planner(graph, pool), graphs))  # noqa: C417 (no variable keeps a graph alive)
    arena_bytes = plan(planners[0].blocks) if len(planners) == 1 else _plan_with_shared_state(planners)
    for what, size, limit in ("an arena", arena_bytes, MOST_BYTES), ("constants", pool.size, most_constant_bytes):
        if size > limit:
            raise UnsupportedError(f"the model needs {what} of {size:,} bytes, and the limit here is {limit:,}")
    constants = pool.packed()
    programs = [planner.program(arena_bytes, constants) for planner in planners]
    if len(programs) == 1:
        return programs
    states = {slot.tensor.name: slot for program in programs for slot in program.states}
    return [replace(program, states=tuple(states.values())) for program in programs]


def _plan_with_shared_state(planners: Sequence[Planner]) -> int:
    """Signatures take turns, so their temporaries overlap. The states lie above all of those, one for each name."""
    end = 0
    for planner in planners:
        states = set(planner.state_blocks.values())
        temporaries = [block for block in planner.blocks if block not in states]
        for block in temporaries:
            block.leads = {operand: lead for operand, lead in block.leads.items() if operand not in states}
        end = max(end, plan(temporaries) if temporaries else 0)
    offsets: dict[str, int] = {}
    for planner in planners:
        for name, block in planner.state_blocks.items():
            if name not in offsets:
                offsets[name] = aligned(end)
                end = offsets[name] + block.size
            block.offset = offsets[name]
    return end
