"""A client of TVM's RPC tracker.

TVM's own client waits for ever if the tracker is silent, or if no server holds the key.
"""

import select
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from relay_qext.errors import TargetError

__all__ = ["Address", "Tracker"]

_ANSWER_SECONDS = 10
_SERVER_PREFIX = "server:"


class Address(NamedTuple):
    hostname: str
    port: int

    def __str__(self) -> str:
        return f"[{self.hostname}]:{self.port}" if ":" in self.hostname else f"{self.hostname}:{self.port}"


class Tracker:
    """One connection, which holds at most one request. Closing it withdraws the request."""

    def __init__(self, address: Address) -> None:
        from tvm.rpc import base

        self._address, self._protocol = address, base
        greeting = struct.pack("<i", base.RPC_TRACKER_MAGIC)
        with self._translated_errors():
            self._socket = socket.create_connection(address, _ANSWER_SECONDS)
            try:
                self._socket.sendall(greeting)
                if base.recvall(self._socket, len(greeting)) != greeting:
                    raise ValueError("wrong greeting")
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._socket.close()

    def servers(self) -> dict[Address, str]:
        """The key of every server that is registered, whether it is free or busy."""
        with self._translated_errors():
            self._protocol.sendjson(self._socket, [self._protocol.TrackerCode.SUMMARY])
            entries = self._receive()["server_info"]
            return {Address(*entry["addr"]): entry["key"].removeprefix(_SERVER_PREFIX) for entry in entries}

    def request(self, key: str) -> None:
        """Join the queue for a server."""
        user, priority = "", 1
        with self._translated_errors():
            self._protocol.sendjson(self._socket, [self._protocol.TrackerCode.REQUEST, key, user, priority])

    def await_grant(self, seconds: float) -> tuple[Address, str] | None:
        """The server that answers the request and the ticket that it expects, if one comes in time."""
        with self._translated_errors():
            if not select.select([self._socket], [], [], seconds)[0]:
                return None
            hostname, port, ticket = self._receive()
            return Address(hostname, port), ticket

    def _receive(self) -> Any:
        status, answer = self._protocol.recvjson(self._socket)
        if status != self._protocol.TrackerCode.SUCCESS:
            raise ValueError(f"status {status}")
        return answer

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise TargetError(f"cannot reach the RPC tracker at {self._address}: {reason}") from None
        except (KeyError, TypeError, ValueError):
            raise TargetError(f"what answers at {self._address} is not an RPC tracker") from None
