"""WHILE, IF and CASE. Their subgraphs become functions, and the state that they change is passed with the tensors."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from relay_qext.errors import Error, ModelError, UnsupportedError
from relay_qext.frontend.layer import Context, Layer
from relay_qext.frontend.reader.limits import check_limit
from relay_qext.frontend.reader.validation import called_subgraphs
from relay_qext.frontend.state import Key, Memory
from relay_qext.frontend.table import Converter, converts
from relay_qext.graph import Array, branch, is_constant, while_loop

_MOST_BRANCHES = 32  # of a CASE, each of which is nested in the one before


class _LoopSubgraphs(NamedTuple):
    """The indices of a WHILE's two subgraphs."""

    condition: int
    body: int


def _carrying_memories(convert: Converter) -> Converter:
    """An operator's memory is not known until it has been converted. So convert again, if any has turned up."""

    def converted(layer: Layer) -> Array:
        state = layer.context.state
        known, before = set(state.declared), dict(state.values)
        results = convert(layer)
        added = {key: declaration.tensor for key, declaration in state.declared.items() if key not in known}
        if not any(isinstance(key, Memory) for key in added):
            return results
        state.values = before | added
        return convert(layer)

    return converted


@converts("IF", note="both branches give the same shapes")
@_carrying_memories
def conditional(layer: Layer) -> Array:
    return _first_that_holds(
        layer, layer.inputs[:1], [layer.options[f"{side}_subgraph_index"] for side in ("then", "else")]
    )


@converts("STABLEHLO_CASE", types="int32", note="all branches give the same shapes")
@_carrying_memories
def case(layer: Layer) -> Array:
    """An index outside the list of branches chooses the last."""
    index, branches = layer.inputs[0], layer.options["branch_subgraph_indices"]
    if index.size != 1 or not branches:
        raise ModelError(f"it needs one index and at least one branch, got {index.size} and {len(branches)}")
    check_limit("it", len(branches), "branches", _MOST_BRANCHES)
    return _first_that_holds(layer, [index == number for number in range(len(branches) - 1)], branches)


@converts(
    "WHILE",
    inputs=0,
    note="unrolled if shapes depend on the round, other than in TensorFlow's write of one item to a list; the number "
    "of rounds must then be constant",
)
@_carrying_memories
def loop(layer: Layer) -> Array:
    """Convert it as a loop. If that fails, try unrolling it, and if that fails too, report the loop's failure."""
    context = layer.context
    subgraphs = _LoopSubgraphs(layer.options["cond_subgraph_index"], layer.options["body_subgraph_index"])
    if len(context.model.subgraphs[subgraphs.body].outputs) != len(layer.inputs):
        raise ModelError(f"its body must give one output for each of its {len(layer.inputs)} inputs")
    keys = _changed_state(context, subgraphs)
    state_before = dict(context.state.values)
    unsupported_before = dict(context.unsupported)
    failure: Error | None = None
    try:
        results = _as_loop(context, subgraphs, layer.inputs, keys)
        if context.unsupported == unsupported_before:
            return results
    except (ModelError, UnsupportedError) as error:
        failure = error
    unsupported_as_loop = context.unsupported

    context.unsupported = unsupported_before
    context.state.values = state_before
    unrolled = _unrolled(context, subgraphs, layer.inputs)
    if unrolled is not None:
        return unrolled

    context.unsupported = unsupported_as_loop
    context.state.values = state_before
    if failure:
        raise failure
    return results


@converts("STABLEHLO_COMPOSITE", inputs=0, note="its decomposition is compiled in its place")
def composite(layer: Layer) -> Array:
    return layer.context.call(layer.options["decomposition_subgraph_index"], layer.inputs)


