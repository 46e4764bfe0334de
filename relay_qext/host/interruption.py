"""Ctrl-C while TVM is calling back into Python.

Neither host carries a KeyboardInterrupt out of a callback. TVM 0.27 makes it a RuntimeError, and TVM 0.19 prints it and
goes on with an undefined result.
"""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_RETRY_SECONDS = 0.005


class _InterruptError(Exception):
    """Stands in for KeyboardInterrupt on its way through TVM."""


@contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C ends the block with KeyboardInterrupt. A handler that the program has set is left alone."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    is_running = True
    is_interrupted = False

    def retry() -> None:
        if is_running:
            _thread.interrupt_main()

    def handle(_: int, frame: FrameType | None) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        module = frame.f_globals.get("__name__", "") if frame else ""
        if module.startswith("relay_qext.") and module != __name__ and is_running:
            raise _InterruptError
        # An exception raised in TVM's glue around a callback is lost. Signal again until our own code is running.
        threading.Timer(_RETRY_SECONDS, retry).start()

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        is_running = False
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if is_interrupted:
            raise KeyboardInterrupt from None
