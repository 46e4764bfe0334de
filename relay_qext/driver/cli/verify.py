"""`tvmc verify`: compare compiled models with the interpreter, here or on the servers of an RPC tracker."""

import argparse
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING, Any, TypeAlias

from relay_qext.driver.cli import flags, rpc
from relay_qext.driver.cli.arrays import read_inputs
from relay_qext.driver.cli.terminal import print_result, progress_line
from relay_qext.errors import Error
from relay_qext.graph.names import printable
from relay_qext.runtime.executor.shared_object import find_compiler
from relay_qext.runtime.remote import Address, Farm, last_line

if TYPE_CHECKING:
    from relay_qext.driver.verify import Report

SUMMARY = "compare models, layer by layer, with LiteRT or TFLite Micro"

_Outcome: TypeAlias = Future[tuple["Report", Address | None]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] FILE..."
    parser.add_argument("files", metavar="FILE", nargs="+", help="the TFLite models")
    flags.add_input_flags(parser, runs=4)
    flags.add_model_flags(parser, default_signature="all of them")
    flags.add_arithmetic_flag(parser)
    rpc.add_flags(parser)
    flags.add_cross_compiler_flags(parser, links_for="the servers")


def execute(arguments: argparse.Namespace) -> int:
    target = flags.joined_target(arguments)
    inputs = read_inputs(arguments.inputs) if arguments.inputs else None
    farm = rpc.open_farm(arguments)
    if farm:
        find_compiler(arguments.cross_compiler)
    elif arguments.cross_compiler or arguments.cross_compiler_options:
        raise argparse.ArgumentTypeError("--cross-compiler links for a board, so it needs --rpc-tracker and --rpc-key")

    from relay_qext.backend import backend_for
    from relay_qext.driver.verify.runtimes import oracle_for

    # A missing interpreter or a bad target would fail every model, so report it once, before the first.
    if named := flags.checked_arithmetic(arguments.arithmetic):  # otherwise the interpreter depends on the file
        oracle_for(named).require()
    backend_for(target)

    def start(path: str) -> _Outcome:
        return _start(path, arguments, target, inputs, farm)

    if len(arguments.files) > 1:
        return _print_all(_in_order(arguments.files, start, farm))
    is_ok, text = _describe(start(arguments.files[0]))
    print_result(text)
    return 0 if is_ok else 1


def _start(path: str, arguments: argparse.Namespace, target: Any, inputs: Any, farm: Farm | None) -> _Outcome:
    """Compile in this thread, and run either here and now or on a server in the background."""
    from relay_qext.driver.compiler import CompileOptions
    from relay_qext.driver.verify.comparison import prepare_check
    from relay_qext.driver.verify.remote import board_job

    with progress_line() as progress:
        options = CompileOptions(
            target=target,
            shape_dict=arguments.input_shapes,
            signature=arguments.signature,
            progress=progress,
            arithmetic=arguments.arithmetic,
        )
        check = prepare_check(
            path, options, inputs=inputs, seed=arguments.seed, runs=arguments.runs, runs_here=farm is None
        )
    if farm and check.builds:
        return farm.start(board_job(check, arguments.cross_compiler, arguments.cross_compiler_options), path)
    outcome: _Outcome = Future()
    outcome.set_result((check.run(), None))
    return outcome


def _in_order(paths: list[str], start: Callable[[str], _Outcome], farm: Farm | None) -> Iterator[tuple[str, _Outcome]]:
    """Each model's outcome, with as many under way as there are servers. An error stops only its own model."""
    started: deque[tuple[str, _Outcome]] = deque()
    for path in paths:
        try:
            running = [outcome for _, outcome in started if not outcome.done()]
            if farm and len(running) >= farm.count_servers():
                wait(running, return_when=FIRST_COMPLETED)
            outcome = start(path)
        except Exception as error:
            outcome = Future()
            outcome.set_exception(error)
        started.append((path, outcome))
        while started and started[0][1].done():
            yield started.popleft()
    yield from started


def _describe(outcome: _Outcome) -> tuple[bool, str]:
    """Whether the model agreed, and the report. Raises whatever kept it from being compared."""
    report, server = outcome.result()
    if report.no_reference:
        raise Error(str(report))
    return report.ok, f"{report}\n  server: {server}" if server else str(report)


def _print_all(outcomes: Iterator[tuple[str, _Outcome]]) -> int:
    passed = differed = unchecked = 0
    for path, outcome in outcomes:
        try:
            is_ok, text = _describe(outcome)
        except Exception as error:
            if not isinstance(error, Error) and os.environ.get("TVM_BACKTRACE") == "1":
                raise
            cause = str(error) if isinstance(error, Error) else f"unexpected {type(error).__name__}: {last_line(error)}"
            text = "not checked: " + "\n  ".join(map(printable, cause.split("\n")))
            unchecked += 1
        else:
            if is_ok:
                passed += 1
            else:
                differed += 1
        print_result(f"{printable(path)}: {text}")
    print_result(f"{passed} passed, {differed} differed, {unchecked} not checked")
    if unchecked and not differed:
        raise Error(f"{unchecked} of {passed + unchecked} models could not be checked")
    return 1 if differed else 0
