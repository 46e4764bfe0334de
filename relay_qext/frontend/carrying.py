"""Turns pairs of an input and an output into state, so that a decoder's cache stays in the arena between runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from relay_qext.errors import InputError
from relay_qext.frontend.reader.records import ModelFile, SignatureNames
from relay_qext.frontend.reader.validation import quoted
from relay_qext.graph import Graph, TensorType
from relay_qext.op.update import updates_behind
from relay_qext.transform.interface import Interface

# True for every input that an output updates, or by the name of an input the output that gives its next value.
Carry: TypeAlias = bool | Mapping[str, str]


@dataclass(frozen=True)
class _Ports:
    """A signature's graph. Each input and output has its name in the signature, and then its tensor's name."""

    graph: Graph
    inputs: list[tuple[str, str]]
    outputs: list[tuple[str, str]]

    @classmethod
    def of(cls, model: ModelFile, key: str | None, graph: Graph) -> "_Ports":
        if key is None:
            key = next((key for key, index in model.signatures.items() if index == 0), None)
        subgraph = model.subgraphs[0 if key is None else model.signatures[key]]
        names = SignatureNames({}, {}) if key is None else model.signature_names[key]
        return cls(
            graph,
            [(names.inputs.get(tensor.index) or tensor.name, tensor.name) for tensor in subgraph.inputs],
            [(names.outputs.get(tensor.index) or tensor.name, tensor.name) for tensor in subgraph.outputs],
        )

    def updated_pairs(self) -> dict[int, int]:
        """By the position of an input, that of the first output which is this input with parts replaced."""
        positions = {id(tensor): position for position, tensor in enumerate(self.graph.inputs[: len(self.inputs)])}
        pairs: dict[int, int] = {}
        for position, output in enumerate(self.graph.outputs[: len(self.outputs)]):
            source, updates = updates_behind(output)
            if updates and id(source) in positions and source.shape == output.shape:
                pairs.setdefault(positions[id(source)], position)
        return pairs

    def named_pairs(self, names: Mapping[str, str]) -> dict[int, int]:
        pairs = ((_position(self.inputs, old), _position(self.outputs, new)) for old, new in names.items())
        return {old: new for old, new in pairs if old is not None and new is not None}


def with_carried_state(model: ModelFile, graphs: Mapping[str | None, Graph], carry: Carry) -> list[Graph]:
    """A state takes its input's name in the signature. A signature that has only the input reads that state too."""
    if carry is False:
        return list(graphs.values())
    signatures = [_Ports.of(model, key, graph) for key, graph in graphs.items()]
    if carry is True:
        pairs = [ports.updated_pairs() for ports in signatures]
        if not any(pairs):
            raise InputError("no output is an update of an input, so there is nothing to carry; name the pairs")
    else:
        _check_names(signatures, carry)
        pairs = [ports.named_pairs(carry) for ports in signatures]
    states = {ports.inputs[position][0] for ports, found in zip(signatures, pairs, strict=True) for position in found}
    return [_carrying(ports, found, states) for ports, found in zip(signatures, pairs, strict=True)]


def _carrying(ports: _Ports, pairs: Mapping[int, int], states: set[str]) -> Graph:
    graph, interface = ports.graph, Interface.of(ports.graph)
    carried = [position for position, (name, _) in enumerate(ports.inputs) if name in states]
    infos = [replace(interface.inputs[position], name=ports.inputs[position][0]) for position in carried]
    for old, new in pairs.items():
        source, result = interface.inputs[old], interface.outputs[new]
        if replace(source, name=result.name) != result:
            raise InputError(
                f"cannot carry the output {quoted(result.name)} into the input {quoted(source.name)}: they are "
                f"{TensorType.of(graph.outputs[new])} and {graph.inputs[old].type}, and need one type and quantization"
            )
    names = [info.name for info in (*interface.states, *infos)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"cannot carry the input {quoted(repeated[0])}: another state has its name")
    zeros = (np.array(info.zero_point if isinstance(info.zero_point, int) else 0).astype(info.dtype) for info in infos)
    old_states = [graph.inputs[position] for position in carried]
    new_states = [graph.outputs[pairs[old]] if old in pairs else graph.inputs[old] for old in carried]
    interface = replace(
        interface,
        inputs=tuple(info for position, info in enumerate(interface.inputs) if position not in carried),
        outputs=tuple(info for position, info in enumerate(interface.outputs) if position not in pairs.values()),
        states=(*interface.states, *infos),
        initial_values=(*interface.initial_values, *map(np.broadcast_to, zeros, (info.shape for info in infos))),
    )
    return Graph(
        (*(tensor for position, tensor in enumerate(graph.inputs) if position not in carried), *old_states),
        (*(value for position, value in enumerate(graph.outputs) if position not in pairs.values()), *new_states),
        graph.attributes | interface.as_attributes(),
    )


def _check_names(signatures: Sequence[_Ports], names: object) -> None:
    if not isinstance(names, Mapping) or not all(isinstance(name, str) for pair in names.items() for name in pair):
        raise InputError(f"carry must be True, False or a dict from inputs' names to outputs' names, got {names!r}")
    for old, new in names.items():
        if not any(ports.named_pairs({old: new}) for ports in signatures):
            inputs = ", ".join(dict.fromkeys(quoted(name) for ports in signatures for name, _ in ports.inputs))
            outputs = ", ".join(dict.fromkeys(quoted(name) for ports in signatures for name, _ in ports.outputs))
            raise InputError(
                f"no signature has both the input {quoted(old)} and the output {quoted(new)}; "
                f"the inputs are {inputs}, and the outputs {outputs}"
            )


def _position(ports: Sequence[tuple[str, str]], name: str) -> int | None:
    """A name in the signature counts before a tensor's name."""
    return next((position for kind in (0, 1) for position, names in enumerate(ports) if names[kind] == name), None)
