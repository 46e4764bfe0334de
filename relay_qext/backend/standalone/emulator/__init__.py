"""Runs the object of a standalone library on a microcontroller that QEMU emulates."""

from relay_qext.backend.standalone.emulator.boards import Board, board_for
from relay_qext.backend.standalone.emulator.executor import CrashError, EmulatedExecutor, EmulatedWorkspace
from relay_qext.backend.standalone.emulator.firmware import LIBRARY_NAME, TooLargeError

__all__ = ["LIBRARY_NAME", "Board", "CrashError", "EmulatedExecutor", "EmulatedWorkspace", "TooLargeError", "board_for"]
