"""WHILE, IF, composites and resource variables. The rows run several times in a row, so state shows in the outputs."""

import numpy as np

from tests.support.cases.movement import layer, run_time_indices
from tests.support.model_builder import Graph, Op, Tensor, constant


def vector():
    return Tensor("int32", (4,))


def scalar():
    return Tensor("int32", ())


def handle(name="total"):
    return Op("VAR_HANDLE", [], Tensor("resource", ()), {"container": "", "shared_name": name})


def accumulate(x, variable=None):
    """Layers that add `x` to the variable. The last but one gives the sum."""
    own = [] if variable else [handle()]
    variable = variable or own[0].output
    read = Op("READ_VARIABLE", [variable], vector())
    total = layer("ADD", read.output, x)
    return [*own, read, total, Op("ASSIGN_VARIABLE", [variable, total.output], [])]


def initializer():
    variable = handle()
    return Graph([variable, Op("ASSIGN_VARIABLE", [variable.output, constant([1, 2, 3, 4])], [])], name="initialize")


def call_once(index):
    return Op("CALL_ONCE", [], [], {"init_subgraph_index": index})


def while_layer(inputs, condition, body):
    options = {"cond_subgraph_index": condition, "body_subgraph_index": body}
    return Op("WHILE", inputs, [x.like() for x in inputs], options)


def if_layer(condition, inputs, if_true, if_false):
    options = {"then_subgraph_index": if_true, "else_subgraph_index": if_false}
    return Op("IF", [condition, *inputs], vector(), options)


def less(left, right):
    return Op("LESS", [left, right], Tensor("bool", ()))


def counting(*others):
    """The condition of a loop over a counter, its limit and other tensors."""
    count, limit = scalar(), scalar()
    return Graph([less(count, limit)], [count, limit, *others], name="goes_on")


def body(operators, inputs, outputs, count=None):
    count, limit = count or scalar(), scalar()
    following = layer("ADD", count, 1)
    return Graph([following, *operators], [count, limit, *inputs], [following.output, limit, *outputs], name="round")


def streaming(rng):
    update = accumulate(vector())
    return Graph([call_once(1), *update], outputs=[update[-2].output]), initializer()


def run_time_rounds(rng):
    """The body exchanges two values, and reads a table at the counter."""
    limit, count = run_time_indices((), 6), scalar()
    older, newer, table = vector(), vector(), Tensor("int32", (5, 4))
    row = Op("GATHER", [table, count], vector(), {"axis": 0})
    total = layer("ADD", older, row.output)
    loop = while_layer([constant(0), limit[-1].output, vector(), vector(), table.like()], 1, 2)
    return (
        Graph([*limit, loop], outputs=loop.outputs[2:4]),
        counting(vector(), vector(), table.like()),
        body([row, total], [older, newer, table], [newer, total.output, table], count),
    )


def growing_tensor(rng):
    """No function can hold this loop, so it is unrolled, state and all."""
    so_far, x = vector(), vector()
    update = accumulate(x)
    longer = Op("CONCATENATION", [so_far, update[-2].output], vector(), {"axis": 0})
    loop = while_layer([constant(0), constant(3), vector(), vector()], 1, 2)
    return (
        Graph([call_once(3), loop], outputs=[loop.outputs[2]]),
        counting(vector(), vector()),
        body([*update, longer], [so_far, x], [longer.output, x]),
        initializer(),
    )


def list_writes(rng, most_rounds=5, step=1):
    """Each round replaces the rows from its counter to `step` further on by one row, as TensorFlow writes to a list."""
    limit, count, rows, x = run_time_indices((), most_rounds + 1), scalar(), Tensor("int32", (5, 4)), vector()
    following, scaled = layer("ADD", count, step), layer("MUL", x, count)
    item = Op("RESHAPE", [scaled.output, constant([1, 4])], Tensor("int32", (1, 4)))
    firsts = [Op("RESHAPE", [first, constant([1])], Tensor("int32", (1,))) for first in (count, following.output)]
    size, start = (
        Op("CONCATENATION", [first.output, constant([rest])], Tensor("int32", (2,)), {"axis": 0})
        for first, rest in zip(firsts, (-1, 0), strict=True)
    )
    head = Op("SLICE", [rows, constant([0, 0]), size.output], Tensor("int32", (1, 4), shape_signature=(-1, 4)))
    tail = Op("SLICE", [rows, start.output, constant([-1, -1])], Tensor("int32", (1, 4), shape_signature=(-1, 4)))
    joined = Op("CONCATENATION", [head.output, item.output, tail.output], rows.like(), {"axis": 0})
    loop = while_layer([constant(0), limit[-1].output, rows.like(), vector()], 1, 2)
    operators = [following, scaled, item, *firsts, size, start, head, tail, joined]
    return (
        Graph([*limit, loop], outputs=[loop.outputs[2]]),
        counting(rows.like(), vector()),
        body(operators, [rows, x], [joined.output, x], count),
    )


def state_in_a_branch_in_a_loop(rng):
    """The handle is passed into the loop. One side of the branch writes the variable, and the other does not."""
    limit, variable, count = run_time_indices((), 5), handle(), scalar()
    loop = while_layer([constant(0), limit[-1].output, vector(), variable.output], 1, 2)
    after = Op("READ_VARIABLE", [variable.output], vector())
    x, passed, early = vector(), variable.output.like(), less(count, constant(2))
    choice = if_layer(early.output, [x, passed], 3, 4)
    added, written, negated = vector(), passed.like(), vector()
    update = accumulate(added, written)
    return (
        Graph([call_once(5), *limit, variable, loop, after], outputs=[loop.outputs[2], after.output]),
        counting(vector(), passed.like()),
        body([early, choice], [x, passed], [choice.output, passed], count),
        Graph(update, [added, written], [update[-2].output], name="add_up"),
        Graph([layer("MUL", negated, -3)], [negated, passed.like()], name="scale"),
        initializer(),
    )


def branches(rng):
    """One branch depends on the input, and the other is decided at compile time."""
    x, same = vector(), vector()
    choices = [if_layer(condition, [x], 1, 2) for condition in (Tensor("bool", (1,)), constant(False, "bool"))]
    return choices, Graph([], [same], [same]), layer("MUL", vector(), rng.integers(2, 9, 4))


def composite(rng):
    options = {"name": "test.scale", "decomposition_subgraph_index": 1, "composite_attributes": np.uint8([0, 0, 1])}
    return Op("STABLEHLO_COMPOSITE", [vector()], vector(), options), layer("MUL", vector(), 3)


def unassigned(rng):
    variable = handle()
    return [variable, Op("READ_VARIABLE", [variable.output], vector())]


CASES = {
    build.__name__: build
    for build in (
        streaming,
        run_time_rounds,
        growing_tensor,
        list_writes,
        state_in_a_branch_in_a_loop,
        branches,
        composite,
    )
}

REFUSED = {"unassigned": unassigned}
