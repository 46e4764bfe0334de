"""The `tvmc` command. Each subcommand is a module with `add_arguments(parser)` and `execute(arguments)`."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from relay_qext.driver.cli import compare, compile, handover, inspect, run, verify
from relay_qext.driver.cli.terminal import discard_output, print_error
from relay_qext.errors import Error, RunError, UnsupportedError

__all__ = ["main"]

_COMMANDS = {"compile": compile, "run": run, "verify": verify, "compare": compare, "inspect": inspect}
_REFUSED_COMMANDS = {"tune": "the kernels need no tuning"}

# Exit codes. The last two are what a shell reports for SIGINT and SIGPIPE.
_FAILED_RUN = 1
_USAGE_ERROR = 2
_ERROR = 4
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code: 0, 1 for a difference or a failed run, 2 for usage, 4 for an error."""
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except SystemExit as request:
        return int(request.code or 0)
    except Error as error:
        print_error(str(error))
        return _FAILED_RUN if isinstance(error, RunError) else _ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        discard_output()
        return _BROKEN_PIPE
    except Exception as error:
        if os.environ.get("TVM_BACKTRACE") == "1":
            raise
        # An uncaught exception would exit with 1, which a script would take for a difference.
        cause = str(error).strip().rpartition("\n")[2]
        print_error(f"unexpected {type(error).__name__}: {cause}\nSet TVM_BACKTRACE=1 for the traceback.")
        return _ERROR


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        print_error(f"{message}\nSee '{self.prog} --help'.")
        raise SystemExit(_USAGE_ERROR)


class _PrintVersion(argparse.Action):
    def __call__(self, *_: object, **__: object) -> NoReturn:
        from importlib import metadata

        try:
            version = metadata.version("relay_qext")
        except metadata.PackageNotFoundError:
            version = "(not installed)"
        try:
            import tvm

            print(f"relay_qext {version} on TVM {tvm.__version__}")
        except ImportError:
            print(f"relay_qext {version} without TVM")
        raise SystemExit(0)


def _dispatch(argv: list[str]) -> int:
    if handover.is_for_stock_driver(argv):
        return handover.execute(argv)
    if argv and argv[0] in _REFUSED_COMMANDS:
        raise UnsupportedError(f"tvmc {argv[0]} is not supported: {_REFUSED_COMMANDS[argv[0]]}")
    parser = _Parser(prog="tvmc", description="Compile, run, verify, compare and inspect quantized TFLite models.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the versions of this package and TVM")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY))
    arguments, unknown = parser.parse_known_args(argv)
    command_parser = commands.choices[arguments.command]
    if unknown:
        # argparse takes an unknown flag's value for FILE, and leaves the real file over. So name only the flags.
        flags = [word for word in unknown if word.startswith("-")]
        command_parser.error(f"unrecognized arguments: {' '.join(flags or unknown)}")
    if arguments.command != "run":
        _require_compiler(arguments.command)
    try:
        status: int = _COMMANDS[arguments.command].execute(arguments)
    except argparse.ArgumentTypeError as error:
        command_parser.error(str(error))
    return status


def _require_compiler(command: str) -> None:
    try:
        from relay_qext.runtime.tvm_runtime import HAS_COMPILER
    except ImportError as error:
        raise UnsupportedError(f"tvmc {command}: {error}") from None
    if not HAS_COMPILER:
        raise UnsupportedError(f"tvmc {command} needs TVM's compiler library, and only its runtime is here")
