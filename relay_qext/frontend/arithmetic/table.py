"""An arithmetic says, for each TFLite operator, which rounding its runtime uses where that is not the reference's.

A converter passes that name on as its operator's `rounding`, so nothing below the converter knows the runtime.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from relay_qext.frontend.layer import Layer

# The name of a rounding, or a function that picks one from the layer's types and options. None is the reference's.
Rule: TypeAlias = "str | Callable[[Layer], str | None]"


@dataclass(frozen=True, eq=False)
class Arithmetic:
    name: str
    runtime: str  # as messages name it
    roundings: Mapping[str, Rule] = field(default_factory=dict)  # by the operator's name
    # Whether the runtime can run a layer at all. One that it cannot takes the reference arithmetic.
    has_kernel: "Callable[[Layer], bool]" = field(default=lambda layer: True)
    # What its kernel gets wrong in a layer, if the reference's does not. See `Layer.note_runtime_fault`.
    fault: "Callable[[Layer], str | None]" = field(default=lambda layer: None)

    def rounding(self, layer: "Layer") -> str | None:
        rule = self.roundings.get(layer.name)
        if rule is None or not self.has_kernel(layer):
            return None
        return rule if isinstance(rule, str) else rule(layer)


REFERENCE = Arithmetic("reference", "LiteRT's reference kernels")
