"""SVDF: each filter keeps its last few features, and weighs them over time. `rank` filters add up to one unit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, TensorType
from relay_qext.op.arguments import check_output, check_quantization, check_rank, require
from relay_qext.op.operator import Operator
from relay_qext.op.recurrent.sequence import check_operand, rescaled_product
from relay_qext.quant.fixed_point import limits
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale

ROLES = ("the input", "the feature weights", "the time weights", "the bias", "the state")


@dataclass(frozen=True)
class Svdf(Operator, name="svdf", arity=5):
    """In int8. The state has the type of the time weights. The results are the output and the new state."""

    rank: int
    input: Quantization
    output: Quantization
    feature_scale: float
    time_scale: float
    state_scale: float
    state_zero_point: int = 0
    wraps: bool = False  # whether a feature wraps round, and does not saturate again, when it gets that zero point

    def result_type(self, *operands: TensorType) -> tuple[TensorType, ...]:
        shapes = operand_shapes(operands, self.rank)
        for operand, dtype, shape, role in zip(operands, integer_types(operands[2].dtype), shapes, ROLES, strict=True):
            check_operand(operand, [dtype], shape, role)
        check_quantization(self.input, operands[0], "the input")
        require(self.state_scale > 0, "the state's scale must be positive, got 0")
        data, _, _, bias, state = operands
        return check_output(self.output, TensorType((data.shape[0], *bias.shape), "int8")), state

    def canonicalize(
        self, data: Array, feature_weights: Array, time_weights: Array, bias: Array, state: Array
    ) -> tuple[Array, Array]:
        dtype, time_weights = state.dtype.name, time_weights.astype(np.int32)
        multiply = rescaled_product(feature_weights, self.input.zero_point, self.feature_scale, dtype)
        features = multiply(data, input_scale=self.input.scale, output_scale=self.state_scale)
        if self.state_zero_point:  # it is added after the features have saturated
            features = features.astype(np.int32) + self.state_zero_point
            features = (features if self.wraps else np.clip(features, *limits(dtype))).astype(dtype)
            bias = bias - self.state_zero_point * np.sum(time_weights.reshape(bias.size, -1), 1, np.int32)
        sums, state = filter_over_time(features, time_weights, state, self.rank)
        rescaled = rescale(sums + bias, self.state_scale * self.time_scale / self.output.scale)
        return OutputStage.of("int8", self.output)(rescaled), state


def integer_types(time_dtype: str) -> tuple[str, ...]:
    """The types that the five operands must have, given that of the time weights."""
    memory = "int8" if time_dtype == "int8" else "int16"
    return "int8", "int8", memory, "int32", memory


def operand_shapes(
    operands: Sequence[TensorType], rank: int, name: Callable[[int], str] = ROLES.__getitem__
) -> list[tuple[int, ...]]:
    """The shapes that the five operands must have, given the input and the two weights."""
    for index in range(3):
        check_rank(operands[index], 2, name(index))
        require(operands[index].size, f"{name(index)} must not be empty")
    batch, depth = operands[0].shape
    filters, memory = operands[1].shape[0], operands[2].shape[1]
    require(rank > 0 and filters % rank == 0, f"rank {rank} does not divide the {filters} filters")
    return [(batch, depth), (filters, depth), (filters, memory), (filters // rank,), (batch, filters * memory)]


def filter_over_time(features: Array, time_weights: Array, state: Array, rank: int) -> tuple[Array, Array]:
    """Drop each filter's oldest feature for its newest. Gives the units' sums, in the weights' type, and the state."""
    batch = features.shape[0]
    filters, memory = time_weights.shape
    history = np.concatenate([state.reshape(batch, filters, memory)[..., 1:], features[..., None]], 2)
    terms = (history.astype(time_weights.dtype) * time_weights).reshape(batch, filters // rank, -1)
    return np.sum(terms, axis=2, dtype=time_weights.dtype), history.reshape(state.shape)
