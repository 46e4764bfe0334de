"""The part of `verify` that happens on a board. Compiling, linking and the interpreter stay on this computer."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from relay_qext.driver.verify.comparison import Check
from relay_qext.driver.verify.report import Report
from relay_qext.runtime import Model
from relay_qext.runtime.archive import Archive, read_archive
from relay_qext.runtime.remote import Address, Board, check_is_for_a_cpu

__all__ = ["board_job"]


def board_job(check: Check, cross_compiler: str | None, options: str) -> Callable[[Board], tuple[Report, Address]]:
    """Link the builds now, so that a server is held only while it works."""

    def link(model: Model) -> Archive:
        check_is_for_a_cpu(model.manifest)
        with tempfile.TemporaryDirectory(prefix="qext-") as folder:
            model.save(Path(folder, "model.tar"), cross_compiler, options)
            return read_archive(Path(folder, "model.tar"))

    archives = {model: link(model) for model in check.builds}

    def job(board: Board) -> tuple[Report, Address]:
        # A difference may call for one more build.
        report = check.run(place=lambda model: board.load(archives.get(model) or link(model)))
        return report, board.address

    return job
