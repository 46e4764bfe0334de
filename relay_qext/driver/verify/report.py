"""What `verify` found."""

from dataclasses import dataclass

__all__ = ["Difference", "Report"]


@dataclass(frozen=True)
class Difference:
    """A tensor that differs from the interpreter's. Runs and operators count from 0."""

    layer: str  # the tensor's name
    operator: str | None  # what computes it; None for an input or constant that is also an output
    operator_index: int | None
    run: int
    count: int  # of the values that differ
    size: int
    largest: float  # the largest absolute difference, in the tensor's own units
    detail: str

    def __str__(self) -> str:
        origin = f" ({self.operator}, operator {self.operator_index})" if self.operator else ""
        return (
            f"first difference in layer {self.layer!r}{origin}, run {self.run}:\n"
            f"  {self.count} of {self.size} values differ, by at most {self.largest:g}\n"
            f"  {self.detail}"
        )


@dataclass(frozen=True, repr=False)
class Report:
    """`ok` means that the model was compared and agreed. `assert report.ok, report` says why not."""

    target: str
    runs: int
    tensors: int = 0  # compared in each run: outputs, inner tensors and state
    inexact_tensors: int = 0  # those of them that follow float arithmetic, and are held to a tolerance
    difference: Difference | None = None
    no_reference: str | None = None  # why the interpreter gave nothing to compare with
    other_signatures: tuple[str, ...] = ()  # of the same file, each of which needs a check of its own

    @property
    def ok(self) -> bool:
        return self.difference is None and self.no_reference is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.no_reference is not None:
            return f"no reference: {self.no_reference}"
        if self.difference is not None:
            return f"{self.difference}\n  target: {self.target}"
        exact = f"{_counted(self.tensors - self.inexact_tensors, 'tensor')} equal to the interpreter's, byte for byte"
        inexact = f", and {self.inexact_tensors} within the tolerance for floats" if self.inexact_tensors else ""
        others = ", ".join(map(repr, self.other_signatures))
        unchecked = f"\n  other signatures, not checked: {others}" if others else ""
        return f"ok: {exact}{inexact}, over {_counted(self.runs, 'run')} on {self.target!r}{unchecked}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
