"""A large constant that is computed only if something needs all of it at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.graph.core import Array, TensorType
from relay_qext.graph.large import held_once


class Deferred:
    """It has an array's shape and type. `np.asarray` computes its values, and they are kept from then on."""

    def __init__(self, type: TensorType, compute: Callable[[], NDArray[Any]]) -> None:
        self.shape: tuple[int, ...] = type.shape
        self.ndim, self.size, self.nbytes, self.dtype = type.rank, type.size, type.nbytes, np.dtype(type.dtype)
        self._compute = compute
        self._values: NDArray[Any] | None = None

    @property
    def is_computed(self) -> bool:
        return self._values is not None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self._values is None:
            self._values = held_once(self._compute())
        return self._values.astype(dtype or self.dtype, copy=bool(copy))


def computed(value: Array) -> Array:
    """The array of a deferred constant. Anything else is unchanged."""
    return np.asarray(value) if isinstance(value, Deferred) else value
