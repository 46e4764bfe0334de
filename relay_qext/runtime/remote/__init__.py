"""Running archives on other computers, through TVM's RPC tracker and servers."""

from relay_qext.runtime.remote.board import Board, RemoteModel, check_is_for_a_cpu, last_line
from relay_qext.runtime.remote.farm import Farm
from relay_qext.runtime.remote.tracker import Address

__all__ = ["Address", "Board", "Farm", "RemoteModel", "check_is_for_a_cpu", "last_line"]
