"""A summary as text for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from relay_qext.driver.inspection.entries import LayerEntry, Obstacle, SubgraphEntry, TensorEntry
from relay_qext.driver.names import shortened
from relay_qext.graph.names import printable
from relay_qext.runtime.manifest import DEFAULT_ARITHMETIC


def write(
    subgraphs: Sequence[SubgraphEntry],
    signatures: Mapping[str, int],
    obstacles: Sequence[Obstacle],
    target: str | None,
    arithmetic: str,
) -> str:
    lines = [] if arithmetic == DEFAULT_ARITHMETIC else [f"arithmetic {arithmetic!r}"]
    lines += [f"signature {key!r}: subgraph {index}" for key, index in signatures.items()]
    for subgraph in subgraphs:
        title = f"subgraph {subgraph.index}" + (f" {subgraph.name!r}" if subgraph.name else "")
        if target is not None:
            title = f"{title} of the " * (len(subgraphs) > 1) + f"archive for {target!r}"
        lines += ["", title, *_subgraph_lines(subgraph)]
    if target is None:
        lines += ["", "unsupported:" if obstacles else "unsupported: nothing"]
        lines += [f"  {_obstacle_line(obstacle, len(subgraphs) > 1)}" for obstacle in obstacles]
    return "\n".join(map(printable, lines)).lstrip("\n")


def type_of(tensor: TensorEntry) -> str:
    return f"{tensor.dtype}[{','.join(map(str, tensor.shape))}]"


def quantization_of(tensor: TensorEntry) -> str:
    """A scale is printed with the fewest digits that identify its float32. Per-channel values become a range."""
    if tensor.scale is None:
        return ""
    text = f"scale {_range(np.array(tensor.scale, np.float32))}, zero point {_range(np.array(tensor.zero_point))}"
    return text if tensor.axis is None else f"{text}, along axis {tensor.axis}"


def arithmetic_remarks(layer: LayerEntry) -> Iterator[str]:
    if layer.rounding:
        yield f"rounding: {layer.rounding}"
    if not layer.in_runtime:
        yield "reference arithmetic: the runtime has no kernel for it"
    if layer.runtime_fault:
        yield f"computed as declared: {layer.runtime_fault}"


def _range(values: Any) -> str:
    return str(values.min()) if values.min() == values.max() else f"{values.min()!s} to {values.max()!s}"


def _subgraph_lines(subgraph: SubgraphEntry) -> Iterator[str]:
    groups = {"input": subgraph.inputs, "output": subgraph.outputs, "state": subgraph.states}
    rows = [_row(role, tensor, tensor.name) for role, tensors in groups.items() for tensor in tensors]
    yield from _aligned(rows, "  ")
    for layer in subgraph.layers:
        yield from _layer_lines(layer)


def _layer_lines(layer: LayerEntry) -> Iterator[str]:
    head = f"{layer.index:>5} {layer.operator}"
    if layer.kernels:
        yield f"{head}  {shortened(layer.name)}  by {', '.join(layer.kernels)}"
        return
    # Most options are zero or NONE, which is also what an absent one means.
    options = [f"{key}={value}" for key, value in layer.options.items() if value not in (0, "", "NONE", "DEFAULT", [])]
    yield f"{head}  {' '.join(options)}".rstrip()
    operands = [(_role(tensor), tensor) for tensor in layer.inputs if tensor]
    operands += [("out", tensor) for tensor in layer.outputs]
    yield from _aligned([_row(role, tensor, shortened(tensor.name)) for role, tensor in operands], " " * 8)
    yield from (f"        {remark}" for remark in arithmetic_remarks(layer))
    if layer.unsupported is not None:
        yield f"        unsupported: {layer.unsupported}"


def _role(tensor: TensorEntry) -> str:
    if tensor.constant:
        return "const"
    return "state" if tensor.variable else "in"


def _row(role: str, tensor: TensorEntry, name: str) -> list[str]:
    return [role, "" if tensor.index is None else f"%{tensor.index}", type_of(tensor), quantization_of(tensor), name]


def _aligned(rows: list[list[str]], indent: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, name in rows:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=False) if width]
        yield indent + "  ".join([*padded, name])


def _obstacle_line(obstacle: Obstacle, name_subgraph: bool) -> str:
    place = f"from subgraph {obstacle.subgraph}: " if name_subgraph else ""
    if obstacle.operator is None:
        return f"{place}{obstacle.reason}"
    first = shortened(obstacle.first_layer or "")
    return f"{place}{obstacle.operator} x{obstacle.count}, first at {first!r}: {obstacle.reason}"
