"""What recurrent layers share: the loop over time, the integer product, and the check of an operand."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from relay_qext.graph import Array, TensorType, scan
from relay_qext.op.arguments import check_dtype, require
from relay_qext.op.matrix import dense
from relay_qext.quant.fixed_point import saturate


def check_operand(operand: TensorType, dtypes: Collection[str], shape: Sequence[int], what: str) -> None:
    check_dtype(operand.dtype, dtypes, what)
    require(operand.shape == tuple(shape), f"{what} must have shape {list(shape)}, got {list(operand.shape)}")


def batch_size(shape: Sequence[int], time_major: bool) -> int:
    """The batch size of one step [batch, depth], or of a sequence of rank 3."""
    return shape[1] if len(shape) == 3 and time_major else shape[0]


def recur(
    step: Callable[..., tuple[Array, ...]], state: Sequence[Array], inputs: Array, time_major: bool
) -> tuple[Array, ...]:
    """Apply `step(input, *state)`, which gives the new state, along time. The first state is also the output.

    `inputs` is one step [batch, depth], or a sequence. The result is the outputs, laid out alike, and the last state.
    """
    is_one_step = inputs.size == batch_size(inputs.shape, time_major) * inputs.shape[-1]
    if is_one_step:
        state = step(inputs.reshape(-1, inputs.shape[-1]), *state)
        return state[0].reshape(*inputs.shape[:-1], -1), *state

    def advance(*values: Array) -> tuple[Array, ...]:
        new = step(values[-1], *values[:-1])
        return *new, new[0]

    order = (0, 1, 2) if time_major else (1, 0, 2)
    *state, outputs = scan(advance, state, [inputs.transpose(order)])
    return outputs.transpose(order), *state


def sum_of_shares(shares: tuple[Array, Array], position: int, units: int) -> Array:
    """One gate's sum, saturated to 16 bits. The input's share and the state's each hold all gates side by side."""
    from_input, from_state = (share[:, position * units : (position + 1) * units].astype("int32") for share in shares)
    return saturate(from_input + from_state, 15)


def rescaled_product(weights: Array, zero_point: int, ratios: Array, dtype: str, bias: Array = None) -> partial[Array]:
    """A function that multiplies its data by `weights`, and rescales the sums by the float32 `ratios`.

    The ratios are passed as the weight's scales, with the other two scales 1, so they are the multipliers unchanged.
    For multipliers in float64, pass the function its own `input_scale` and `output_scale`.
    """
    return partial(
        dense,
        weight=weights,
        input_zero_point=zero_point,
        kernel_zero_point=0,
        input_scale=1,
        kernel_scale=ratios,
        out_dtype=dtype,
        bias=bias,
        output_scale=1,
        rounding="DOUBLE",
    )
