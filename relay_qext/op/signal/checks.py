"""The checks that the signal operators' type rules share."""

from relay_qext.graph import TensorType
from relay_qext.op.arguments import check_dtype, check_rank, require


def check_vector(operand: TensorType, dtype: str, what: str) -> None:
    check_dtype(operand.dtype, (dtype,), what)
    check_rank(operand, 1, what)
    require(operand.size, f"{what} must not be empty")


def check_between(value: int, least: int, greatest: int, what: str) -> None:
    require(least <= value <= greatest, f"{what} must be from {least} to {greatest}, got {value}")
