"""What `verify` found."""

import math
from dataclasses import dataclass

from relay_qext.driver.names import counted
from relay_qext.frontend.arithmetic import REFERENCE, arithmetic_named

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
    signature: str | None = None  # if the file has several
    inside: tuple[str, ...] = ()  # the calls that lead to the layer's subgraph, the innermost first
    interpreter_fault: str | None = None  # how the interpreter departs from what the file declares of this layer

    @classmethod
    def of_stop(cls, run: int, detail: str) -> "Difference":
        """One side stopped with an error and the other did not, so there is no tensor to compare."""
        return cls("", None, None, run, count=0, size=0, largest=math.inf, detail=detail)

    def __str__(self) -> str:
        origin = f" ({self.operator}, operator {self.operator_index})" if self.operator else ""
        places = [f"layer {self.layer!r}{origin}"] if self.layer else []
        places += [f"signature {self.signature!r}"] if self.signature is not None else []
        lines = [f"first difference in {', '.join([*places, f'run {self.run}'])}:"]
        lines += [f"inside {call}" for call in self.inside]
        if self.layer:
            lines.append(f"{self.count} of {self.size} values differ, by at most {self.largest:g}")
        lines.append(self.detail)
        if self.interpreter_fault:
            lines.append(f"the interpreter has a known fault here: {self.interpreter_fault}")
            lines.append("ours is the result that the file declares")
        return "\n  ".join(lines)


@dataclass(frozen=True, repr=False)
class Report:
    """`ok` means that the model was compared and agreed. `assert report.ok, report` says why not."""

    target: str
    runs: int
    tensors: int = 0  # compared in each run: outputs, inner tensors and state
    inexact_tensors: int = 0  # those of them that follow float arithmetic, and are held to a tolerance
    difference: Difference | None = None
    no_reference: str | None = None  # why the interpreter gave nothing to compare with
    signatures: tuple[str, ...] = ()  # those that were checked, if the file has several
    other_signatures: tuple[str, ...] = ()  # those that were not, because one was picked
    notes: tuple[str, ...] = ()  # such as the runs in which both sides stopped with an error
    arithmetic: str = "reference"

    @property
    def ok(self) -> bool:
        return self.difference is None and self.no_reference is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        if self.no_reference is not None:
            return f"no reference: {self.no_reference}"
        arithmetic = arithmetic_named(self.arithmetic)
        runtime = [] if arithmetic is REFERENCE else [f"arithmetic: {arithmetic.name}, against {arithmetic.runtime}"]
        if self.difference is not None:
            return "\n  ".join([str(self.difference), f"target: {self.target}", *runtime])
        exact = f"{counted(self.tensors - self.inexact_tensors, 'tensor')} equal to the interpreter's, byte for byte"
        inexact = f", and {self.inexact_tensors} within the tolerance for floats" if self.inexact_tensors else ""
        lines = [f"ok: {exact}{inexact}, over {counted(self.runs, 'run')} on {self.target!r}", *runtime]
        for heading, keys in ("signatures", self.signatures), ("other signatures, not checked", self.other_signatures):
            if keys:
                lines.append(f"{heading}: {', '.join(map(repr, keys))}")
        return "\n  ".join([*lines, *self.notes])
