"""Operators on samples: the window, the gain before a fixed-point transform, and the sum of overlapping frames."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from relay_qext.graph import Array, TensorType, branch, scan
from relay_qext.op.arguments import check_dtype, require
from relay_qext.op.operator import Operator
from relay_qext.op.signal.checks import check_between, check_vector
from relay_qext.quant.fixed_point import saturate

_LEAST_SAMPLE = -(2**15)


@dataclass(frozen=True)
class Window(Operator, name="window"):
    """(samples * weights) >> shift, saturated to int16. The weights repeat along the samples."""

    shift: int

    def result_type(self, samples: TensorType, weights: TensorType) -> TensorType:
        check_dtype(samples.dtype, ("int16",), "the input")
        check_vector(weights, "int16", "the weights")
        check_between(self.shift, 0, 31, "shift")
        require(samples.size % weights.size == 0, f"the input {samples} does not divide into windows of {weights.size}")
        return samples

    def canonicalize(self, samples: Array, weights: Array) -> Array:
        products = samples.reshape(-1, weights.size).astype(np.int32) * weights.astype(np.int32)
        return saturate(products >> self.shift, 15).astype(np.int16).reshape(samples.shape)


@dataclass(frozen=True)
class AutoScale(Operator, name="auto_scale"):
    """Shifts int16 samples left as far as their peak allows. The results are the samples and the shift."""

    def result_type(self, samples: TensorType) -> tuple[TensorType, ...]:
        check_vector(samples, "int16", "the input")
        return samples, TensorType((), "int32")

    def canonicalize(self, samples: Array) -> tuple[Array, Array]:
        greatest = np.max(np.abs(samples.astype(np.int32)), keepdims=True)
        (peak,) = branch(greatest == -_LEAST_SAMPLE, partial(_peak_after_overflow, samples), lambda: greatest)
        free_bits = np.sum(peak < 1 << np.arange(15, dtype=np.int32), dtype=np.int32, keepdims=True)
        shift = np.where(peak > 0, free_bits, 0)
        return (samples.astype(np.int32) << shift).astype(np.int16), shift.reshape(())


def _peak_after_overflow(samples: Array) -> Array:
    """The peak that TFLite Micro finds in samples that hold -32768. Models are trained on features with this quirk.

    Its running maximum is an int16, which -32768 turns negative. So it forgets all samples up to the last such one,
    and then the negative ones that follow for as long as they rise.
    """
    if samples.size == 1:
        return np.zeros(1, np.int32)
    samples = samples.astype(np.int32)
    positions = np.arange(samples.size, dtype=np.int32)
    overflow = np.max(np.where(samples == _LEAST_SAMPLE, positions, -1), keepdims=True)
    earlier, later = samples[:-1], samples[1:]
    recovers = (positions[1:] > overflow) & ((later >= 0) | (later <= earlier))
    recovery = np.min(np.where(recovers, positions[1:], samples.size), keepdims=True)
    return np.max(np.where(positions >= recovery, np.abs(samples), 0), keepdims=True)


@dataclass(frozen=True)
class OverlapAdd(Operator, name="overlap_add"):
    """Adds frames [..., count, size] that start `step` samples apart, saturating int16 after each.

    `pending` [..., size] holds the sums that later frames still add to. The results are the finished samples, and it.
    """

    step: int

    def result_type(self, frames: TensorType, pending: TensorType) -> tuple[TensorType, ...]:
        check_dtype(frames.dtype, ("int16", "float32"), "the input")
        require(frames.rank >= 2 and frames.size, f"the input must have rank 2 or more and not be empty, got {frames}")
        *rows, count, size = frames.shape
        check_between(self.step, 1, size, "frame_step")
        expected = TensorType((*rows, size), frames.dtype)
        require(pending == expected, f"the pending sums must be {expected}, got {pending}")
        return TensorType((*rows, count * self.step), frames.dtype), pending

    def canonicalize(self, frames: Array, pending: Array) -> tuple[Array, Array]:
        count, size = frames.shape[-2:]
        silence = np.zeros((pending.size // size, self.step), pending.dtype)

        def add(sums: Array, frame: Array) -> tuple[Array, Array]:
            if frame.dtype == np.int16:
                sums = saturate(sums.astype(np.int32) + frame.astype(np.int32), 15).astype(np.int16)
            else:
                sums = sums + frame
            return np.concatenate([sums[:, self.step :], silence], 1), sums[:, : self.step]

        left, finished = scan(add, [pending.reshape(-1, size)], [frames.reshape(-1, count, size).transpose(1, 0, 2)])
        return finished.transpose(1, 0, 2).reshape(*frames.shape[:-2], -1), left.reshape(pending.shape)
