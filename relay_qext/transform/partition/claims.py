"""Which of a function's definitions belong in a region.

Our operators always do. A stock operator that primitives can express does in two cases:

- The converter wrote the function, so the operator is part of a model whose bytes we have promised.
- It lies between two of our operators, and its result is the same from any compiler: it moves elements, or computes
  with integers. Left to TVM, it would cut a region in two.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from relay_qext.errors import Error
from relay_qext.graph import (
    DTYPES,
    Broadcast,
    Concatenate,
    Graph,
    Node,
    Pad,
    Reshape,
    Slice,
    Take,
    Tensor,
    TensorType,
    Transpose,
    is_constant,
)
from relay_qext.graph.registered import REGISTERED
from relay_qext.host import forms
from relay_qext.host.dialect import expressions, regions
from relay_qext.host.foreign import Foreign
from relay_qext.host.reader import Value, flattened, read_definitions
from relay_qext.host.walk import parts_of
from relay_qext.host.writer import CONTROL_ATTRIBUTE
from relay_qext.transform.interface import is_converted
from relay_qext.transform.kernel_call import KernelCall
from relay_qext.transform.partition.composites import holds_our_operators, is_open
from relay_qext.transform.passes import Module

_MOVEMENTS = Broadcast | Concatenate | Pad | Reshape | Slice | Take | Transpose


class _Kind(Enum):
    OURS = auto()
    EXACT = auto()  # a stock operator whose result no compiler can change
    INEXACT = auto()  # stock float arithmetic
    FIELD = auto()  # a field of a tuple, which goes wherever the tuple is computed
    OTHER = auto()  # what only TVM can build, and constants


def is_worth_reading(function: Any) -> bool:
    """Whether a function may hold a region. One that another code generator has claimed does not."""
    return is_open(function) and (is_converted(function) or holds_our_operators(function))


class Dataflow:
    """A function's definitions, what each reads, and which of them are `claimed`. Keys are hashes of expressions."""

    def __init__(self, module: Module, name: str) -> None:
        self.module, self.function = module, module[name]
        self._functions = {variable.name_hint: function for variable, function in module.functions.items()}
        self.definitions = regions.definitions(self.function)
        self.operands = {hash(entry.name): list(_operands(entry)) for entry in self.definitions}
        self.constants: dict[int, Value] = {}  # the definitions that depend on constants alone
        self.claimed = self._claim({hash(entry.name): self._kind_of(entry) for entry in self.definitions})

    def read(self, members: list[forms.Definition]) -> tuple[list[Any], list[Tensor], list[Value]]:
        """The tensors that the members take from outside, as expressions and as graph inputs, and their values."""
        inside = {hash(member.name) for member in members}
        known: dict[int, Value] = {}
        arguments, inputs = [], []
        for operand in (operand for member in members for operand in self.operands[hash(member.name)]):
            if (key := hash(operand)) in inside or key in known:
                continue
            operand_type = expressions.type_of(operand)
            if key in self.constants:
                known[key] = self.constants[key]
            elif isinstance(operand_type, TensorType):
                known[key] = Tensor(operand_type)
                arguments.append(operand)
                inputs.append(known[key])
            elif operand_type is not None:
                known[key] = tuple(map(Tensor, operand_type))
                arguments += [expressions.item(operand, index) for index in range(len(operand_type))]
                inputs += known[key]
        return arguments, inputs, read_definitions(self.module, self._functions, members, known)

    def _kind_of(self, definition: forms.Definition) -> _Kind:
        """Reads the definition alone. If that gives a constant, it is noted."""
        form = expressions.dissect(definition.value)
        is_static = expressions.type_of(definition.name) is not None
        if not is_static or definition.is_fixed or not self._may_be_read(form):
            return _Kind.OTHER
        try:
            _, inputs, (value,) = self.read([definition])
        except Error:  # TVM's own build may manage it, and will otherwise say why not
            return _Kind.OTHER
        results = tuple(flattened([value]))
        nodes = Graph(tuple(inputs), results).nodes()
        if not inputs and all(map(is_constant, results)):
            self.constants[hash(definition.name)] = value
            return _Kind.OTHER
        if any(map(_is_unreadable, nodes)) or any(tensor.type.dtype not in DTYPES for tensor in inputs):
            return _Kind.OTHER
        if isinstance(form, forms.Item):
            return _Kind.FIELD
        if isinstance(form, forms.FunctionCall) or getattr(form, "name", None) in REGISTERED:
            return _Kind.OURS
        if not isinstance(form, forms.OperatorCall):
            return _Kind.OTHER
        return _Kind.EXACT if all(map(_is_exact, nodes)) else _Kind.INEXACT

    def _may_be_read(self, form: forms.Form) -> bool:
        if isinstance(form, forms.FunctionCall) and isinstance(
            callee := expressions.dissect(form.function), forms.Global
        ):
            return CONTROL_ATTRIBUTE in (self._functions[callee.name].attrs or {})
        return isinstance(form, forms.OperatorCall | forms.Item | forms.Constant | forms.Variable | forms.Tuple)

    def _claim(self, kinds: dict[int, _Kind]) -> set[int]:
        operands = {key: [hash(operand) for operand in self.operands[key]] for key in kinds}
        if is_converted(self.function):
            claimed = {key for key, kind in kinds.items() if kind in (_Kind.OURS, _Kind.EXACT, _Kind.INEXACT)}
        else:
            bridges = [key for key, kind in kinds.items() if kind in (_Kind.EXACT, _Kind.FIELD)]
            after_ours = {key for key, kind in kinds.items() if kind is _Kind.OURS}
            before_ours = {operand for key in after_ours for operand in operands[key]}
            claimed = set(after_ours)
            for key in bridges:
                if not after_ours.isdisjoint(operands[key]):
                    after_ours.add(key)
            for key in reversed(bridges):
                if key in before_ours:
                    before_ours.update(operands[key])
            claimed |= after_ours & before_ours
        return claimed | {key for key in kinds if kinds[key] is _Kind.FIELD and not claimed.isdisjoint(operands[key])}


def _operands(definition: forms.Definition) -> Iterator[Any]:
    """What a definition reads, other than constants. It looks through tuples that are written out in place."""
    form = expressions.dissect(definition.value)
    pending = [definition.value] if isinstance(form, forms.Variable) else list(reversed(parts_of(form)))
    while pending:
        part = pending.pop()
        form = expressions.dissect(part)
        if isinstance(form, forms.Tuple):
            pending += reversed(form.fields)
        elif not isinstance(form, forms.Constant | forms.Global):
            yield part


def _is_unreadable(node: Node) -> bool:
    bodies = getattr(node.operation, "graphs", ())
    is_inside = any(_is_unreadable(inner) for body in bodies for inner in body.nodes())
    return is_inside or isinstance(node.operation, Foreign | KernelCall)


def _is_exact(node: Node) -> bool:
    tensors = (*node.operands, *node.results)
    return isinstance(node.operation, _MOVEMENTS) or all(tensor.dtype.kind != "f" for tensor in tensors)
