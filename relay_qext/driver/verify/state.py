"""Which of the interpreter's tensors shows each state after a run."""

from collections import Counter
from typing import TypeAlias

from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.validation import called_subgraphs

__all__ = ["find_state_tensors"]

_Resource: TypeAlias = tuple[str, str]  # container and name


def find_state_tensors(file: ModelFile, subgraph: SubgraphRecord) -> dict[str, TensorRecord]:
    """By the state's name. A variable tensor shows itself.

    The interpreter hides a resource variable, but it equals the tensor that was last assigned to it. One that a loop or
    branch may write last has no such tensor, and is seen only where the next run reads it.
    """
    resources: dict[TensorRecord | None, _Resource] = {}
    assigned: dict[_Resource, TensorRecord] = {}
    for operator in subgraph.operators:
        match operator.name, operator.inputs:
            case "VAR_HANDLE", _:
                resources[operator.outputs[0]] = operator.options["container"], operator.options["shared_name"]
            case "ASSIGN_VARIABLE", (handle, TensorRecord() as value, *_) if handle in resources:
                assigned[resources[handle]] = value
            case name, _ if name != "CALL_ONCE" and _may_assign(file, operator):
                assigned.clear()
    variables = {tensor.name: tensor for tensor in subgraph.tensors if tensor.is_variable}
    # States of one name are renamed when they are compiled, and then cannot be told apart here.
    handles = (operator for graph in file.subgraphs for operator in graph.operators if operator.name == "VAR_HANDLE")
    every_resource = {(operator.options["container"], operator.options["shared_name"]) for operator in handles}
    uses = Counter([*variables, *(name for _, name in every_resource)])
    shown = variables | {name: value for (_, name), value in assigned.items()}
    return {name: tensor for name, tensor in shown.items() if uses[name] == 1}


def _may_assign(file: ModelFile, operator: OperatorRecord) -> bool:
    pending, seen = [operator], set[int]()
    for current in pending:
        for index in set(called_subgraphs(current)) - seen:
            seen.add(index)
            pending += file.subgraphs[index].operators
    return any(current.name == "ASSIGN_VARIABLE" for current in pending)
