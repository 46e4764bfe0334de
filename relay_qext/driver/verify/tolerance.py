"""How closely each tensor must agree, which depends on the arithmetic that leads to it.

    EXACT  integer arithmetic, moved or converted floats, and QUANTIZE of those
    FLOAT  float arithmetic, whose order of summation is free
    HALF   the same with a float16 result, which the last bit of a float32 can move a whole step
    MIXED  anything after such floats were rounded to integers, where the last bit can move a value a whole step;
           a dynamic-range layer rounds its operands in this way, and a recurrent one its own state

A tensor has the loosest tolerance of all that flow into it, through state and subgraphs too. Nothing flows from a
tensor whose readers are fed the oracle's value of it.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.frontend.half_precision import WIDENED_OPERATORS
from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, TensorRecord
from relay_qext.frontend.reader.validation import called_subgraphs

__all__ = ["EXACT", "FLOAT", "MIXED", "SUMS", "find_tolerances", "rounds_floats", "summation_noise"]

EXACT = 0.0
FLOAT = 1e-4
HALF = 2e-3
MIXED = 2e-2

_Lookup: TypeAlias = Callable[[Hashable], float]  # by tensor, or by a resource variable's container and name

SUMS = ("AVERAGE_POOL_2D", "MEAN", "SUM")

_IGNORE_VALUES = {"RANK", "SHAPE", "ZEROS_LIKE"}
_ROUND_FLOATS = {"CEIL", "FAKE_QUANT", "FLOOR", "ROUND", "SIGN"}
# Each float that these produce is an operand's value, or a conversion of it that has only one right answer.
_NO_FLOAT_ARITHMETIC = {
    *("ABS", "BATCH_TO_SPACE_ND", "BROADCAST_TO", "CAST", "CEIL", "CONCATENATION", "DENSIFY", "DEPTH_TO_SPACE"),
    *("DEQUANTIZE", "DYNAMIC_UPDATE_SLICE", "EXPAND_DIMS", "FILL", "FLOOR", "GATHER", "GATHER_ND", "MAXIMUM"),
    *("MAX_POOL_2D", "MINIMUM", "MIRROR_PAD", "NEG", "ONE_HOT", "PACK", "PAD", "PADV2", "READ_VARIABLE", "REDUCE_MAX"),
    *("REDUCE_MIN", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR"),
    *("REVERSE_SEQUENCE", "REVERSE_V2", "ROUND", "SELECT", "SELECT_V2", "SIGN", "SLICE", "SPACE_TO_BATCH_ND"),
    *("SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE", "STRIDED_SLICE", "TILE", "TOPK_V2", "TRANSPOSE", "UNPACK"),
}
_INEXACT_IN_FLOAT16 = WIDENED_OPERATORS - _NO_FLOAT_ARITHMETIC - {"ADD", "SUB", "MUL"}


def find_tolerances(file: ModelFile, fed: Collection[TensorRecord] = ()) -> dict[TensorRecord, float]:
    """The relative error allowed in each tensor of the file."""
    tolerances: dict[Hashable, float] = {}

    def as_read(holder: Hashable) -> float:
        return EXACT if holder in fed else tolerances.get(holder, EXACT)

    operators = [operator for subgraph in file.subgraphs for operator in subgraph.operators]
    # State and loops feed values backwards, so sweep until nothing changes.
    is_settled = False
    while not is_settled:
        is_settled = True
        for operator in operators:
            for holder, tolerance in _consequences(operator, file, as_read):
                if tolerance > tolerances.get(holder, EXACT):
                    tolerances[holder] = tolerance
                    is_settled = False
    return {tensor: tolerances.get(tensor, EXACT) for subgraph in file.subgraphs for tensor in subgraph.tensors}


def rounds_floats(operator: OperatorRecord) -> bool:
    """Whether the last bit of an operand can move a result by a whole step."""
    operands = [tensor for tensor in operator.inputs if tensor is not None]
    return any(_result_tolerance(operator, operands, result, FLOAT) == MIXED for result in operator.outputs)


def summation_noise(operator: OperatorRecord, terms: NDArray[Any], result: NDArray[Any]) -> float:
    """How far the order of summation can move a value of one of `SUMS`.

    Terms may cancel, as in the mean of normalized values, and then no error is small beside the result. Each of the n
    additions rounds a partial sum of up to n * mean|term|, and such errors add up to √n times one of them.
    """
    finite = terms[np.isfinite(terms)]
    if terms.dtype.kind != "f" or not finite.size or not result.size:
        return 0.0
    count = max(1, terms.size / result.size)
    noise_of_mean = float(np.finfo(terms.dtype).eps) * math.sqrt(count) * float(np.abs(finite).mean(dtype=np.float64))
    return noise_of_mean * count if operator.builtin == "SUM" else noise_of_mean


def _consequences(operator: OperatorRecord, file: ModelFile, known: _Lookup) -> Iterator[tuple[Hashable, float]]:
    """For each tensor or variable that the operator writes, the tolerance that it needs at least."""
    if callees := called_subgraphs(operator):
        for index in callees:
            yield from ((sink, known(source)) for source, sink in _call_edges(operator, file, index))
        return
    operands = [tensor for tensor in operator.inputs if tensor is not None]
    inherited = max((known(tensor) for tensor in operands), default=EXACT)
    if operator.builtin == "VAR_HANDLE":
        # A handle stands for its variable's contents, and all handles of one name share them.
        handle = operator.outputs[0]
        variable = operator.options["container"], operator.options["shared_name"]
        yield handle, known(variable)
        yield variable, known(handle)
    elif operator.builtin == "ASSIGN_VARIABLE":
        yield operands[0], inherited
    elif operator.builtin not in _IGNORE_VALUES:
        for result in (*operator.outputs, *(tensor for tensor in operands if tensor.is_variable)):
            yield result, _result_tolerance(operator, operands, result, inherited)


def _result_tolerance(
    operator: OperatorRecord, operands: list[TensorRecord], result: TensorRecord, inherited: float
) -> float:
    if not _is_float(result) or operator.builtin in _ROUND_FLOATS:
        return EXACT if inherited == EXACT else MIXED
    if result.dtype == "float16" and (inherited > EXACT or operator.builtin in _INEXACT_IN_FLOAT16):
        return max(inherited, HALF)
    if operator.builtin in _NO_FLOAT_ARITHMETIC:
        return inherited
    has_quantized_weights = any(
        (tensor.quantization or tensor.blocks) and not _is_float(tensor) and tensor.data is not None
        for tensor in operands
    )
    has_float_activations = any(_is_float(tensor) and tensor.data is None for tensor in operands)
    rounds_inexact_floats = inherited > EXACT or any(tensor.is_variable for tensor in operands)
    return MIXED if has_quantized_weights and has_float_activations and rounds_inexact_floats else max(inherited, FLOAT)


def _call_edges(operator: OperatorRecord, file: ModelFile, index: int) -> Iterator[tuple[Hashable, Hashable]]:
    """The (source, sink) pairs along which values pass into and out of one called subgraph."""
    callee = file.subgraphs[index]
    arguments = operator.inputs[1:] if operator.builtin in ("IF", "STABLEHLO_CASE") else operator.inputs
    yield from zip(arguments, callee.inputs, strict=False)
    if operator.builtin == "WHILE":
        yield from zip(arguments, operator.outputs, strict=False)
        yield from zip(operator.outputs, callee.inputs, strict=False)
    # A condition passes nothing on: taking another branch is a difference that no tolerance should excuse.
    if operator.builtin != "WHILE" or index == operator.options["body_subgraph_index"]:
        yield from zip(callee.outputs, operator.outputs, strict=False)


def _is_float(tensor: TensorRecord) -> bool:
    return "float" in tensor.dtype or "complex" in tensor.dtype
