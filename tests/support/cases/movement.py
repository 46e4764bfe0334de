"""Operators that move elements. A row holds many layers, since each compiles to almost nothing.

The outputs' declared shapes are left at the inputs', because the interpreter and the converter both infer them.
"""

from functools import partial

from tests.support.model_builder import Graph, Op, Tensor, constant
from tests.support.random_tensors import random_shape, random_tensor, random_values


def tensor(rng, dtype, shape):
    return random_tensor(rng, dtype, shape) if dtype in ("int8", "uint8", "int16") else Tensor(dtype, tuple(shape))


def layer(code, x, *parameters, outputs=1, **options):
    """An operator on `x` and further inputs, of which plain numbers become int32 constants."""
    others = [value if isinstance(value, Tensor) else constant(value) for value in parameters]
    return Op(code, [x, *others], [x.like() for _ in range(outputs)], options or None)


def filled(rng, x, shape=()):
    value = x.like(shape)
    value.data = random_values(rng, x.dtype, shape)
    return value


def run_time_indices(shape, limits, dtype="int32"):
    """Two layers, whose last output is random below `limits`, and is known only when the model runs."""
    remainder = Op("FLOOR_MOD", [Tensor("int32", shape), constant(limits)], Tensor("int32", shape))
    return [remainder, Op("CAST", [remainder.output], Tensor(dtype, shape))]


def box(x, begin, size):
    """SLICE alone holds its output to the declared shape, unless there is none."""
    return Op("SLICE", [x, begin, size], x.like(()))


def strided(x, begin, end, strides, **masks):
    return layer("STRIDED_SLICE", x, begin, end, strides, **{"offset": False, **masks})


def joins(rng, dtype):
    """These declare their outputs' shapes, which TFLite Micro takes on trust."""
    x = tensor(rng, dtype, (4, 3, 6))
    y = x.like()
    packed = {0: (3, 4, 3, 6), 2: (4, 3, 3, 6), -1: (4, 3, 6, 3)}
    parts = [x.like((4, 3, size)) for size in (1, 3, 2)]
    return [
        *(Op("PACK", [x, y, x], x.like(shape), {"values_count": 3, "axis": axis}) for axis, shape in packed.items()),
        Op("CONCATENATION", [x], x.like(), {"axis": 1}),
        Op("CONCATENATION", [x, filled(rng, x, (4, 3, 2)), y], x.like((4, 3, 14)), {"axis": -1}),
        Op("UNPACK", [x], [x.like((4, 6)) for _ in range(3)], {"num": 3, "axis": -2}),
        Op("SPLIT", [constant(-1), x], [x.like((4, 3, 3)) for _ in range(2)], {"num_splits": 2}),
        Op("SPLIT_V", [x, constant([1, -1, 2]), constant(2)], parts, {"num_splits": 3}),
    ]


def shapes(rng, dtype):
    x = tensor(rng, dtype, (2, 1, 5, 1, 3))
    return [
        layer("SQUEEZE", x, squeeze_dims=[]),
        layer("SQUEEZE", x, squeeze_dims=[-2]),
        layer("EXPAND_DIMS", x, -1),
        layer("RESHAPE", x, [5, -1]),
        layer("RESHAPE", x, new_shape=[6, 5]),
        layer("TRANSPOSE", x, rng.permutation(5)),
        layer("TRANSPOSE", x, [-1, 1, 0, 3, 2]),
        layer("BROADCAST_TO", x, [2, 2, 4, 5, 1, 3]),
        layer("TILE", x, constant([2, 3, 1, 1, 2], "int64")),
        Op("SHAPE", [x], Tensor("int64", (5,)), {"out_type": "int64"}),
        Op("RANK", [x], Tensor("int32", ())),
    ]


def slices(rng, dtype):
    x = tensor(rng, dtype, random_shape(rng, 4, 5, 7))
    return [
        box(x, constant([1, 0, 2, 3]), constant([2, -1, 3, -1])),
        box(x, constant([0, 4, 0, 0], "int64"), constant([-1, 1, -1, 2], "int64")),
        strided(x, [-99, 4, -1], [99, -99, 0], [2, -1, -3]),
        strided(x, [1, 2, -2, 1], [3, 3, 0, 4], [1, -2, 1, 1], begin_mask=3, end_mask=10, shrink_axis_mask=4),
        strided(x, [1, 0, 0, 2], [4, 0, 0, 5], [1, 1, 1, 2], ellipsis_mask=2, new_axis_mask=4),
        strided(x, [0, 0, -1], [0, 0, 0], [1, 1, 1], new_axis_mask=1, ellipsis_mask=2, shrink_axis_mask=4),
        strided(x, [1, -3, 4, 0], [2, 3, -3, 4], [1, 1, -1, 2], offset=True),
    ]


def run_time_slices(rng, dtype):
    x, starts, anywhere = tensor(rng, dtype, (7, 6, 8)), run_time_indices((3,), 4), run_time_indices((3,), 12)
    begin = starts[-1].output
    return [
        *starts,
        *anywhere,
        box(x, begin, constant([3, 2, 4])),
        strided(x, begin, [4, 2, 3], [2, 1, 1], offset=True),
        strided(x, begin, begin, [1, 1, 1], begin_mask=5, end_mask=5, shrink_axis_mask=2),
        layer("DYNAMIC_UPDATE_SLICE", x, x.like((3, 1, 8)), anywhere[-1].output),
        layer("DYNAMIC_UPDATE_SLICE", x, x.like((2, 3, 4)), [-1, 2, 7]),
    ]


