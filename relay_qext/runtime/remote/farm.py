"""The servers that hold one key: borrowing one for a job, and another if that one is lost."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import closing
from time import monotonic
from typing import TypeVar

from relay_qext.errors import Error, TargetError
from relay_qext.runtime.remote.board import Board, last_line
from relay_qext.runtime.remote.session import Session
from relay_qext.runtime.remote.tracker import Address, Tracker

__all__ = ["Farm"]

Result = TypeVar("Result")

# The job itself may be what kills its servers, and must not be allowed to kill them all.
_ATTEMPTS = 3
_POLL_SECONDS = 0.5
# A server's own time limit is this much longer than ours. After that limit it needs as long again to offer itself.
_GRACE_SECONDS = 5


class _ServerLostError(Exception):
    pass


class Farm:
    """Threads may share a farm. `seconds` bounds the wait for a free server, and then the job on it."""

    def __init__(self, tracker: Address, key: str, seconds: int, note: Callable[[str], None]) -> None:
        self._tracker, self._key, self._seconds, self._note = tracker, key, seconds, note
        # For each lost server, the time after which we stop waiting for it: a board that loses power stays on the
        # tracker's list and looks busy for ever.
        self._due_back: dict[Address, float] = {}
        servers = self._registered()
        if key not in servers.values():
            keys = ", ".join(map(repr, sorted(set(servers.values()))))
            known = f"its keys are {keys}" if keys else "it has no servers"
            raise TargetError(f"no server holds the key {key!r} at the RPC tracker {tracker}; {known}")

    def count_servers(self) -> int:
        """How many servers hold the key now, free or busy. It is an error if none does."""
        if count := len(self._holders()):
            return count
        raise self._none_left()

    def run(self, job: Callable[[Board], Result], name: str) -> Result:
        """Run a job on a server, and start it again on another if that server is lost.

        The job's result must hold no remote object, or the server would stay busy.
        """
        tried: set[Address] = set()
        while len(tried) < _ATTEMPTS:
            address, ticket = self._borrow(tried)
            try:
                return self._attempt(job, address, ticket)
            except _ServerLostError as reason:
                tried.add(address)
                self._due_back[address] = monotonic() + 2 * _GRACE_SECONDS
                self._note(f"{name}: lost the server at {address}: {reason}")
        raise TargetError(f"{_ATTEMPTS} servers were lost while they ran this model, so it may be what stops them")

    def start(self, job: Callable[[Board], Result], name: str) -> Future[Result]:
        """`run`, in the background."""
        return _in_background(lambda: self.run(job, name))

    def _borrow(self, tried: set[Address]) -> tuple[Address, str]:
        deadline = monotonic() + self._seconds
        with closing(Tracker(self._tracker)) as queue:
            queue.request(self._key)
            while monotonic() < deadline:
                if grant := queue.await_grant(_POLL_SECONDS):
                    address, _ = grant
                    self._due_back.pop(address, None)
                    if address not in tried:
                        return grant
                    # A server whose ticket goes unused offers itself again after a few seconds.
                    queue.request(self._key)
                elif all(map(self._is_overdue, self._holders() - tried)):
                    raise self._none_left()
        raise TargetError(f"no server with the key {self._key!r} came free in {self._seconds} s")

    def _is_overdue(self, server: Address) -> bool:
        return self._due_back.get(server, math.inf) < monotonic()

    def _attempt(self, job: Callable[[Board], Result], address: Address, ticket: str) -> Result:
        # Nothing interrupts a call into TVM, so a thread that waits on a silent server is left behind.
        outcome = _in_background(lambda: _run_session(job, address, ticket, self._seconds))
        if not wait([outcome], self._seconds).done:
            raise _ServerLostError(f"it did not finish in {self._seconds} s")
        return outcome.result()

    def _registered(self) -> dict[Address, str]:
        with closing(Tracker(self._tracker)) as tracker:
            return tracker.servers()

    def _holders(self) -> set[Address]:
        return {address for address, key in self._registered().items() if key == self._key}

    def _none_left(self) -> TargetError:
        return TargetError(f"no server with the key {self._key!r} is left at the RPC tracker {self._tracker}")


def _run_session(job: Callable[[Board], Result], address: Address, ticket: str, seconds: int) -> Result:
    session = None
    failure: Exception
    try:
        session = Session(address.hostname, address.port, ticket, seconds + _GRACE_SECONDS)
        return job(Board(address, session))
    except Error as error:
        failure = type(error)(str(error))
    except Exception as error:
        if session is None:
            failure = _ServerLostError(f"cannot open a session ({last_line(error)})")
        elif session.is_alive():
            failure = TargetError(f"the server at {address} could not run the model: {last_line(error)}")
        else:
            failure = _ServerLostError("the connection broke")
    # The first exception's traceback holds remote objects, which would keep the server busy; this one holds none.
    del session
    raise failure


def _in_background(function: Callable[[], Result]) -> Future[Result]:
    """Call `function` in a daemon thread. A ThreadPoolExecutor would keep the process alive until it returned."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future
