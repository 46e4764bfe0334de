"""All that `verify` asks of the runtime that it compares with."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from relay_qext.errors import Error
from relay_qext.frontend.reader.records import ModelFile, SubgraphRecord, TensorRecord

__all__ = ["NoReferenceError", "Oracle", "Runner", "StoppedError", "Tensors"]

Tensors: TypeAlias = dict[TensorRecord, NDArray[Any]]
Runner: TypeAlias = Callable[[Sequence[NDArray[Any]]], Tensors]  # one invocation, from the state that the last left


class NoReferenceError(Error):
    """The oracle refused the model, died or did not finish."""


class StoppedError(NoReferenceError):
    """A layer stopped on the values of this invocation. The runner takes further ones."""


class Oracle(Protocol):
    shows_a_copy: bool  # whether inner tensors come from an altered file, which the runtime may compute otherwise

    def require(self) -> None:
        """Raise an error that says what to install, if anything is missing."""

    def start(
        self, file: ModelFile, subgraph: SubgraphRecord, wanted: Iterable[TensorRecord]
    ) -> AbstractContextManager[Runner]:
        """Run a subgraph by itself, from the initial state. The runner omits wanted tensors that have no value."""
