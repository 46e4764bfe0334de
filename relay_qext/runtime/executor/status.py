"""Runs of a model that reports a status: its failed checks become errors, and Ctrl-C ends its loops."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from numpy.typing import NDArray

from relay_qext.errors import RunError
from relay_qext.runtime.executor.base import Inference
from relay_qext.runtime.manifest import FIRST_FAILURE, UNFINISHED, Manifest

# Limits on the work of a run's loops, counted in elements read.
NO_LIMIT = 0
_END_NOW = 1
_SHORT_RUN = 2**27  # from some milliseconds to about a second

_LONG_RUN_SECONDS = 0.005


def raise_failure(manifest: Manifest, status: int) -> None:
    if status:
        raise RunError(manifest.failures[status - FIRST_FAILURE])


def checking(infer: Inference, manifest: Manifest, status: memoryview) -> Inference:
    """`infer`, for a model with checks. `status` is a view of one int32."""

    def checked(arrays: Sequence[Any]) -> list[NDArray[Any]]:
        outputs = infer(arrays)
        if status[0]:
            raise_failure(manifest, status[0])
        return outputs

    return checked


def interruptible(infer: Inference, manifest: Manifest, status: memoryview, limit: memoryview) -> Inference:
    """As `checking`, for a model with loops.

    Python handles a signal only once native code returns. So a run that passes a short limit is given up, which leaves
    the state as it was, and is done again on another thread while this one waits. After a long run, the next starts
    there.
    """
    expects_long_run = False

    def run(arrays: Sequence[Any]) -> list[NDArray[Any]]:
        nonlocal expects_long_run
        if not expects_long_run:
            limit[0] = _SHORT_RUN
            outputs = infer(arrays)
            if not status[0]:
                return outputs
        if expects_long_run or status[0] == UNFINISHED:
            start = perf_counter()
            outputs = _on_another_thread(infer, arrays, limit)
            expects_long_run = perf_counter() - start > _LONG_RUN_SECONDS
        raise_failure(manifest, status[0])
        return outputs

    return run


def _on_another_thread(infer: Inference, arrays: Sequence[Any], limit: memoryview) -> list[NDArray[Any]]:
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and few models come here

    limit[0] = NO_LIMIT
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(infer, arrays).result()
        finally:
            limit[0] = _END_NOW
