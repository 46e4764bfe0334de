"""EMBEDDING_LOOKUP. Indices are cast from uint8, so that any input stays inside a table of 256 rows."""

from tests.support.model_builder import Op, Tensor
from tests.support.random_tensors import random_values


def lookup(rng, dtype, row_shape, output_dtype=None, per_row=False):
    indices, shape = Tensor("int32", (23,)), (256, *row_shape)
    scale = None if dtype == "float32" else rng.uniform(0.01, 0.1, 256 if per_row else None)
    table = Tensor(dtype, shape, scale, data=random_values(rng, "int8" if dtype == "int4" else dtype, shape))
    output = Tensor(output_dtype, (23, *row_shape)) if output_dtype else table.like((23, *row_shape))
    return [Op("CAST", [Tensor("uint8", (23,))], indices), Op("EMBEDDING_LOOKUP", [indices, table], output)]


CASES = {
    "plain": lambda rng: lookup(rng, "float32", (3, 4)) + lookup(rng, "int8", (7,)),
    "dynamic_range": lambda rng: [
        *lookup(rng, "int8", (3, 4), "float32", per_row=True),
        *lookup(rng, "uint8", (5,), "float32"),
        *lookup(rng, "int4", (6,), "float32"),
        *lookup(rng, "int4", (8,), "float32", per_row=True),
    ],
}

REFUSED = {"vector_table": lambda rng: lookup(rng, "float32", ())}
