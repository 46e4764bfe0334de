"""A stock call as a rule sees it: operands to compute with, constants, and the calls that lead to it."""

from collections.abc import Callable
from typing import Any

from relay_qext.graph import Array, Graph, Tensor, TensorType, as_tuple, is_constant, originating
from relay_qext.host import forms
from relay_qext.host.dialect import expressions
from relay_qext.host.writer import write_expression
from relay_qext.op.arguments import require
from relay_qext.op.binding.registration import constant_value


class Site:
    """One call in the module. Its methods raise OperatorError if the call lacks what the rule asks for."""

    def __init__(self, call: Any, rewriter: Any, inputs: list[tuple[Tensor, Any]] | None = None) -> None:
        form = expressions.dissect(call)
        assert isinstance(form, forms.OperatorCall)
        self.name = form.name
        self.arguments = form.arguments
        self.attributes = form.attributes
        self.origin = form.origin
        self.call = call
        self.rewriter = rewriter
        self._inputs = [] if inputs is None else inputs  # shared by all the calls that one rule takes in

    @property
    def type(self) -> TensorType:
        return _static_type(self.call)

    def value_of(self, expression: Any) -> Array:
        """A constant as an array. Any other expression becomes an input of the graph that replaces the call."""
        rewritten = self.rewriter.rewritten(expression)
        if (constant := constant_value(rewritten)) is not None:
            return constant
        tensor = Tensor(_static_type(expression))
        self._inputs.append((tensor, rewritten))
        return tensor

    def operand(self, index: int) -> Array:
        return self.value_of(self.arguments[index])

    def constants(self, *indices: int) -> list[Array]:
        values = [self.operand(index) for index in indices]
        require(all(map(is_constant, values)), "scales and zero points must be constants")
        return values

    def fields(self, index: int) -> list[Array]:
        form = expressions.dissect(self.arguments[index])
        require(isinstance(form, forms.Tuple), "the tuple must be written out")
        assert isinstance(form, forms.Tuple)
        return [self.value_of(field) for field in form.fields]

    def producer(self, *names: str, index: int = 0) -> "Site | None":
        """The call that computes an operand, if it is one of these and nothing else needs its result."""
        argument = self.arguments[index]
        form = expressions.dissect(argument)
        if not isinstance(form, forms.OperatorCall) or form.name not in names or self.rewriter.is_shared(argument):
            return None
        return Site(argument, self.rewriter, self._inputs)

    def replacement(self, rule: Callable[["Site"], Array]) -> Any:
        """What the rule computes, as an expression of the host."""
        with originating(self.origin):
            result = rule(self)
        if result is None or TensorType.of(result) != self.type:
            return None
        graph = Graph(tuple(tensor for tensor, _ in self._inputs), as_tuple(result))
        return write_expression(graph, [argument for _, argument in self._inputs], expressions.ModuleWriter({}))


def _static_type(expression: Any) -> TensorType:
    type = expressions.type_of(expression)
    require(isinstance(type, TensorType), "operands must be tensors of static shape")
    assert isinstance(type, TensorType)
    return type
