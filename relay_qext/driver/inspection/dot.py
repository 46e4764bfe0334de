"""A summary in Graphviz's language. Nodes are identified by numbers, so names appear only inside quoted labels."""

from collections.abc import Iterator, Mapping, Sequence

from relay_qext.driver.inspection.entries import SubgraphEntry, TensorEntry
from relay_qext.driver.inspection.listing import arithmetic_remarks, quantization_of, type_of
from relay_qext.driver.names import shortened
from relay_qext.graph.names import printable

# Inside a label, a backslash starts an escape such as \N, and an ampersand an entity.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def draw_layers(subgraphs: Sequence[SubgraphEntry]) -> str:
    """A cluster for each subgraph. Constants are left out, and unsupported layers are red."""
    lines = ["digraph model {", "  node [shape=box];"]
    for subgraph in subgraphs:
        lines += [f"  subgraph cluster_{subgraph.index} {{", *(f"    {line};" for line in _cluster(subgraph)), "  }"]
    return "\n".join([*lines, "}"])


def draw_calls(subgraphs: Sequence[SubgraphEntry], signatures: Mapping[str, int]) -> str:
    lines = []
    for subgraph in subgraphs:
        keys = [f"signature {key}" for key, index in signatures.items() if index == subgraph.index]
        lines.append(f"g{subgraph.index} [{_label(_title(subgraph), *keys)}]")
        calls = dict.fromkeys((callee, layer.operator) for layer in subgraph.layers for callee in layer.calls)
        lines += [f"g{subgraph.index} -> g{callee} [{_label(operator)}]" for callee, operator in calls]
    return "\n".join(["digraph calls {", *(f"  {line};" for line in lines), "}"])


def _cluster(subgraph: SubgraphEntry) -> Iterator[str]:
    prefix = f"g{subgraph.index}"
    sources: dict[int | None, str] = {}  # by a tensor's index, the node that produces it

    def tensor_node(node: str, tensor: TensorEntry, shape: str) -> str:
        return f"{node} [{_label(tensor.name, type_of(tensor), quantization_of(tensor))}, shape={shape}]"

    def edge(tensor: TensorEntry | None, node: str) -> Iterator[str]:
        if tensor and tensor.variable and tensor.index not in sources:
            sources[tensor.index] = f"{prefix}_state{tensor.index}"
            yield tensor_node(sources[tensor.index], tensor, "cylinder")
        if tensor and tensor.index in sources:
            yield f"{sources[tensor.index]} -> {node} [{_label(type_of(tensor))}]"

    yield _label(_title(subgraph))
    for position, tensor in enumerate(subgraph.inputs):
        sources[tensor.index] = f"{prefix}_input{position}"
        yield tensor_node(sources[tensor.index], tensor, "ellipse")
    for layer in subgraph.layers:
        node = f"{prefix}_layer{layer.index}"
        calls = [f"calls subgraph {index}" for index in layer.calls]
        label = _label(
            f"{layer.index} {layer.operator}", layer.name, *calls, *arithmetic_remarks(layer), layer.unsupported or ""
        )
        yield f"{node} [{label}{'' if layer.unsupported is None else ', color=red'}]"
        for operand in layer.inputs:
            yield from edge(operand, node)
        sources.update((output.index, node) for output in layer.outputs)
    for position, tensor in enumerate(subgraph.outputs):
        yield tensor_node(f"{prefix}_output{position}", tensor, "ellipse")
        yield from edge(tensor, f"{prefix}_output{position}")


def _title(subgraph: SubgraphEntry) -> str:
    return f"subgraph {subgraph.index} {subgraph.name}".rstrip()


def _label(*lines: str) -> str:
    return 'label="' + "\\n".join(printable(shortened(line)).translate(_ESCAPES) for line in lines if line) + '"'
