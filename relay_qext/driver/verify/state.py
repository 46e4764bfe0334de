"""Which of the interpreter's tensors shows each state after a run."""

from collections import Counter
from typing import TypeAlias

from relay_qext.frontend.reader.records import ModelFile, OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.validation import called_subgraphs

__all__ = ["find_state_tensors"]

_Resource: TypeAlias = tuple[str, str]  # container and name


def find_state_tensors(file: ModelFile, subgraph: SubgraphRecord) -> dict[str, TensorRecord]:
    """For each state, by name, the interpreter's tensor that holds its value after a run.

    For a variable tensor, that is the tensor itself. The interpreter hides a resource variable, but its value is that
    of the tensor last assigned to it. If a loop or a branch may be the last to assign it, there is no such tensor, and
    the state is checked only when the next run reads it.
    """
    resources: dict[TensorRecord | None, _Resource] = {}
    assigned: dict[_Resource, TensorRecord] = {}
    for operator in subgraph.operators:
        match operator.builtin, operator.inputs:
            case "VAR_HANDLE", _:
                resources[operator.outputs[0]] = operator.options["container"], operator.options["shared_name"]
            case "ASSIGN_VARIABLE", (handle, TensorRecord() as value, *_) if handle in resources:
                assigned[resources[handle]] = value
            case name, _ if name != "CALL_ONCE" and _may_assign(file, operator):
                assigned.clear()
    variables = {tensor.name: tensor for tensor in subgraph.tensors if tensor.is_variable}
    # States that share a name are renamed by the compiler. They cannot be matched here, and are left out.
    handles = (operator for graph in file.subgraphs for operator in graph.operators if operator.builtin == "VAR_HANDLE")
    every_resource = {(operator.options["container"], operator.options["shared_name"]) for operator in handles}
    uses = Counter([*variables, *(name for _, name in every_resource)])
    shown = variables | {name: value for (_, name), value in assigned.items()}
    return {name: tensor for name, tensor in shown.items() if uses[name] == 1}


def _may_assign(file: ModelFile, operator: OperatorRecord) -> bool:
    """Whether the operator, or any in the subgraphs that it reaches, assigns to a resource variable."""
    reached = [operator]
    seen: set[int] = set()
    for current in reached:  # the list grows as it is walked
        for index in set(called_subgraphs(current)) - seen:
            seen.add(index)
            reached += file.subgraphs[index].operators
    return any(current.builtin == "ASSIGN_VARIABLE" for current in reached)