def _first_that_holds(layer: Layer, conditions: Sequence[Array], subgraphs: Sequence[int]) -> Array:
    """Run the subgraph of the first true condition on the layer's other inputs. The last subgraph has no condition."""
    context = layer.context
    keys = _changed_state(context, subgraphs)
    before = dict(context.state.values)

    def convert_branch(position: int) -> list[Array]:
        """The subgraph's outputs, followed by the state that any branch may change."""
        context.state.values = dict(before)
        return [*context.call(subgraphs[position], layer.inputs[1:]), *(context.state.values[key] for key in keys)]

    def convert_from(position: int) -> Sequence[Array]:
        if position == len(conditions):
            return convert_branch(position)
        names = _names(context, (subgraphs[position], subgraphs[position + 1]))
        return branch(conditions[position], lambda: convert_branch(position), lambda: convert_from(position + 1), names)

    results = convert_from(0)
    count = len(results) - len(keys)
    context.state.values = before | dict(zip(keys, results[count:], strict=True))
    return results[:count]


def _as_loop(context: Context, subgraphs: _LoopSubgraphs, inputs: Sequence[Array], keys: list[Key]) -> list[Array]:
    """The loop carries the inputs that its body changes, and the state in `keys`. So weights stay constants."""
    body = context.model.subgraphs[subgraphs.body]
    state_before = dict(context.state.values)
    is_carried = [old is not new for old, new in zip(body.inputs, body.outputs, strict=False)]

    def unpack(carried: Sequence[Array]) -> list[Array]:
        """Set the state from the carried values, and return the full list of a subgraph's arguments."""
        remaining = iter(carried)
        values = [next(remaining) if changes else value for value, changes in zip(inputs, is_carried, strict=False)]
        context.state.values = state_before | dict(zip(keys, remaining, strict=True))
        return values

    def condition(*carried: Array) -> list[Array]:
        return context.call(subgraphs.condition, unpack(carried))

    def next_iteration(*carried: Array) -> list[Array]:
        outputs = context.call(subgraphs.body, unpack(carried))
        return [*compress(outputs, is_carried), *(context.state.values[key] for key in keys)]

    initial = [*compress(inputs, is_carried), *(state_before[key] for key in keys)]
    return unpack(while_loop(condition, next_iteration, initial, _names(context, subgraphs)))


def _unrolled(context: Context, subgraphs: _LoopSubgraphs, values: Sequence[Array]) -> Sequence[Array] | None:
    """Convert the body once for each iteration, so that its counter is a constant. None if the condition varies."""
    while True:
        conditions = context.call(subgraphs.condition, values)
        if len(conditions) != 1 or not is_constant(conditions[0]) or conditions[0].size != 1:
            return None
        if not conditions[0].item():
            return values
        values = context.call(subgraphs.body, values)


def _changed_state(context: Context, indices: Sequence[int]) -> list[Key]:
    """The variables that these subgraphs, or those that they call, may write."""
    keys: dict[Key, None] = {}
    pending, seen = list(indices), set(indices)
    while pending:
        subgraph = context.model.subgraphs[pending.pop()]
        used = [tensor for operator in subgraph.operators for tensor in (*operator.inputs, *operator.outputs)]
        for tensor in filter(None, (*used, *subgraph.outputs)):
            if tensor.is_variable and tensor not in subgraph.inputs:
                context.state.variable(tensor)
                keys[tensor] = None
        memories = [key for key in context.state.values if isinstance(key, Memory)]
        keys |= dict.fromkeys(key for key in memories if key.owner in subgraph.operators)
        for operator in subgraph.operators:
            if operator.builtin == "ASSIGN_VARIABLE":  # its handle is not known yet, so it may write any resource
                keys |= dict.fromkeys(key for key in context.state.values if isinstance(key, int))
            pending += set(called_subgraphs(operator)) - seen
            seen.update(pending)
    return list(keys)


def _names(context: Context, indices: tuple[int, int]) -> tuple[str, str]:
    first, second = (context.model.subgraphs[index].name or f"subgraph_{index}" for index in indices)
    return first, second
