"""Matching a caller's arrays to a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import InputError
from relay_qext.runtime.manifest import TensorInfo

__all__ = ["check_type", "conform", "match_inputs", "order_inputs"]


def match_inputs(
    tensors: Sequence[TensorInfo], arrays: Sequence[Any], by_name: Mapping[str, Any] | None = None
) -> tuple[NDArray[Any], ...]:
    """One array of the right type and shape for each of `tensors`. `arrays` may also be a single dict of names."""
    return tuple(map(conform, tensors, order_inputs(tensors, arrays, by_name)))


def order_inputs(
    tensors: Sequence[TensorInfo], arrays: Sequence[Any], by_name: Mapping[str, Any] | None = None
) -> tuple[Any, ...]:
    """The value that was given for each of `tensors`, unchecked."""
    named = list(by_name.items()) if by_name else []
    if len(arrays) == 1 and isinstance(arrays[0], Mapping):
        named += arrays[0].items()
        arrays = []
    names = [tensor.name for tensor in tensors]
    if len(arrays) > len(names):
        raise InputError(f"got {len(arrays)} inputs, but the model takes {len(names)}: {_listed(names)}")
    given = dict(enumerate(arrays))
    for name, value in named:
        if name not in names:
            raise InputError(f"the model has no input {name!r}; its inputs are {_listed(names)}")
        indices = [index for index, known in enumerate(names) if known == name]  # a file may list a tensor twice
        if indices[0] in given:
            raise InputError(f"input {name!r} was given twice")
        given |= dict.fromkeys(indices, value)
    if len(given) < len(names):
        missing = [name for index, name in enumerate(names) if index not in given]
        raise InputError(f"no value was given for input {_listed(missing)}")
    return tuple(given[index] for index in range(len(tensors)))


def conform(tensor: TensorInfo, value: Any) -> NDArray[Any]:
    """`value` as an array of exactly the tensor's dtype and shape, or an InputError."""
    dtype = np.dtype(tensor.dtype)
    if type(value) is np.ndarray and value.dtype == dtype and value.shape == tensor.shape:
        return value
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"input {tensor.name!r} is not an array: {error}") from None
    if _is_plain_numbers(value) and _fits(array, dtype):
        array = array.astype(dtype)
    check_type(tensor, array)
    return array.astype(dtype, copy=False)


def check_type(tensor: TensorInfo, array: Any) -> None:
    if array.dtype.newbyteorder("=") != tensor.dtype:
        raise InputError(
            f"input {tensor.name!r} must be {tensor.dtype}, got {array.dtype.name}{_advice(tensor, array)}"
        )
    if array.shape != tensor.shape:
        raise InputError(f"input {tensor.name!r} must have shape {list(tensor.shape)}, got {list(array.shape)}")


def _is_plain_numbers(value: Any) -> bool:
    """Whether it is a Python number, or nested lists of them. These have no dtype, so they may take the input's."""
    if isinstance(value, list | tuple):
        return all(map(_is_plain_numbers, value))
    return type(value) in (int, float)


def _fits(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if dtype.kind == "f":
        return array.dtype.kind in "iuf"
    return array.dtype.kind in "iu" and np.array_equal(array, array.astype(dtype))


def _advice(tensor: TensorInfo, array: NDArray[Any]) -> str:
    if array.dtype.kind == "f" and np.dtype(tensor.dtype).kind in "iu" and isinstance(tensor.scale, float):
        return f"; quantize it first, with scale {tensor.scale:.9g} and zero point {tensor.zero_point}"
    return ""


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
