"""The inputs of each invocation: the user's own, or seeded ones that suit what the model does with them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.driver.samples import draw_sample, usual_range
from relay_qext.errors import InputError
from relay_qext.frontend.reader.records import OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.runtime import Model, TensorInfo
from relay_qext.runtime.inputs import match_inputs

__all__ = ["Invocation", "cautious_invocations", "check_sampling", "given_invocations", "seeded_invocations"]

Invocation: TypeAlias = tuple[NDArray[Any], ...]

_POSITIVE_DOMAIN = {"LOG", "RSQRT", "SQRT"}
_COUNT_RANGE = (1, 16)  # valid as a length, a divisor or a number of iterations


def check_sampling(seed: int, runs: int) -> None:
    if runs < 1 or seed < 0:
        raise InputError(f"runs must be at least 1 and seed at least 0, got {runs} and {seed}")


def given_invocations(model: Model, inputs: Any, runs: int) -> list[Invocation]:
    """One invocation is an array, a dict or a list with an array for each input; a list of those is several.

    A single invocation is repeated `runs` times if the model has state.
    """
    if isinstance(inputs, list | tuple) and inputs and _are_several(inputs, len(model.inputs)):
        return [_match(model, invocation) for invocation in inputs]
    return [_match(model, inputs)] * (runs if model.manifest.states else 1)


def seeded_invocations(model: Model, subgraph: SubgraphRecord, seed: int, runs: int) -> list[Invocation]:
    return _draw_invocations(model, _value_ranges(model, subgraph), seed, runs)


def cautious_invocations(model: Model, subgraph: SubgraphRecord, seed: int, runs: int) -> Iterator[list[Invocation]]:
    """Seeded invocations, and then ever tamer ones for a model that stops on those.

    Positive numbers suit divisors and roots. Then plain integers, which may be indices, shrink to 1 and to 0.
    """
    usual = _value_ranges(model, subgraph)
    positive = [_positive_part(info, *limits) for info, limits in zip(model.inputs, usual, strict=True)]
    is_plain = [np.dtype(info.dtype).kind in "iu" and info.scale is None for info in model.inputs]
    attempts = [usual, positive]
    for value in 1, 0:
        attempts.append([(value, value) if plain else limits for plain, limits in zip(is_plain, positive, strict=True)])
    for ranges in dict.fromkeys(map(tuple, attempts)):
        yield _draw_invocations(model, ranges, seed, runs)


def _value_ranges(model: Model, subgraph: SubgraphRecord) -> list[tuple[float, float]]:
    return [_value_range(info, record, subgraph) for info, record in zip(model.inputs, subgraph.inputs, strict=True)]


def _positive_part(info: TensorInfo, low: float, high: float) -> tuple[float, float]:
    if np.dtype(info.dtype).kind == "b":
        return low, high
    first_positive = high / 256 if np.dtype(info.dtype).kind == "f" else np.max(info.zero_point or 0) + 1
    return min(first_positive, high), high


def _draw_invocations(model: Model, ranges: Sequence[tuple[float, float]], seed: int, runs: int) -> list[Invocation]:
    generator = np.random.default_rng(seed)

    def draw(run: int) -> Invocation:
        return tuple(
            draw_sample(info, low, high, generator, variant=run)
            for info, (low, high) in zip(model.inputs, ranges, strict=True)
        )

    return [draw(run) for run in range(runs)]


def _are_several(items: Sequence[Any], input_count: int) -> bool:
    """Whether each item is an invocation of its own, rather than one input of a single invocation."""
    if input_count == 1 and len(items) > 1:
        return True
    return all(
        isinstance(item, Mapping)
        or (isinstance(item, list | tuple) and any(isinstance(part, np.ndarray) for part in item))
        for item in items
    )


def _match(model: Model, invocation: Any) -> Invocation:
    return match_inputs(model.inputs, invocation if isinstance(invocation, list | tuple) else [invocation])


def _value_range(info: TensorInfo, tensor: TensorRecord, subgraph: SubgraphRecord) -> tuple[float, float]:
    dtype = np.dtype(info.dtype)
    readers = [operator for operator in subgraph.operators if tensor in operator.inputs]
    low, high = usual_range(info)
    if dtype.kind in "iu" and info.scale is None and (rows := _fewest_rows(tensor, subgraph)):
        return 0, min(rows - 1, np.iinfo(dtype).max)
    if dtype.kind in "iu" and info.scale is None and dtype.itemsize > 2:
        return _COUNT_RANGE
    if any(operator.builtin in _POSITIVE_DOMAIN for operator in readers):
        return _positive_part(info, low, high)
    if dtype.kind == "f":
        for operator in readers:
            if operator.builtin == "QUANTIZE" and operator.outputs[0].quantization:
                return _real_range(operator.outputs[0])
    return low, high


def _real_range(tensor: TensorRecord) -> tuple[float, float]:
    """The reals that a quantized tensor can hold, and a step more at each end, to reach the clamp."""
    assert tensor.quantization is not None
    limits = np.iinfo(tensor.dtype)
    scale, zero_point = max(tensor.quantization.scales), tensor.quantization.zero_points[0]
    return scale * (limits.min - 1 - zero_point), scale * (limits.max + 1 - zero_point)


def _fewest_rows(tensor: TensorRecord, subgraph: SubgraphRecord) -> int | None:
    """The length of the shortest table that is indexed by this tensor, or by integers computed from it."""
    derived = {tensor}
    lengths = []
    for operator in subgraph.operators:
        if derived.isdisjoint(operator.inputs) or operator.builtin == "SHAPE":
            continue
        indices, length = _index_operand(operator)
        if indices in derived:
            lengths.append(length)
        else:
            derived.update(output for output in operator.outputs if "int" in output.dtype and not output.quantization)
    return min(lengths, default=None)


def _index_operand(operator: OperatorRecord) -> tuple[TensorRecord | None, int]:
    """The operand that must be a valid index, if there is one, and its bound."""
    match operator.builtin, operator.inputs:
        case "GATHER", (TensorRecord() as table, indices) if table.shape:
            return indices, table.shape[operator.options["axis"]]
        case "GATHER_ND", (TensorRecord() as table, TensorRecord() as indices) if indices.shape:
            return indices, min(table.shape[: indices.shape[-1]], default=1)
        case "EMBEDDING_LOOKUP", (indices, TensorRecord() as table) if table.shape:
            return indices, table.shape[0]
        case "SCATTER_ND" | "SPARSE_TO_DENSE", (indices, *_):
            return indices, min(operator.outputs[0].shape, default=1)
    return None, 0
