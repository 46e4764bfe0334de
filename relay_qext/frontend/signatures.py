"""Converts several signatures of one file, so that states of one name are one state."""

from collections.abc import Sequence
from dataclasses import replace

from relay_qext.errors import InputError
from relay_qext.frontend.arithmetic import Arithmetic
from relay_qext.frontend.carrying import Carry, with_carried_state
from relay_qext.frontend.converter import Shapes, assemble, declare_inputs, select_subgraph
from relay_qext.frontend.exposure import ExposingConversion
from relay_qext.frontend.reader.records import ModelFile
from relay_qext.frontend.reader.validation import located, quoted
from relay_qext.frontend.state import is_shared
from relay_qext.graph import Graph
from relay_qext.transform.interface import Interface
from relay_qext.transform.passes import within_memory


@within_memory()
def convert_signatures(
    model: ModelFile, keys: Sequence[str], shapes: Shapes, carry: Carry, arithmetic: Arithmetic
) -> list[Graph]:
    """A shape goes to each input of its name."""
    names = dict.fromkeys(tensor.name for key in keys for tensor in select_subgraph(model, key).inputs)
    if unknown := [name for name in shapes if name not in names]:
        raise InputError(f"the model has no input {quoted(unknown[0])}; its inputs are {', '.join(map(quoted, names))}")
    graphs: dict[str | None, Graph] = {}
    for key in keys:
        with located(f"signature {quoted(key)}"):
            graphs[key] = _convert(model, key, shapes, arithmetic)
    converted = with_carried_state(model, graphs, carry)
    states = [state for graph in converted for state in Interface.of(graph).states]
    by_name = {state.name: state for state in states}
    if misfits := [state.name for state in states if state != by_name[state.name]]:
        raise InputError(f"the state {quoted(misfits[0])} has another type or quantization in each of two signatures")
    return converted


def _convert(model: ModelFile, key: str, shapes: Shapes, arithmetic: Arithmetic) -> Graph:
    """A state that LiteRT keeps for each subgraph has the signature's key before its name."""
    subgraph = select_subgraph(model, key)
    names = {tensor.name for tensor in subgraph.inputs}
    inputs = declare_inputs(subgraph, {name: shape for name, shape in shapes.items() if name in names}, {})
    conversion = ExposingConversion(model, set(), subgraph, frozenset(), arithmetic)
    conversion.initialize_variables()
    values = conversion.convert(subgraph, inputs)
    conversion.raise_unsupported()
    outputs = [(tensor, values[tensor]) for tensor in subgraph.outputs]
    graph = assemble(conversion, list(zip(subgraph.inputs, inputs, strict=True)), outputs)
    interface = Interface.of(graph)
    states = tuple(
        state if is_shared(owner) else replace(state, name=f"{key}/{state.name}")
        for state, owner in zip(interface.states, conversion.state.declared, strict=True)
    )
    graph.attributes |= replace(interface, states=states).as_attributes()
    return graph
