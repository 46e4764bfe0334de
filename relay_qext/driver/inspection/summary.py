"""`inspect`: what a TFLite file or an archive holds."""

import itertools
import json
import os
from dataclasses import asdict, dataclass

from relay_qext.driver.inspection import dot, listing
from relay_qext.driver.inspection.entries import LayerEntry, Obstacle, SubgraphEntry, TensorEntry
from relay_qext.driver.inspection.survey import Survey
from relay_qext.errors import InputError
from relay_qext.frontend.arithmetic import arithmetic_for, arithmetic_named
from relay_qext.frontend.converter import Shapes
from relay_qext.frontend.reader import read_model
from relay_qext.frontend.reader.source import ModelSource
from relay_qext.runtime.archive import read_archive
from relay_qext.runtime.manifest import DEFAULT_ARITHMETIC, Manifest


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as a listing. `unsupported` is empty if everything listed can be converted."""

    signatures: dict[str, int]  # from a signature's key to the index of its subgraph
    subgraphs: tuple[SubgraphEntry, ...]
    unsupported: tuple[Obstacle, ...] = ()
    target: str | None = None  # of an archive
    arithmetic: str = DEFAULT_ARITHMETIC

    def __repr__(self) -> str:
        return listing.write(self.subgraphs, self.signatures, self.unsupported, self.target, self.arithmetic)

    def to_json(self) -> str:
        return json.dumps(asdict(self), allow_nan=False)

    def to_dot(self, *, call_graph: bool = False) -> str:
        """The layers, or the calls between subgraphs, in Graphviz's language."""
        if self.target is not None:
            raise InputError("an archive keeps no graph; draw the TFLite file")
        return dot.draw_calls(self.subgraphs, self.signatures) if call_graph else dot.draw_layers(self.subgraphs)


def inspect(
    source: ModelSource,
    *,
    shape_dict: Shapes | None = None,
    signature: str | None = None,
    arithmetic: str | None = None,
) -> Summary:
    """Describe a TFLite model, or the archive at a path, without compiling or running it.

    `signature` keeps only that subgraph and those that it calls. With `shape_dict`, shapes are inferred again.
    `arithmetic` shows where that one departs from the reference, by default as for `compile`. An archive has its own.
    """
    if isinstance(source, str | os.PathLike) and is_archive(source):
        if shape_dict:
            raise InputError("input shapes apply to a TFLite file, not to an archive")
        archive = read_archive(source)
        manifests = [manifest for manifest, _ in (archive if signature is None else archive.only(signature)).signatures]
        manifest = manifests[0]
        if arithmetic is not None and arithmetic_named(arithmetic).name != manifest.arithmetic:
            raise InputError(
                f"the archive was compiled with the arithmetic {manifest.arithmetic!r}, not {arithmetic!r}"
            )
        return _summarize_archive(manifests)
    file = read_model(source)
    chosen = arithmetic_for(file, arithmetic)
    survey = Survey(file, shape_dict, signature, chosen)
    return Summary(file.signatures, survey.subgraphs, tuple(survey.obstacles), arithmetic=chosen.name)


def is_archive(source: ModelSource) -> bool:
    """Whether it is a path to a tar file. What cannot be read is left for the model's reader to explain."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source) or not os.access(source, os.R_OK):
        return False
    with open(source, "rb") as file:
        head = file.read(262)
    # Each format has its magic bytes at a fixed offset.
    return head[4:8] != b"TFL3" and head[257:] == b"ustar"


def _summarize_archive(manifests: list[Manifest]) -> Summary:
    keys = {manifest.signature: index for index, manifest in enumerate(manifests) if manifest.signature is not None}
    subgraphs = tuple(itertools.starmap(_compiled_subgraph, enumerate(manifests)))
    return Summary(keys, subgraphs, target=manifests[0].target, arithmetic=manifests[0].arithmetic)


def _compiled_subgraph(number: int, manifest: Manifest) -> SubgraphEntry:
    layers = []
    for index, (label, steps) in enumerate(itertools.groupby(manifest.steps, lambda step: str(step.layer))):
        operator, _, name = label.partition(" ")
        kernels = dict.fromkeys(f"{step.kernel}{'' if step.tuned else ' (canonical)'}" for step in steps)
        layers.append(LayerEntry(index, operator, name, kernels=tuple(kernels)))
    inputs, outputs, states = (
        tuple(TensorEntry.of_info(slot.tensor) for slot in slots)
        for slots in (manifest.inputs, manifest.outputs, manifest.states)
    )
    return SubgraphEntry(number, "", inputs, outputs, states, tuple(layers))
