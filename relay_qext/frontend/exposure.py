"""A conversion that shows every layer's results, and lets other values take their place. `verify` builds these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from relay_qext.frontend.arithmetic import Arithmetic
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.frontend.subgraph import Conversion
from relay_qext.graph import Array, Tensor, TensorType


@dataclass(frozen=True)
class Exposure:
    """Asks for a graph that returns every computed tensor, after the subgraph's own outputs.

    Each tensor in `cut` gets an input named by `feed_name`, and one last input, a boolean, switches them all. While it
    is true, the tensor's readers see that input, and while it is false, the tensor. So the same code runs each layer
    apart, or all of them in a chain. A tensor that is known at compile time is not cut.
    """

    cut: frozenset[int] = frozenset()  # tensors, by index
    subgraph: int | None = None  # a called subgraph to convert by itself, in place of a signature,
    arguments: tuple[Array, ...] = ()  # with these arguments. Those that are not constants become its inputs
    shows_only_cut: bool = False  # the layers between those tensors can then be fused


def feed_name(tensor: TensorRecord) -> str:
    return f"qext.feed.{tensor.index}"


class ExposingConversion(Conversion):
    def __init__(
        self,
        model: ModelFile,
        input_names: set[str],
        subgraph: SubgraphRecord,
        cut: frozenset[int],
        arithmetic: Arithmetic,
    ) -> None:
        super().__init__(model, input_names, arithmetic)
        self.computed: dict[TensorRecord, Array] = {}  # each cut tensor, as its layer gives it
        # The arguments with which each operator last called each subgraph.
        self.calls: dict[tuple[OperatorRecord, int], tuple[Array, ...]] = {}
        self._cut = {subgraph.tensors[index] for index in cut}
        self._switch = Tensor(TensorType((), "bool"), name="qext.feed")
        self._feeds: list[Tensor] = []
        self._callers: list[OperatorRecord] = []

    @property
    def added_inputs(self) -> list[Tensor]:
        return [*self._feeds, self._switch] if self._feeds else []

    def initialize_variables(self) -> None:
        """Give resource variables their first values, as the signature that calls a subgraph would have."""
        for operator in initializing_operators(self.model):
            self._results(Layer(operator, (), self))

    def call(self, subgraph_index: int, arguments: Sequence[Array]) -> list[Array]:
        self.calls[self._callers[-1], subgraph_index] = tuple(arguments)
        return super().call(subgraph_index, arguments)

    def _results(self, layer: Layer) -> Sequence[Array]:
        self._callers.append(layer.record)
        try:
            results = super()._results(layer)
        finally:
            self._callers.pop()
        return [self._as_read(tensor, result) for tensor, result in zip(layer.record.outputs, results, strict=True)]

    def _as_read(self, tensor: TensorRecord, result: Array) -> Array:
        if tensor not in self._cut or not isinstance(result, Tensor):
            return result
        self.computed[tensor] = result
        self._feeds.append(Tensor(result.type, name=feed_name(tensor)))
        return np.where(self._switch, self._feeds[-1], result)


def initializing_operators(model: ModelFile) -> list[OperatorRecord]:
    return [operator for graph in model.subgraphs for operator in graph.operators if operator.builtin == "CALL_ONCE"]
