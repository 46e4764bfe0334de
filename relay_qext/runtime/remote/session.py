"""A session on one of TVM's RPC servers. TVM is imported only once a session opens."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

__all__ = ["Session"]


class Session:
    """The server is ours until this, and every library, function and tensor that came from it, is dropped.

    Any call may block for ever, since TVM's sockets have no time limit.
    """

    def __init__(self, hostname: str, port: int, ticket: str, seconds: int) -> None:
        from tvm import rpc

        self._remote = rpc.connect(hostname, port, ticket, session_timeout=seconds)
        self._library_count = 0

    def is_alive(self) -> bool:
        try:
            self._remote.get_function("tvm.rpc.server.upload")
        except Exception:  # TVM maps a remote error to whichever class its text names
            return False
        return True

    def load(self, shared_object: bytes) -> Any:
        # The dynamic loader caches by path, so each library gets a new name.
        self._library_count += 1
        name = f"mod{self._library_count}.so"
        self._remote.upload(bytearray(shared_object), name)
        return self._remote.load_module(name)

    def tensor(self, array: NDArray[Any]) -> Any:
        """A copy in the server's memory. `copyfrom(array)` and `numpy()` move all of it."""
        import tvm

        from relay_qext.runtime.tvm_runtime import NAME

        copy: Callable[..., Any] = tvm.runtime.tensor if NAME == "relax" else tvm.nd.array
        return copy(array, self._remote.cpu())
