"""What all `qext.*` operators share: registration, parameters that survive the host, and errors that name them."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec, Self, TypeAlias, TypeVar, dataclass_transform

from relay_qext.errors import OperatorError
from relay_qext.graph import Array, ResultType, TensorType
from relay_qext.graph.registered import PREFIX, RegisteredOperation
from relay_qext.op.binding import registration
from relay_qext.op.binding.attributes import NamedAttributes
from relay_qext.op.binding.stored_values import from_stored, to_stored

# An expression of the host. An operator also takes graph tensors, as the converter passes them, and NumPy arrays.
Expression: TypeAlias = Any

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
@dataclass(frozen=True)
class Operator(RegisteredOperation, NamedAttributes):
    """The base of every `qext.*` operator. `class Swish(Operator, name="swish")` registers `qext.swish` with the host.

    A subclass is a frozen dataclass, with or without the decorator, and its fields are the attributes of its calls.
    They hold None, booleans, numbers, strings, `Quantization`s and tuples of those. A subclass defines two methods,
    each with one argument for each operand: `result_type`, on `TensorType`s, and `canonicalize`, in NumPy's terms.

    Defining a name again replaces the earlier definition, unless that is a built-in operator.
    """

    def __init_subclass__(cls, name: str | None = None, arity: int | None = None, canonical: bool = True) -> None:
        """`arity` fixes the number of operands, where the signature of `result_type` leaves it open."""
        for base in cls.__bases__:
            if issubclass(base, Operator):
                _make_dataclass(base)
        if name:
            cls.name = PREFIX + name
            cls.arity = arity or _operand_count(cls.result_type)
            registration.register_operator(cls, canonical)

    def __new__(cls, *_: Any, **__: Any) -> Self:
        # Not in `__init_subclass__`: a decorator runs after that, and refuses a class that is already frozen.
        _make_dataclass(cls)
        return super().__new__(cls)

    def result_type(self, *operands: Any, **_: Any) -> ResultType:
        """The type rule. It raises OperatorError with the offending values."""
        raise NotImplementedError

    def infer(self, *operands: TensorType) -> ResultType:
        with _errors_prefixed_with(self.name):
            return self.result_type(*operands)

    def evaluate(self, *operands: Array) -> Array:
        return self.canonicalize(*operands)

    def __call__(self, *operands: Expression) -> Expression:
        if self.arity is not None and len(operands) != self.arity:
            raise OperatorError(f"{self.name}: the number of operands must be {self.arity}, got {len(operands)}")
        if any(map(registration.is_expression, operands)):
            return registration.call_on_host(self, operands)
        return super().__call__(*operands)

    def encode(self) -> dict[str, Any]:
        return self._each(to_stored, self.to_attributes().items())

    @classmethod
    def decode(cls, attributes: Any) -> Self:
        _make_dataclass(cls)
        values = cls._each(from_stored, (pair for pair in attributes.items() if not pair[0].startswith(PREFIX)))
        with _errors_prefixed_with(cls.name):
            return cls.from_attributes(values)

    @classmethod
    def _each(cls, convert: Callable[[Any], Any], pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        converted = {}
        for name, value in pairs:
            try:
                converted[str(name)] = convert(value)
            except OperatorError as error:
                raise OperatorError(f"{cls.name}: the field {str(name)!r} {error}") from None
        return converted


def constructor(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Marks the function that builds a call from a user's arguments, so that errors in those name the operator."""

    @wraps(function)
    def construct(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        with _errors_prefixed_with(PREFIX + function.__name__):
            return function(*arguments, **keywords)

    return construct


def _make_dataclass(operator: type[Operator]) -> None:
    if "__dataclass_fields__" not in vars(operator):
        dataclass(frozen=True)(operator)


def _operand_count(type_rule: Callable[..., ResultType]) -> int | None:
    """How many operands the method takes after `self`. None if their number may vary."""
    signature = inspect.getfullargspec(inspect.unwrap(type_rule))
    return None if signature.varargs or signature.defaults else len(signature.args) - 1


@contextmanager
def _errors_prefixed_with(name: str) -> Iterator[None]:
    try:
        yield
    except OperatorError as error:
        if str(error).startswith(PREFIX):
            raise
        raise OperatorError(f"{name}: {error}") from None