def paddings(rng, dtype):
    x, widths = tensor(rng, dtype, (3, 5, 4, 6)), [[1, 0], [1, 2], [0, 0], [2, 1]]
    return [
        layer("PAD", x, constant(widths, "int64")),
        layer("PADV2", x, widths, filled(rng, x)),
        layer("PADV2", x, widths, x.like((1,))),
        layer("MIRROR_PAD", x, [[2, 1], [0, 4], [0, 0], [1, 0]], mode="REFLECT"),
        layer("MIRROR_PAD", x, [[0, 0], [5, 1], [2, 4], [0, 0]], mode="SYMMETRIC"),
        layer("DILATE", x, [2, 1, 1, 2], filled(rng, x)),
    ]


def blocks(rng, dtype):
    x, sequence = tensor(rng, dtype, (6, 4, 6, 8)), tensor(rng, dtype, (6, 7, 5))
    layers = [
        layer("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 1], [0, 3]]),
        layer("SPACE_TO_BATCH_ND", sequence, [3], [[2, 0]]),
        layer("BATCH_TO_SPACE_ND", x, [3, 2], [[1, 2], [0, 3]]),
        layer("BATCH_TO_SPACE_ND", sequence, [2], [[0, 1]]),
    ]
    depths = [layer(code, x, block_size=2) for code in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")]
    return layers if dtype == "int16" else layers + depths


def reversals(rng, dtype):
    x, lengths = tensor(rng, dtype, (5, 3, 4)), run_time_indices((4,), 6, "int64")
    return [
        *lengths,
        layer("REVERSE_V2", x, [-1]),
        layer("REVERSE_V2", x, [0, 1]),
        layer("REVERSE_SEQUENCE", x, lengths[-1].output, seq_dim=0, batch_dim=2),
    ]


def fills(rng, dtype):
    x, indices = tensor(rng, dtype, (3, 4)), run_time_indices((3, 4), 6)
    on, off = x.like(()), x.like(())
    return [
        *indices,
        Op("FILL", [constant([2, 3]), on], x.like()),
        *(Op("ONE_HOT", [indices[-1].output, constant(5), on, off], x.like(), {"axis": axis}) for axis in (-1, 0, 1)),
        layer("MATRIX_DIAG", x),
        *(layer("MATRIX_SET_DIAG", x.like(shape), x) for shape in ((3, 4, 6), (3, 5, 4))),
        layer("ZEROS_LIKE", x),
    ]


def shape_arithmetic(rng):
    x = Tensor("float32", (2, 1, 3))
    shape = Op("SHAPE", [x], Tensor("int32", (3,)), {"out_type": "int32"})
    broadcast = layer("BROADCAST_ARGS", shape.output, [4, 1])
    repeats = constant([5, 2, 5, 9, 2])
    return [
        shape,
        broadcast,
        layer("BROADCAST_TO", x, broadcast.output),
        layer("RANGE", constant(9), -4, -3),
        layer("RANGE", *(constant(value, "float32") for value in (0.5, 3.0, 0.3))),
        Op("WHERE", [constant([[0, 1, 1], [1, 0, 0]], "bool")], Tensor("int64", (3, 2))),
        layer("UNIQUE", repeats, outputs=2, idx_out_type="int32"),
        Op("CONCATENATION", [constant(3), constant(4)], Tensor("int32", (2,)), {"axis": 0}),
    ]


def spectra(rng):
    x = Tensor("float32", (2, 3, 5, 12))
    wide, tall = (Op("RFFT2D", [x, constant(size)], Tensor("complex64", x.shape)) for size in ([1, 16], [8, 4]))
    moved = [layer("RESHAPE", wide.output, [6, 9]), layer("TRANSPOSE", tall.output, [3, 1, 0, 2])]
    parts = [
        Op(code, [source.output], Tensor("float32", ())) for source in moved for code in ("REAL", "IMAG", "COMPLEX_ABS")
    ]
    return Graph([wide, tall, *moved, *parts])


def _in_types(build, types):
    return {f"{build.__name__}_{dtype}": partial(build, dtype=dtype) for dtype in types.split()}


def _on(shape, code, *parameters, **options):
    return lambda rng: layer(code, tensor(rng, "int8", shape), *parameters, **options)


CASES = {
    **_in_types(joins, "int8 int16 float32"),
    **_in_types(shapes, "uint8 int64 bool"),
    **_in_types(slices, "int8 float32"),
    **_in_types(run_time_slices, "int8 float32"),
    **_in_types(paddings, "int8 int16 float32"),
    **_in_types(blocks, "uint8 int16 float32"),
    **_in_types(reversals, "int16 float32"),
    **_in_types(fills, "int32 float32"),
    "shape_arithmetic": shape_arithmetic,
    "spectra": spectra,
}

REFUSED = {
    "reshape_to_another_size": _on((2, 3), "RESHAPE", [4, 2]),
    "squeeze_a_long_axis": _on((2, 3), "SQUEEZE", squeeze_dims=[1]),
    "slice_past_the_end": _on((2, 3), "SLICE", [1, 1], [1, 3]),
    "stride_of_zero": _on((2, 3), "STRIDED_SLICE", [0], [2], [0], offset=False),
    "negative_padding": _on((2, 3), "PAD", [[0, -1], [0, 0]]),
    "transpose_a_missing_axis": _on((2, 3), "TRANSPOSE", [0, 2]),
    "uneven_blocks": _on((1, 3, 4, 2), "SPACE_TO_DEPTH", block_size=2),
    "unpack_too_few": _on((2, 3), "UNPACK", outputs=2, num=2, axis=1),
}
