"""Finds the layers that can share one function, and moves the numbers in which they differ into an operand."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relay_qext.codegen import Builder, Kernel, Pointer, Setting
from relay_qext.codegen.key import code_key
from relay_qext.graph import Array, Node, ResultType, TensorType


class SharedCode(NamedTuple):
    """A kernel's node as it is to be emitted. Those with equal numbers have the same function."""

    number: int
    kernel: Kernel
    added_operands: tuple[Array, ...] = ()  # they come before the node's own


def share_code(
    nodes: Sequence[Node], loads_settings: bool, placement: Callable[[Node], Hashable] = lambda node: None
) -> dict[Node, SharedCode]:
    """For each node that is a kernel. Without `loads_settings`, layers share only if their settings are equal too.

    A setting stays an immediate wherever all the layers of a function agree on it. Their `placement` must be equal.
    """
    groups: dict[Any, list[tuple[Node, Kernel, tuple[Setting, ...]]]] = defaultdict(list)
    for node in nodes:
        if isinstance(node.operation, Kernel):
            form, settings = code_key(node)
            immediates = b"" if loads_settings else _words(settings).tobytes()
            groups[form, placement(node), immediates].append((node, node.operation, settings))
    shared = {}
    for number, members in enumerate(groups.values()):
        table = np.stack([_words(settings) for _, _, settings in members])
        differing = np.flatnonzero((table != table[0]).any(0))
        for (node, kernel, settings), words in zip(members, table[:, differing], strict=True):
            loaded = [settings[index] for index in differing]
            shared[node] = (
                SharedCode(number, _WithSettings(kernel, loaded), (words,)) if loaded else SharedCode(number, kernel)
            )
    return shared


def _words(settings: Sequence[Setting]) -> NDArray[np.int32]:
    return np.array([np.array(setting.number, setting.dtype).view(np.int32) for setting in settings], np.int32)


class _WithSettings(Kernel):
    """A kernel that loads some of its settings from one more operand, the first, which holds a word for each."""

    def __init__(self, kernel: Kernel, settings: Sequence[Setting]) -> None:
        self.kernel, self.settings = kernel, settings
        self.name, self.tuned, self.multiply_adds = kernel.name, kernel.tuned, kernel.multiply_adds
        self.overwrites_last_operand = kernel.overwrites_last_operand

    @property
    def leads(self) -> Mapping[int, int]:
        return {index + 1: lead for index, lead in self.kernel.leads.items()}

    def infer(self, words: TensorType, *operands: TensorType) -> ResultType:
        return self.kernel.infer(*operands)

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        for position, setting in enumerate(self.settings):
            builder.settings[setting] = (operands[0] + position).view(setting.dtype)
        builder.run(self.kernel, operands[1:], results)
