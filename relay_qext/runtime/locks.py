"""A lock that the child of a `fork` never finds held: the thread that held it does not exist there."""

import os
import threading
import weakref


class ForkSafeLock:
    def __init__(self) -> None:
        self.plain = threading.Lock()  # `with lock.plain` is faster, for a small model's every run
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self.plain.acquire()

    def __exit__(self, *_: object) -> None:
        self.plain.release()


def _renew_all() -> None:
    for lock in _LOCKS:
        lock.plain = threading.Lock()


_LOCKS: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_renew_all)
