"""A chain of kernels, run strip by strip so that the tensors between them stay in the cache."""

from collections.abc import Sequence

from relay_qext.codegen import Builder, Kernel, Pointer
from relay_qext.codegen.inline import InlinedGraph
from relay_qext.graph import Graph, TensorType


class StripChain(Kernel):
    """Runs `body`, the graph of one strip, `count` times. Temporaries lie on the stack, so strips are independent.

    Without `uses_stack` they are further results, and the strips run one after the other.
    Each strip gets its own slice of the operands that `is_cut` marks, and the whole of the others.
    """

    def __init__(
        self, body: Graph, count: int, is_cut: Sequence[bool], results: tuple[TensorType, ...], uses_stack: bool
    ) -> None:
        self.body = InlinedGraph(body, outputs_are_given=True)
        self.count, self.is_cut, self.results = count, is_cut, results
        self.uses_stack = uses_stack
        self.name = "strips of " + ", ".join(dict.fromkeys(kernel.name for kernel in self.body.kernels))
        self.tuned = all(kernel.tuned for kernel in self.body.kernels)
        self.multiply_adds = count * sum(kernel.multiply_adds for kernel in self.body.kernels)

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        return self.results if self.uses_stack else (*self.results, *self.body.temporaries)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        graph = self.body.graph
        with builder.loop(self.count, parallel=self.uses_stack) as strip:
            inputs = [
                operand + strip * (tensor.size if is_cut else 0)
                for operand, tensor, is_cut in zip(operands, graph.inputs, self.is_cut, strict=True)
            ]
            outputs = [result + strip * tensor.size for result, tensor in zip(results, graph.outputs, strict=False)]
            temporaries = results[len(outputs) :]
            if self.uses_stack:
                temporaries = [builder.stack(type.dtype, type.size) for type in self.body.temporaries]
            self.body.emit(builder, inputs, (), temporaries, outputs)
