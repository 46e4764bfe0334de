"""What `compare` found."""

from collections.abc import Iterator
from dataclasses import dataclass

from relay_qext.driver.names import counted, shortened

__all__ = ["Comparison", "Divergence", "Gap", "TopClass"]


@dataclass(frozen=True)
class Gap:
    """How one tensor differs, over all runs together."""

    name: str
    count: int  # of the values that differ
    size: int
    largest: float  # the largest absolute difference, in the tensor's own units

    def __str__(self) -> str:
        if not self.count:
            return f"all {self.size} values are equal"
        return f"{self.count} of {self.size} values differ, by at most {self.largest:g}"


@dataclass(frozen=True)
class Divergence:
    """The first layer that gives different results for the same inputs."""

    operator: str
    operator_index: int
    roundings: tuple[str | None, str | None]  # None is the reference's
    gap: Gap


@dataclass(frozen=True)
class TopClass:
    """The greatest value's position along an output's last axis, in every row of every run."""

    changed: int
    rows: int
    first_change: tuple[int, int, int] | None  # the run, and the class in each arithmetic

    def __str__(self) -> str:
        if self.first_change is None:
            return f"the top class is the same in {counted(self.rows, 'row')}"
        run, before, after = self.first_change
        return f"the top class changes in {self.changed} of {self.rows} rows, first in run {run}: {before} to {after}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Prints as a report. `same` means that no tensor differed in any run."""

    arithmetics: tuple[str, str]
    runs: int
    tensors: int  # that layers compute
    differing_tensors: int
    first: Divergence | None
    outputs: tuple[Gap, ...]
    top_classes: tuple[TopClass | None, ...]  # for each output; None if its last axis offers no choice
    notes: tuple[str, ...] = ()

    @property
    def same(self) -> bool:
        return self.first is None

    @property
    def top_class_changes(self) -> bool:
        return any(top.changed for top in self.top_classes if top)

    def __repr__(self) -> str:
        return "\n".join([*self._lines(), *(f"note: {note}" for note in self.notes)])

    def _lines(self) -> Iterator[str]:
        both, runs = " and ".join(self.arithmetics), counted(self.runs, "run")
        if self.first is None:
            yield f"{both} agree in {counted(self.tensors, 'tensor')}, byte for byte, over {runs}"
            return
        first = self.first
        yield f"{both} differ in {self.differing_tensors} of {self.tensors} tensors, over {runs}"
        yield f"first in layer {shortened(first.gap.name)!r} ({first.operator}, operator {first.operator_index}):"
        yield f"  {first.gap}"
        if any(first.roundings):
            pairs = zip(self.arithmetics, first.roundings, strict=True)
            yield "  rounding: " + ", ".join(f"{rounding or 'as the reference'} in {name}" for name, rounding in pairs)
        for gap, top in zip(self.outputs, self.top_classes, strict=True):
            yield f"output {gap.name!r}:"
            yield from (f"  {part}" for part in (gap, top) if part)
