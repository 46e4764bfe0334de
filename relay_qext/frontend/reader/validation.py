"""Checks on the structure of a model: indices, the flow of data, and calls between subgraphs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.reader.limits import MAX_SUBGRAPH_NESTING, check_limit
from relay_qext.frontend.reader.records import OperatorRecord, SubgraphRecord, TensorRecord

_MAX_QUOTED_LENGTH = 80
_OUTPUT_COUNT_FIELDS = ("num", "num_splits")
_OUTPUT_TYPE_FIELDS = ("out_type", "output_type")


def quoted(name: str) -> str:
    """A name from the file, made fit for a one-line message."""
    return repr(name if len(name) <= _MAX_QUOTED_LENGTH else name[:_MAX_QUOTED_LENGTH] + "...")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put the place in front of the message of any error about the model."""
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{place}: {error}") from None


def check_index(kind: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise ModelError(f"{kind} index {index} is out of range: there are {count}")


def check_data_flow(subgraph: SubgraphRecord) -> None:
    """Every tensor gets one value, before it is read. Operators run in the file's order, so this excludes cycles.

    What is unsupported is left out, since a conversion that reaches it has a better error to give.
    """
    defined = {tensor for tensor in subgraph.tensors if tensor.data is not None or tensor.is_variable}
    defined.update(subgraph.inputs)
    for operator in subgraph.operators:
        for tensor in operator.inputs:
            if tensor is not None and tensor not in defined and not (tensor.unsupported or operator.unsupported):
                reason = _why_undefined(tensor, subgraph)
                raise ModelError(f"{_describe_operator(operator)} reads {_describe_tensor(tensor)}, {reason}")
        for tensor in operator.outputs:
            if tensor in defined and not tensor.is_variable:
                writer = _describe_operator(operator)
                raise ModelError(f"{writer} writes {_describe_tensor(tensor)}, which already has a value")
            defined.add(tensor)
    for tensor in subgraph.outputs:
        if tensor not in defined and not tensor.unsupported:
            raise ModelError(f"an output is {_describe_tensor(tensor)}, {_why_undefined(tensor, subgraph)}")


def check_repeated_options(operator: OperatorRecord) -> None:
    """Some options repeat what the outputs say. Converters go by the outputs, so the two must agree."""
    options, outputs = operator.options, operator.outputs
    for field in _OUTPUT_COUNT_FIELDS:
        if options.get(field) and options[field] != len(outputs):
            raise ModelError(f"its option {field} is {options[field]}, but it has {len(outputs)} outputs")
    for field in _OUTPUT_TYPE_FIELDS:
        if outputs and options.get(field, "float32") not in ("float32", outputs[0].dtype):  # float32 means unset
            raise ModelError(f"its option {field} is {options[field]}, but its output is {outputs[0].dtype}")


def called_subgraphs(operator: OperatorRecord) -> list[int]:
    """The indices of the subgraphs that an operator runs."""
    if operator.is_custom:
        return []
    single = [index for field, index in operator.options.items() if field.endswith(("subgraph", "subgraph_index"))]
    return [*single, *operator.options.get("branch_subgraph_indices", ())]


def check_calls(subgraphs: Sequence[SubgraphRecord]) -> None:
    """Subgraphs call only subgraphs that exist, without recursion and to a bounded depth."""
    callees: dict[int, set[int]] = {subgraph.index: set() for subgraph in subgraphs}
    for subgraph in subgraphs:
        for operator in subgraph.operators:
            for index in called_subgraphs(operator):
                with located(_describe_operator(operator)):
                    check_index("subgraph", index, len(subgraphs))
                callees[subgraph.index].add(index)
    try:
        callees_first = list(TopologicalSorter(callees).static_order())
    except CycleError as error:
        raise ModelError(f"subgraph {error.args[1][0]} calls itself: the subgraphs form a cycle") from None
    nesting: dict[int, int] = {}
    for index in callees_first:
        nesting[index] = max((nesting[callee] + 1 for callee in callees[index]), default=0)
    check_limit("the model", max(nesting.values()), "levels of subgraph nesting", MAX_SUBGRAPH_NESTING)


def _why_undefined(tensor: TensorRecord, subgraph: SubgraphRecord) -> str:
    for operator in subgraph.operators:
        if tensor in operator.outputs:
            return f"before operator {operator.index} writes it: the operators form a cycle or are out of order"
    return "which has no data and which nothing writes"


def _describe_operator(operator: OperatorRecord) -> str:
    return f"operator {operator.index} ({quoted(operator.name)})"


def _describe_tensor(tensor: TensorRecord) -> str:
    return f"tensor {tensor.index} ({quoted(tensor.name)})"
