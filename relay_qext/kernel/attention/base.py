"""What the two attention kernels share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.codegen import Builder, Index, Kernel, Pointer, Value, Variable, apply_function
from relay_qext.codegen.index import Unknown
from relay_qext.codegen.views import View
from relay_qext.graph import Array, Elementwise, Graph, TensorType, is_constant
from relay_qext.kernel.machine import Machine

BATCH, ROW, COLUMN = range(3)
LOWEST = float(np.finfo(np.float32).min)  # where a running maximum starts; from -inf, a score of -inf would give NaN

# A mask hides a key if the score is at most the first, for any product within the second.
HIDDEN_SCORE, _LARGEST_PRODUCT = -1e37, 1e29
_MONOTONE = {"add", "subtract", "multiply", "minimum", "maximum", "where", "tanh", "not_equal"}


@dataclass(frozen=True)
class Attention:
    """Every view is [batch, row, column]. The operands are the queries, the keys, the values and then the masks."""

    queries: View  # [batch, query, depth]
    keys: View  # [batch, key, depth]
    values: View  # [batch, key, feature]
    masks: tuple[View, ...]  # each [batch, query, key]
    outputs: View  # [batch, query, feature], within the result
    result: TensorType
    score: Graph  # elementwise, from a product and an element of each mask to the softmax's input
    beta: float  # the softmax's, which is positive

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.keys.shape[:2]) * self.queries.shape[ROW] * (self.keys.shape[2] + self.values.shape[2])

    @property
    def can_hide(self) -> bool:
        """Whether there are masks, and each step is monotone in the one before, so that `ceilings` holds."""
        functions = {getattr(node.operation, "function", None) for node in self.score.nodes()}
        return bool(self.masks) and functions <= _MONOTONE

    def ceilings(self, builder: Builder, masks: Sequence[Value]) -> Value:
        """The highest scores that these elements of the masks allow."""
        low, high = (self.scores(builder, floats(sign * _LARGEST_PRODUCT, masks[0].lanes), masks) for sign in (-1, 1))
        return builder.bind(low.maximum(high))

    def scores(self, builder: Builder, products: Value, masks: Sequence[Value]) -> Value:
        known = dict(zip(map(id, self.score.inputs), (products, *masks), strict=True))

        def value_of(operand: Array) -> Value:
            if is_constant(operand):
                return Value.constant(operand.item(), operand.dtype.name, products.lanes)
            return known[id(operand)]

        for node in self.score.nodes():
            assert isinstance(node.operation, Elementwise)
            result = apply_function(builder, node.operation, [value_of(operand) for operand in node.operands])
            known[id(node.results[0])] = result if result.dtype == "bool" else builder.bind(result)
        return value_of(self.score.outputs[0])


class AttentionKernel(Kernel):
    tuned = True

    def __init__(self, machine: Machine, attention: Attention) -> None:
        self.machine, self.attention = machine, attention
        self.name, self.multiply_adds = f"attention {machine.name}", attention.multiply_adds
        self.batch, self.query_count, self.depth = attention.queries.shape
        self.key_count, self.features = attention.values.shape[1:]
        self.parallel = self.multiply_adds > machine.lanes * machine.parallel_instructions

    @property
    def stack_bytes(self) -> int:
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> TensorType:
        return self.attention.result

    def add_outer_product(
        self, builder: Builder, sums: Sequence[Sequence[Variable]], scalars: Sequence[Pointer], vectors: Pointer
    ) -> None:
        """sums[i][j] += scalars[i] * vectors[j], for adjacent vectors."""
        lanes = sums[0][0].value.lanes
        loaded = [builder.bind((vectors + number * lanes).load(lanes)) for number in range(len(sums[0]))]
        for row, scalar in zip(sums, scalars, strict=True):
            factor = builder.bind(scalar.load().broadcast(lanes))
            for total, vector in zip(row, loaded, strict=True):
                total.assign(self.machine.instructions.multiply_add(factor, vector, total.value))


def has_queries_in_lanes(mask: View, lanes: int) -> bool:
    """Whether the queries divide into vectors, each of whose elements of the mask are adjacent."""
    batches, queries, keys = mask.shape
    batch, vector, lane, key = (Index(0, {Unknown(None, size): 1}) for size in (batches, queries // lanes, lanes, keys))
    first = vector * lanes
    return queries % lanes == 0 and mask.offset(batch, first + lane, key) - mask.offset(batch, first, key) == lane


def floats(number: float, lanes: int) -> Value:
    return Value.constant(number, "float32", lanes)


def zeros(builder: Builder, rows: int, vectors: int, lanes: int) -> list[list[Variable]]:
    return [[builder.variable(floats(0, lanes)) for _ in range(vectors)] for _ in range(rows)]
