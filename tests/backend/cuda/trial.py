"""A compiled model with its inputs and the interpreter's answers. This needs neither TVM's compiler nor LiteRT."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import relay_qext as qext

FLOAT_TOLERANCE = 1e-4
_MOST_STORED_VALUES = 4096


def digest(array):
    return hashlib.sha256(np.ascontiguousarray(array)).hexdigest() + f" {array.dtype}{list(array.shape)}"


@dataclass
class Trial:
    model: qext.Model
    feeds: list  # for each run, a list of inputs
    expected: list  # and of outputs, where a large integer tensor may be given by its digest

    def check(self, run=None):
        self.model.reset()
        for feed, answers in zip(self.feeds, self.expected, strict=True):
            for tensor, ours, theirs in zip(self.model.outputs, (run or self.model.run)(*feed), answers, strict=True):
                if theirs.dtype.kind == "U":
                    assert digest(ours) == theirs, tensor.name
                elif theirs.dtype.kind == "f":
                    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), tensor.name
                    finite = np.isfinite(theirs)
                    np.testing.assert_array_equal(ours[~finite], theirs[~finite], tensor.name)
                    error = np.linalg.norm(ours[finite].astype(float) - theirs[finite])
                    assert error <= FLOAT_TOLERANCE * np.linalg.norm(theirs[finite].astype(float)), tensor.name
                else:
                    np.testing.assert_array_equal(ours, theirs, tensor.name, strict=True)

    def save(self, folder, name):
        def stored(array):
            return digest(array) if array.dtype.kind in "iu" and array.size > _MOST_STORED_VALUES else array

        arrays = {f"input {run} {index}": x for run, feed in enumerate(self.feeds) for index, x in enumerate(feed)}
        for run, answers in enumerate(self.expected):
            arrays |= {f"output {run} {index}": stored(answer) for index, answer in enumerate(answers)}
        self.model.save(Path(folder, f"{name}.tar"))
        np.savez(Path(folder, f"{name}.npz"), runs=len(self.feeds), **arrays)

    @classmethod
    def load(cls, folder, name):
        model, arrays = qext.load(Path(folder, f"{name}.tar")), np.load(Path(folder, f"{name}.npz"))
        feeds, expected = (
            [[arrays[f"{side} {run} {index}"] for index in range(len(tensors))] for run in range(arrays["runs"])]
            for side, tensors in (("input", model.inputs), ("output", model.outputs))
        )
        return cls(model, feeds, expected)
