"""WHILE and IF. Their subgraphs become functions, and the state that they change is passed along with the tensors."""

from collections.abc import Sequence
from itertools import compress

from relay_qext.errors import Error, ModelError, UnsupportedError
from relay_qext.frontend.layer import Context, Layer
from relay_qext.frontend.reader.validation import called_subgraphs
from relay_qext.frontend.state import Key
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, branch, is_constant, while_loop


@converts("IF", note="both branches give the same shapes")
def conditional(layer: Layer) -> Array:
    context, indices = layer.context, (layer.options["then_subgraph_index"], layer.options["else_subgraph_index"])
    keys = _changed_state(context, indices)
    before = dict(context.state.values)

    def side(index: int) -> list[Array]:
        context.state.values = dict(before)
        return [*context.call(index, layer.inputs[1:]), *(context.state.values[key] for key in keys)]

    results = branch(layer.inputs[0], lambda: side(indices[0]), lambda: side(indices[1]), _names(context, indices))
    count = len(results) - len(keys)
    context.state.values = before | dict(zip(keys, results[count:], strict=True))
    return results[:count]


@converts("WHILE", inputs=0, note="unrolled if shapes depend on the round; the number of rounds must then be constant")
def loop(layer: Layer) -> Array:
    context, indices = layer.context, (layer.options["cond_subgraph_index"], layer.options["body_subgraph_index"])
    if len(context.model.subgraphs[indices[1]].outputs) != len(layer.inputs):
        raise ModelError(f"its body must give one output for each of its {len(layer.inputs)} inputs")
    keys = _changed_state(context, indices)
    before, known = dict(context.state.values), dict(context.unsupported)
    failure: Error | None = None
    try:
        results = _as_function(context, indices, layer.inputs, keys)
        if context.unsupported == known:
            return results
    except (ModelError, UnsupportedError) as error:
        failure = error
    found, context.unsupported, context.state.values = context.unsupported, known, before
    if (unrolled := _unrolled(context, indices, layer.inputs)) is not None:
        return unrolled
    context.unsupported, context.state.values = found, before
    if failure:
        raise failure
    return results


@converts("STABLEHLO_COMPOSITE", inputs=0, note="its decomposition is compiled in its place")
def composite(layer: Layer) -> Array:
    return layer.context.call(layer.options["decomposition_subgraph_index"], layer.inputs)


def _as_function(context: Context, indices: tuple[int, int], inputs: Sequence[Array], keys: list[Key]) -> list[Array]:
    """An input that the body passes on unchanged is not carried, so weights stay constants."""
    body, before = context.model.subgraphs[indices[1]], dict(context.state.values)
    changes = [old is not new for old, new in zip(body.inputs, body.outputs, strict=False)]

    def arguments(carried: Sequence[Array]) -> list[Array]:
        fresh = iter(carried)
        values = [next(fresh) if changed else value for value, changed in zip(inputs, changes, strict=False)]
        context.state.values = before | dict(zip(keys, fresh, strict=True))
        return values

    def next_round(*carried: Array) -> list[Array]:
        outputs = context.call(indices[1], arguments(carried))
        return [*compress(outputs, changes), *(context.state.values[key] for key in keys)]

    initial = [*compress(inputs, changes), *(before[key] for key in keys)]
    names = _names(context, indices)
    return arguments(
        while_loop(lambda *carried: context.call(indices[0], arguments(carried)), next_round, initial, names)
    )


def _unrolled(context: Context, indices: tuple[int, int], values: Sequence[Array]) -> Sequence[Array] | None:
    """Each round written out, so that its counter is a constant. None if the condition is not one."""
    while True:
        conditions = context.call(indices[0], values)
        if len(conditions) != 1 or not is_constant(conditions[0]) or conditions[0].size != 1:
            return None
        if not conditions[0].item():
            return values
        values = context.call(indices[1], values)


def _changed_state(context: Context, indices: Sequence[int]) -> list[Key]:
    """The variables that these subgraphs, or those that they call, may write."""
    keys: dict[Key, None] = {}
    pending, seen = list(indices), set(indices)
    while pending:
        subgraph = context.model.subgraphs[pending.pop()]
        used = [tensor for operator in subgraph.operators for tensor in (*operator.inputs, *operator.outputs)]
        for tensor in filter(None, (*used, *subgraph.outputs)):
            if tensor.is_variable:
                context.state.variable(tensor)
                keys[tensor] = None
        for operator in subgraph.operators:
            if operator.name == "ASSIGN_VARIABLE":
                keys |= dict.fromkeys(key for key in context.state.values if isinstance(key, int))
            pending += set(called_subgraphs(operator)) - seen
            seen.update(pending)
    return list(keys)


def _names(context: Context, indices: tuple[int, int]) -> tuple[str, str]:
    first, second = (context.model.subgraphs[index].name or f"subgraph_{index}" for index in indices)
    return first, second
