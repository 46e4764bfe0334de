"""The StableHLO operators that the reference kernels run, and REDUCE_WINDOW."""

from functools import partial

import numpy as np

from tests.support.model_builder import Graph, Op, Tensor, constant


def body(code, dtype):
    """A subgraph that combines two scalars. Without a code, it gives the second."""
    old, new, result = (Tensor(dtype, ()) for _ in range(3))
    return Graph([Op(code, [old, new], result)]) if code else Graph([], [old, new], [new])


def elementwise(rng, code, dtype):
    return Op(f"STABLEHLO_{code}", [Tensor(dtype, (5, 9)), Tensor(dtype, (5, 9))], Tensor(dtype, (5, 9)))


def _windows(rng, index_type, whole_rows):
    """Random dimension numbers. The starts are computed at run time, and some lie outside the operand."""
    operand = [int(size) for size in rng.integers(3, 7, rng.integers(1 + whole_rows, 5))]
    free = len(operand) - whole_rows
    dropped = [axis for axis in range(free) if rng.random() < 0.4]
    sizes = [1 if axis in dropped else int(rng.integers(1, operand[axis] + 1)) for axis in range(free)] + operand[free:]
    indexed = rng.permutation(free)[: rng.integers(1, free + 1)].tolist()
    batch = rng.integers(2, 5, rng.integers(0, 3)).tolist()
    kept = [size for axis, size in enumerate(sizes) if axis not in dropped]
    rank = len(batch) + len(kept)
    axes = sorted(rng.permutation(rank - whole_rows)[: len(kept) - whole_rows].tolist()) + [rank - 1] * whole_rows
    shape = list(batch)
    for axis, size in zip(axes, kept, strict=True):
        shape.insert(axis, size)
    vector_axis = int(rng.integers(len(batch) + 1))
    raw = Tensor(index_type, (*batch[:vector_axis], len(indexed), *batch[vector_axis:]))
    wrapped = Op("FLOOR_MOD", [raw, constant(6, index_type)], raw.like())
    starts = Op("SUB", [wrapped.output, constant(1, index_type)], raw.like(), {})
    return [wrapped, starts], operand, shape, (axes, dropped, indexed, vector_axis, sizes)


def gather(rng, dtype, index_type="int32", whole_rows=False):
    layers, operand, shape, numbers = _windows(rng, index_type, whole_rows)
    names = "offset_dims", "collapsed_slice_dims", "start_index_map", "index_vector_dim", "slice_sizes"
    inputs = [Tensor(dtype, operand), layers[-1].output]
    return [*layers, Op("STABLEHLO_GATHER", inputs, Tensor(dtype, shape), dict(zip(names, numbers, strict=True)))]


def scatter(rng, code, dtype, index_type="int32", whole_rows=False):
    layers, operand, shape, numbers = _windows(rng, index_type, whole_rows)
    names = "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims", "index_vector_dim"
    options = dict(zip(names, numbers, strict=False), update_computation_subgraph_index=1)
    inputs = [Tensor(dtype, operand), layers[-1].output, Tensor(dtype, shape)]
    main = [*layers, Op("STABLEHLO_SCATTER", inputs, Tensor(dtype, operand), options)]
    return main, body(code and f"STABLEHLO_{code}", dtype)


def pad(rng, dtype):
    shape = rng.integers(5, 8, 3)
    low, high, interior = rng.integers(-2, 3, 3), rng.integers(-2, 3, 3), rng.integers(0, 2, 3)
    options = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": interior}
    result = Tensor(dtype, shape + low + high + (shape - 1) * interior)
    return Op("STABLEHLO_PAD", [Tensor(dtype, shape), Tensor(dtype, ())], result, options)


def _window_geometry(rng, shape, window):
    strides, dilations = rng.integers(1, 3, (2, len(shape)))
    return strides, dilations, (shape - (np.array(window) - 1) * dilations - 1) // strides + 1


def stablehlo_reduce_window(rng, code, dtype, window=(2, 1, 3)):
    shape = 2 * np.array(window) + rng.integers(2, 5, len(window))
    base, padding = rng.integers(1, 3, len(window)), rng.integers(-1, 3, (len(window), 2))
    strides, dilations, result = _window_geometry(rng, (shape - 1) * base + 1 + padding.sum(1), window)
    options = {
        "window_dimensions": window,
        "window_strides": strides,
        "base_dilations": base,
        "window_dilations": dilations,
        "padding": padding.ravel(),
        "body_subgraph_index": 1,
    }
    inputs = [Tensor(dtype, shape), Tensor(dtype, ())]
    return Op("STABLEHLO_REDUCE_WINDOW", inputs, Tensor(dtype, result), options), body(code, dtype)


def reduce_window(rng, function, dtype, window=(3, 2)):
    shape = 2 * np.array(window) + rng.integers(2, 5, len(window))
    strides, dilations, result = _window_geometry(rng, shape, window)
    inputs = [Tensor(dtype, shape), Tensor(dtype, ()), *(constant(x, "int64") for x in (window, strides, dilations))]
    number = ("ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY").index(function) + 1
    return Op("REDUCE_WINDOW", inputs, Tensor(dtype, result), {"reduce_function": number})


def random_bits(rng, algorithm, words, dtype):
    """The second draw goes on from the first one's state. Neither fills its last block."""
    state, options = Tensor("uint64", (words,)), {"algorithm": ("DEFAULT", "PHILOX", "THREEFRY").index(algorithm)}
    first = Op("STABLEHLO_RNG_BIT_GENERATOR", [state], [state.like(), Tensor(dtype, (3, 7))], options)
    return [first, Op(first.code, first.outputs[:1], [state.like(), Tensor("int32", (5,))], options)]


CASES = {
    "threefry": partial(random_bits, algorithm="THREEFRY", words=2, dtype="uint64"),
    "philox": partial(random_bits, algorithm="PHILOX", words=3, dtype="int64"),
    "default_generator": partial(random_bits, algorithm="DEFAULT", words=2, dtype="uint32"),
    "add_int8": partial(elementwise, code="ADD", dtype="int8"),
    "multiply_int32": partial(elementwise, code="MULTIPLY", dtype="int32"),
    "maximum_float32": partial(elementwise, code="MAXIMUM", dtype="float32"),
    "gather_float32": partial(gather, dtype="float32", whole_rows=True),
    "gather_int8": partial(gather, dtype="int8", index_type="int64"),
    "scatter_replace_float32": partial(scatter, code=None, dtype="float32", whole_rows=True),
    "scatter_add_int8": partial(scatter, code="ADD", dtype="int8", index_type="int64"),
    "scatter_maximum_float32": partial(scatter, code="MAXIMUM", dtype="float32"),
    "pad_float32": partial(pad, dtype="float32"),
    "window_maximum_float32": partial(stablehlo_reduce_window, code="STABLEHLO_MAXIMUM", dtype="float32"),
    "long_window_add_int32": partial(stablehlo_reduce_window, code="ADD", dtype="int32", window=(3, 13)),
    "builtin_window_multiply_int32": partial(reduce_window, function="MUL", dtype="int32"),
}
