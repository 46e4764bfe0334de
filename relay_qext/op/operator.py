"""What all `qext.*` operators share: registration, parameters that survive the host, and errors that name them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any, ParamSpec, Self, TypeAlias, TypeVar

from relay_qext.errors import OperatorError
from relay_qext.graph import Array, ResultType, TensorType
from relay_qext.graph.registered import PREFIX, RegisteredOperation
from relay_qext.op import registration as operators
from relay_qext.quant.parameters import Quantization

# An expression of the host. The converter passes graph tensors instead, and arrays give an array.
Expression: TypeAlias = Any

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Operator(RegisteredOperation):
    """A subclass's fields are the operator's parameters. Giving it a `name` registers it with the host."""

    def __init_subclass__(cls, name: str | None = None, arity: int | None = 1, canonical: bool = True) -> None:
        if name:
            cls.name, cls.arity = PREFIX + name, arity
            operators.register_operator(cls, canonical)

    def result_type(self, *operands: Any, **_: Any) -> ResultType:
        """The type rule. It raises OperatorError with the offending values."""
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> ResultType:
        with _naming(self.name):
            return self.result_type(*operands)

    def evaluate(self, *operands: Array) -> Array:
        return self.canonicalize(*operands)

    def __call__(self, *operands: Expression) -> Expression:
        if any(map(operators.is_expression, operands)):
            return operators.call_on_host(self, operands)
        return super().__call__(*operands)

    def encode(self) -> str:
        return json.dumps({field.name: getattr(self, field.name) for field in fields(self)}, default=vars)

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(**{key: _frozen(value) for key, value in json.loads(text).items()})


def constructor(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Marks a public function of `qext.op`, so that errors in its arguments name the operator."""

    @wraps(function)
    def construct(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        with _naming(PREFIX + function.__name__):
            return function(*arguments, **keywords)

    return construct


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OperatorError as error:
        if str(error).startswith(PREFIX):
            raise
        raise OperatorError(f"{name}: {error}") from None


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return Quantization(tuple(value["scales"]), tuple(value["zero_points"]), value["axis"])
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
