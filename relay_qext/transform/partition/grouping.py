"""Groups a function's claimed definitions into the fewest regions that can each run as one call.

A definition's depth is the greatest number of times that a path to it leaves a region: from a claimed definition to
one that is not claimed, or that lies in another scope. The claimed definitions of one scope and depth form a region.
No path leaves such a region and enters it again, because leaving raises the depth.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from relay_qext.graph import Graph, as_tuple
from relay_qext.host import forms
from relay_qext.host.dialect import expressions
from relay_qext.host.walk import parts_of, walk
from relay_qext.transform.partition.claims import Dataflow


@dataclass(frozen=True, eq=False)
class Region:
    graph: Graph
    members: Sequence[forms.Definition]
    arguments: Sequence[Any]  # an expression for each of the graph's inputs
    outputs: Sequence[tuple[forms.Definition, int | tuple[int, ...]]]  # as in `forms.RegionCall`


def group_into_regions(flow: Dataflow) -> list[forms.Definition | Region]:
    """The regions and the definitions that remain, each after all that it reads."""
    depths: dict[int, int] = {}
    region_of: dict[int, Hashable] = {}  # for each claimed definition, its scope and depth
    groups: dict[Hashable, list[forms.Definition]] = {}
    scopes = {hash(definition.name): definition.scope for definition in flow.definitions}
    for definition in flow.definitions:
        key, depth = hash(definition.name), 0
        for operand in (hash(operand) for operand in flow.operands[key] if hash(operand) in depths):
            leaves_a_region = operand in flow.claimed and (key not in flow.claimed or scopes[operand] != scopes[key])
            depth = max(depth, depths[operand] + leaves_a_region)
        depths[key] = depth
        if key in flow.claimed:
            region_of[key] = definition.scope, depth
            groups.setdefault(region_of[key], []).append(definition)

    # At one depth a region may read the other definitions, and none of those reads a region.
    steps: list[tuple[int, bool, forms.Definition | Region]]
    steps = [
        (depths[hash(entry.name)], False, entry) for entry in flow.definitions if hash(entry.name) not in region_of
    ]
    read_elsewhere = _read_elsewhere(flow, region_of)
    for members in groups.values():
        if not read_elsewhere.isdisjoint(hash(member.name) for member in members):
            steps.append((depths[hash(members[0].name)], True, _region(flow, members, read_elsewhere)))
    return [step for *_, step in sorted(steps, key=lambda step: step[:2])]


def _read_elsewhere(flow: Dataflow, region_of: dict[int, Hashable]) -> set[int]:
    """The definitions that something outside their own region reads."""
    found = {
        hash(operand)
        for key, operands in flow.operands.items()
        for operand in operands
        if region_of.get(hash(operand)) != region_of.get(key)
    }
    for _, form in walk(flow.function):  # the result of a block of bindings is no definition's operand
        pending = [form.body] if isinstance(form, forms.Bindings) else []
        while pending:
            found.add(hash(part := pending.pop()))
            pending += parts_of(inner) if isinstance(inner := expressions.dissect(part), forms.Tuple) else []
    return found


def _region(flow: Dataflow, members: list[forms.Definition], read_elsewhere: set[int]) -> Region:
    arguments, inputs, values = flow.read(members)
    results: list[Any] = []
    outputs: list[tuple[forms.Definition, int | tuple[int, ...]]] = []
    for member, value in zip(members, values, strict=True):
        if hash(member.name) in read_elsewhere:
            positions = tuple(range(len(results), len(results) + len(as_tuple(value))))
            outputs.append((member, positions if isinstance(value, tuple) else positions[0]))
            results += as_tuple(value)
    return Region(Graph(tuple(inputs), tuple(results)), members, arguments, outputs)
