"""The most that a model file may ask of the reader. Every limit is far above real models."""

from typing import Any

from numpy.typing import NDArray

from relay_qext.errors import ModelError, UnsupportedError

MAX_FILE_BYTES = 2**34
MAX_CONSTANT_BYTES = 2**31  # or what `most_constant_bytes` allows a large file
MAX_TENSOR_BYTES = 2**30
MAX_BROADCAST_CONSTANT = 2**26  # elements; computing each takes several temporaries of eight bytes
MAX_COMPRESSED_VALUES = 2**24
MAX_RANK = 16
MAX_TENSORS = 200_000
MAX_OPERATORS = 50_000
MAX_CONVERTED_OPERATORS = 100_000  # counting a subgraph each time that it is called or unrolled
MAX_SUBGRAPHS = 4096
MAX_SUBGRAPH_NESTING = 32


def check_limit(subject: str, amount: int, unit: str, limit: int) -> None:
    if amount > limit:
        raise UnsupportedError(f"{subject} has {amount:,} {unit}, and the limit is {limit:,}")


def most_constant_bytes(file_bytes: int) -> int:
    """A byte of the file holds up to four weights, each of which is read into a byte of its own."""
    return max(MAX_CONSTANT_BYTES, 4 * file_bytes)


class Budget:
    """Keeps the work of reading in proportion to the file.

    Any number of a flatbuffer's tables may point at one long vector, so a small file can describe a huge model.
    """

    def __init__(self, file_bytes: int) -> None:
        self._values_left = 2**20 + 2 * min(file_bytes, 2**31)  # a flatbuffer's tables lie in its first 2 GiB
        self._most_constant_bytes = most_constant_bytes(file_bytes)
        self._constant_bytes = 0

    def spend_values(self, count: int) -> None:
        self._values_left -= count
        if self._values_left < 0:
            raise ModelError("the file is corrupt: it describes far more values than it holds")

    def spend_constant_bytes(self, count: int) -> None:
        self._constant_bytes += count
        check_limit("the model", self._constant_bytes, "bytes of constants", self._most_constant_bytes)

    def vector(self, values: NDArray[Any] | int) -> tuple[Any, ...]:
        """The result of an `AsNumpy` accessor, which is 0 for an absent vector, as Python numbers."""
        if isinstance(values, int):
            return ()
        self.spend_values(values.size)
        return tuple(values.tolist())

    def text(self, value: bytes | None) -> str:
        """The result of a string accessor, which is None when absent and need not be UTF-8."""
        if value is None:
            return ""
        self.spend_values(len(value))
        return value.decode("utf-8", "backslashreplace")
