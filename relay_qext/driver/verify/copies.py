"""Copies of a TFLite file that make a runtime show what it would hide.

A flatbuffer's references are 32-bit distances forwards, so a copy only appends to the file and redirects a few. All
else, such as the weights and their alignment, stays as it is.
"""

import struct
from collections.abc import Iterable, Sequence

import tflite

from relay_qext.frontend.reader.records import SubgraphRecord, TensorRecord

__all__ = ["with_inputs", "with_outputs", "with_subgraph_at", "without_memory_plan"]

# Places in the vtables of Model, SubGraph and Metadata.
_SUBGRAPHS = 8
_INPUTS = 6
_OUTPUTS = 8
_NAME = 4


def with_inputs(content: bytes, subgraph: SubgraphRecord, added: Sequence[TensorRecord]) -> bytes:
    """The subgraph has these inputs after its own."""
    return _with_list(content, subgraph, _INPUTS, [*subgraph.inputs, *added]) if added else content


def with_outputs(content: bytes, subgraph: SubgraphRecord, added: Sequence[TensorRecord]) -> bytes:
    """The subgraph has these outputs after its own."""
    return _with_list(content, subgraph, _OUTPUTS, [*subgraph.outputs, *added]) if added else content


def _with_list(content: bytes, subgraph: SubgraphRecord, field: int, tensors: Sequence[TensorRecord]) -> bytes:
    table = tflite.Model.GetRootAs(content).Subgraphs(subgraph.index)._tab
    if not table.Offset(field):
        return content
    indices = [tensor.index for tensor in tensors]
    copy = bytearray(content + bytes(-len(content) % 4))
    _redirect(copy, table.Pos + table.Offset(field), len(copy))
    return bytes(copy) + struct.pack(f"<I{len(indices)}i", len(indices), *indices)


def with_subgraph_at(content: bytes, subgraph: SubgraphRecord, indices: Iterable[int]) -> bytes:
    """The subgraph also takes the place of those with these indices."""
    model, copy = tflite.Model.GetRootAs(content), bytearray(content)
    references = model._tab.Vector(model._tab.Offset(_SUBGRAPHS))
    for index in indices:
        _redirect(copy, references + 4 * index, model.Subgraphs(subgraph.index)._tab.Pos)
    return bytes(copy)


def without_memory_plan(content: bytes) -> bytes:
    """TFLite Micro finds no plan made ahead of time, in which later tensors would overwrite earlier ones."""
    model, copy = tflite.Model.GetRootAs(content), bytearray(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == b"OfflineMemoryAllocation":
            text = entry._tab.Indirect(entry._tab.Pos + entry._tab.Offset(_NAME)) + 4  # past its length
            copy[text] = ord("_")
    return bytes(copy)


def _redirect(content: bytearray, reference: int, destination: int) -> None:
    struct.pack_into("<I", content, reference, destination - reference)
