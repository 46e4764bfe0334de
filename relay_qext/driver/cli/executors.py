"""`--executor`, `--runtime` and their options, as far as our own archive honours them.

That archive is what `aot` and `cpp` ask for: one native call, compiled ahead of time, on TVM's C++ runtime.
"""

import argparse

from relay_qext.errors import UnsupportedError

_USE_STANDALONE = "for a C interface that needs no TVM, use -f standalone"
_USE_STOCK_BUILD = "use --executor aot, or for TVM's VM call qext.install() and tvm.compile in Python"
# By flag: the values that describe our archive, and what to use for any other.
_FLAGS = {
    "--executor": (("aot",), _USE_STOCK_BUILD),
    "--runtime": (("cpp",), _USE_STANDALONE),
    "--executor-aot-interface-api": (("packed",), _USE_STANDALONE),
    "--executor-aot-unpacked-api": (("0", "false"), _USE_STANDALONE),
    "--executor-aot-link-params": (("0", "false"), _USE_STANDALONE),
    "--executor-aot-workspace-byte-alignment": (("1", "2", "4", "8", "16", "32", "64"), "the alignment is 64 bytes"),
    "--executor-aot-constant-byte-alignment": (("1", "2", "4", "8", "16", "32", "64"), "the alignment is 64 bytes"),
    "--executor-graph-link-params": ((), "it needs --executor graph, on TVM 0.19"),
    "--runtime-cpp-system-lib": (("0", "false"), _USE_STANDALONE),
    "--runtime-crt-system-lib": ((), _USE_STANDALONE),
}
_HELP = {"--executor": "aot (the default), or on TVM 0.19 graph or vm", "--runtime": "cpp (the default)"}

STOCK_EXECUTORS = ("graph", "vm")


def add_flags(parser: argparse.ArgumentParser) -> None:
    for flag in _FLAGS:
        parser.add_argument(flag, metavar="NAME", help=_HELP.get(flag, argparse.SUPPRESS))


def check_flags(arguments: argparse.Namespace) -> None:
    if arguments.executor not in (None, "aot", *STOCK_EXECUTORS):
        raise argparse.ArgumentTypeError(f"--executor: expected aot, graph or vm, got {arguments.executor!r}")
    for flag, (honoured, advice) in _FLAGS.items():
        value = getattr(arguments, flag.removeprefix("--").replace("-", "_"))
        if value is not None and value.lower() not in honoured:
            raise UnsupportedError(f"{flag} {value} is not supported here: {advice}")
