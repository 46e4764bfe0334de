"""Copies of a TFLite file that make a runtime show what it would hide.

A flatbuffer's references are 32-bit distances forwards, so a copy only appends to the file and redirects a few. All
else, such as the weights and their alignment, stays as it is.
"""

import struct
from collections.abc import Iterable, Sequence

import tflite

from relay_qext.frontend.reader.records import SubgraphRecord, TensorRecord

__all__ = ["with_outputs", "with_subgraph_at"]

# Places in the vtables of Model and SubGraph.
_SUBGRAPHS = 8
_OUTPUTS = 8


def with_outputs(content: bytes, subgraph: SubgraphRecord, added: Sequence[TensorRecord]) -> bytes:
    """The subgraph has these outputs after its own."""
    table = tflite.Model.GetRootAs(content).Subgraphs(subgraph.index)._tab
    if not added or not table.Offset(_OUTPUTS):
        return content
    indices = [tensor.index for tensor in (*subgraph.outputs, *added)]
    copy = bytearray(content + bytes(-len(content) % 4))
    _redirect(copy, table.Pos + table.Offset(_OUTPUTS), len(copy))
    return bytes(copy) + struct.pack(f"<I{len(indices)}i", len(indices), *indices)


def with_subgraph_at(content: bytes, subgraph: SubgraphRecord, indices: Iterable[int]) -> bytes:
    """The subgraph also takes the place of those with these indices."""
    model, copy = tflite.Model.GetRootAs(content), bytearray(content)
    references = model._tab.Vector(model._tab.Offset(_SUBGRAPHS))
    for index in indices:
        _redirect(copy, references + 4 * index, model.Subgraphs(subgraph.index)._tab.Pos)
    return bytes(copy)


def _redirect(content: bytearray, reference: int, destination: int) -> None:
    struct.pack_into("<I", content, reference, destination - reference)
