"""Operators that keep the end of a stream from one run to the next."""

import numpy as np

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.converters.movement.moving import checked_shape
from relay_qext.frontend.converters.signal.options import integer_option
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, take
from relay_qext.op.arguments import require
from relay_qext.op.signal.samples import OverlapAdd

# A circular buffer without options runs the rest of the model every second time, unless it has one of these sizes.
_SLOTS_OF_UNSTRIDED_BUFFERS = (5, 13, 25)


@converts("SignalDelay", custom=True, types="int16")
def delay(layer: Layer) -> Array:
    samples = _samples(layer)
    return _after_history(layer, samples, integer_option(layer, "delay_length", least=0))[..., : samples.shape[-1]]


@converts("SignalFramer", custom=True, types="int16", note="a frame that is not yet complete is 0")
def framer(layer: Layer) -> Array:
    """From [..., count * step] to the frames [..., count, size], and whether all of them are complete."""
    samples = _samples(layer)
    size, step = integer_option(layer, "frame_size", least=1), integer_option(layer, "frame_step", least=1)
    prefills = integer_option(layer, "prefill")
    *rows, length = samples.shape
    require(length % step == 0, f"its {length} samples do not divide into steps of {step}")
    require(not prefills or step <= size, f"with prefill, frame_step must not exceed frame_size, got {step} and {size}")
    count, span = length // step, -(-size // step)  # a frame lies in `span` steps
    checked_shape((*rows, count, span * step), np.int32)

    stream = _after_history(layer, samples, size - step if prefills else (span - 1) * step)
    if count > 1:
        steps = np.pad(stream, [*[(0, 0)] * len(rows), (0, -stream.shape[-1] % step)]).reshape(*rows, -1, step)
        stream = take(steps, np.arange(count)[:, None] + np.arange(span), -2)
    frames = stream.reshape(*rows, count, -1)[..., :size]
    if prefills or span == 1:
        return frames, np.array(True)
    incomplete = layer.recall("incomplete", np.array(span - 1, np.int32))
    layer.remember("incomplete", np.maximum(incomplete - count, 0))
    return np.where(np.arange(count, dtype=np.int32)[:, None] >= incomplete, frames, 0), incomplete == 0


@converts("SignalStacker", custom=True, types="int16", note="a stack that is not valid repeats the last one, or is 0")
def stacker(layer: Layer) -> Array:
    """The latest frames side by side, and whether they are due. The first frame also stands for those before it."""
    frame, channels = layer.inputs[0], integer_option(layer, "num_channels", least=1)
    left, right = (integer_option(layer, f"stacker_{side}_context", least=0) for side in ("left", "right"))
    step = integer_option(layer, "stacker_step", 1, left + right + 1)
    require(frame.shape == (channels,), f"the input must have num_channels values, {channels}, got {list(frame.shape)}")
    stack = frame
    if left + right:
        earlier = layer.recall("history", np.zeros(checked_shape((left + right, channels), np.int16), np.int16))
        earlier = np.where(layer.recall("started", np.array(False)), earlier, frame)
        stack = np.concatenate([earlier, frame[None]])
        layer.remember("history", stack[1:])
        layer.remember("started", np.array(True))
    is_due = _is_due(layer, right, step)
    if step == 1:  # the last valid stack is then this one, or there has been none
        return np.where(is_due, stack.reshape(-1), 0), is_due
    held = np.where(is_due, stack.reshape(-1), layer.recall("stack", np.zeros(stack.size, np.int16)))
    layer.remember("stack", held)
    return held, is_due


@converts("SignalOverlapAdd", custom=True, types="int16 float32")
def overlap_add(layer: Layer) -> Array:
    frames = layer.inputs[0]
    pending = layer.recall("pending", np.zeros((*frames.shape[:-2], *frames.shape[-1:]), frames.dtype))
    samples, pending = OverlapAdd(integer_option(layer, "frame_step"))(frames, pending)
    layer.remember("pending", pending)
    return samples


@converts(
    "CIRCULAR_BUFFER",
    custom=True,
    types="int8",
    note="the batch size is 1; in a run that the buffer ends early, later outputs repeat their last values",
)
def circular_buffer(layer: Layer) -> Array:
    """The latest inputs along the second axis. The layers after it run only once in `cycles_max` runs."""
    newest, shape = layer.inputs[0], layer.output.shape
    require(
        len(shape) == 4 and all(shape) and newest.shape == (shape[0], 1, *shape[2:]),
        f"it takes [batch, 1, width, depth] and gives [batch, slots, width, depth], got {list(newest.shape)} "
        f"and {list(shape)}",
    )
    if shape[0] != 1:
        raise UnsupportedError("a batch of several, of which TFLite Micro buffers only the first")
    state = layer.context.state
    if layer.output.is_variable:
        slots = np.concatenate([state.variable(layer.output)[:, 1:], newest], 1)
    else:
        slots = _after_history(layer, newest.reshape(-1), (shape[1] - 1) * newest.size).reshape(shape)
    cycles = integer_option(layer, "cycles_max") if layer.raw_options else 0
    if cycles <= 0:
        cycles = 1 if shape[1] in _SLOTS_OF_UNSTRIDED_BUFFERS else 2
    if cycles > 1:
        if layer.record not in layer.context.model.subgraphs[0].operators:
            raise UnsupportedError("it ends runs early from a subgraph other than the first")
        state.goes_on = _is_due(layer, cycles - 1, cycles)
    return slots


def _samples(layer: Layer) -> Array:
    samples = layer.inputs[0]
    require(samples.ndim and samples.size, f"the input must not be a scalar or empty, got {list(samples.shape)}")
    return samples


def _after_history(layer: Layer, samples: Array, length: int) -> Array:
    """The `length` samples that came before these along the last axis, at first zeros, and then these."""
    if not length:
        return samples
    shape = checked_shape((*samples.shape[:-1], length), samples.dtype)
    stream = np.concatenate([layer.recall("history", np.zeros(shape, samples.dtype)), samples], -1)
    layer.remember("history", stream[..., -length:])
    return stream


def _is_due(layer: Layer, first: int, period: int) -> Array:
    """True in the run with the number `first`, counting from 0, and in every `period`-th after it."""
    if (first, period) == (0, 1):
        return np.array(True)
    wait = layer.recall("wait", np.array(first, np.int32))
    layer.remember("wait", np.where(wait == 0, period, wait) - 1)
    return wait == 0
