"""The flags that send `run` and `verify` to the servers of an RPC tracker."""

import argparse
import re

from relay_qext.driver.cli import flags
from relay_qext.driver.cli.terminal import print_note
from relay_qext.runtime.remote import Address, Farm

_DEFAULT_PORT = 9090  # as in TVM's own tvmc
_DEFAULT_SECONDS = 300
_LONGEST_SECONDS = 1_000_000  # a server hands the limit to poll(), as 32-bit milliseconds
_ADDRESS = re.compile(r"(?:\[([^\s\[\]]+)\]|([^\s:\[\]/]+))(?::(\d{1,5}))?")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rpc-tracker", type=_address, metavar="HOST:PORT", help="run on a server of this RPC tracker")
    parser.add_argument("--rpc-key", metavar="KEY", help="the key under which the servers are registered")
    parser.add_argument(
        "--rpc-timeout",
        type=flags.integer_from_one,
        metavar="SECONDS",
        help=f"the longest wait for a free server, and for one model on it (default: {_DEFAULT_SECONDS})",
    )


def open_farm(arguments: argparse.Namespace) -> Farm | None:
    """The servers that the flags name, or None to run on this computer."""
    given = {"--rpc-tracker": arguments.rpc_tracker, "--rpc-key": arguments.rpc_key}
    missing = [flag for flag, value in given.items() if value is None]
    if not missing:
        seconds = min(arguments.rpc_timeout or _DEFAULT_SECONDS, _LONGEST_SECONDS)
        return Farm(arguments.rpc_tracker, arguments.rpc_key, seconds, print_note)
    if len(missing) < len(given) or arguments.rpc_timeout:
        raise argparse.ArgumentTypeError(f"running over RPC also needs {' and '.join(missing)}")
    return None


def _address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text)
    if not match or not 0 < (port := int(match[3] or _DEFAULT_PORT)) < 2**16:
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, got {text!r}")
    return Address(match[1] or match[2], port)
