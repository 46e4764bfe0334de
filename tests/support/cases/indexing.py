"""Gathering, scattering and TOPK_V2."""

from functools import partial

from tests.support.cases.movement import filled, layer, run_time_indices, tensor
from tests.support.model_builder import Op, Tensor, constant


def gathers(rng, dtype):
    x = tensor(rng, dtype, (3, 5, 6, 4))
    rows, points = run_time_indices((3, 5, 2), 4, "int64"), run_time_indices((4, 2, 2), [3, 5])
    return [
        *rows,
        *points,
        layer("GATHER", x, 2, axis=-1),
        layer("GATHER", x, [[4, 0], [1, 1]], axis=1),
        *(layer("GATHER", x, rows[-1].output, axis=2, batch_dims=shared) for shared in (0, 1, -1)),
        layer("GATHER_ND", x, points[-1].output),
        layer("GATHER_ND", x, constant([[2, 4, 5, 3], [0, 1, 2, 3]], "int64")),
    ]


def scatters(rng, dtype):
    x, points = tensor(rng, dtype, (4, 5, 6)), run_time_indices((4, 5, 2), [3, 4])
    pairs = run_time_indices((20, 2), [3, 4])
    return [
        *points,
        *pairs,
        Op("SCATTER_ND", [points[-1].output, x, constant([3, 4, 6])], x.like()),
        Op("SPARSE_TO_DENSE", [pairs[-1].output, constant([3, 4]), x.like((20,)), x.like(())], x.like(), {}),
        Op("SPARSE_TO_DENSE", [constant([1, 2]), constant([4]), x.like(()), filled(rng, x)], x.like(), {}),
    ]


def segments(rng, dtype):
    x, ids = Tensor(dtype, (6, 2, 3)), run_time_indices((6, 2), 4)
    functions = ("SUM", "MIN", "MAX", "PROD")
    return [
        *ids,
        layer("SEGMENT_SUM", x, [0, 0, 1, 2, 2, 2]),
        layer("UNSORTED_SEGMENT_SUM", x, [2, -1, 0, 2, -1, 1], 3),
        *(layer(f"UNSORTED_SEGMENT_{name}", x, ids[-1].output, 5) for name in functions),
    ]


def top_k(x, count):
    return Op("TOPK_V2", [x, constant(count)], [x.like(), Tensor("int32", x.shape)])


def largest(rng, dtype):
    short, long = tensor(rng, dtype, (2, 3, 8)), tensor(rng, dtype, (2, 87))
    return [top_k(short, 1), top_k(long, 87)]


CASES = {
    f"{build.__name__}_{dtype}": partial(build, dtype=dtype)
    for build, types in {
        gathers: "int8 float32",
        scatters: "uint8 float32",
        segments: "int32 float32",
        largest: "int8 float32",
    }.items()
    for dtype in types.split()
}

REFUSED = {
    "gather_past_the_end": lambda rng: layer("GATHER", tensor(rng, "int8", (3, 2)), [3], axis=0),
    "more_than_a_row": lambda rng: top_k(tensor(rng, "int8", (3, 2)), 3),
    "segments_with_a_gap": lambda rng: layer("SEGMENT_SUM", Tensor("float32", (3, 2)), [0, 2, 2]),
}
