"""Hands the commands that are not ours to TVM's own `tvmc`, on a host that has one."""

import argparse
import json
import os
import tarfile
import zlib
from collections.abc import Sequence

from relay_qext.driver.cli import flags
from relay_qext.driver.cli.compile import check_pass_name
from relay_qext.driver.cli.executors import STOCK_EXECUTORS
from relay_qext.errors import Error, UnsupportedError
from relay_qext.runtime.manifest import DEFAULT_ARITHMETIC

_COMMANDS = ("compile", "run", "tune", "verify", "compare", "inspect")
_OTHER_MODEL_SUFFIXES = (".h5", ".onnx", ".pb", ".pdmodel", ".pth", ".relay", ".zip")
# Members that only the stock driver writes. Its usual archive has the same members as ours, but a graph in mod.json.
_STOCK_LIBRARIES = {"lib.so", "lib.tar", "mod.tar"}


def is_for_stock_driver(argv: Sequence[str]) -> bool:
    """Whether the command involves tuning, TVM's executors, another framework's model, or one of TVM's archives."""
    return _needs_stock_driver(argv) and _has_stock_driver()  # in this order, since the second imports TVM


def _has_stock_driver() -> bool:
    try:
        from relay_qext.runtime.tvm_runtime import HAS_COMPILER
    except ImportError:
        return False
    if not HAS_COMPILER:
        return False
    from relay_qext.host.dialect import entry_points

    return entry_points.run_stock_driver is not None


def _needs_stock_driver(argv: Sequence[str]) -> bool:
    options, words = _skim(argv)
    command = next((word for word in words if word in _COMMANDS), None)
    if command == "run":
        return any(map(_is_stock_archive, words))
    if command != "compile":
        return command == "tune"
    if options.tuning_records is not None or options.executor in STOCK_EXECUTORS:
        return True
    return _is_foreign_model(options, words)


def execute(argv: Sequence[str]) -> int:
    """Run the stock driver, with our converter and our kernels behind it."""
    from relay_qext.frontend import installed
    from relay_qext.host.dialect import entry_points

    options, words = _skim(argv)
    if options.arithmetic is not None and "run" not in words:
        if options.arithmetic != DEFAULT_ARITHMETIC and _is_foreign_model(options, words):
            raise UnsupportedError("--arithmetic applies only to TFLite models")
        argv = _without_arithmetic(argv)
    # The stock compiler would go on without the records, and say nothing.
    if "compile" in words and options.tuning_records and not os.path.isfile(options.tuning_records):
        raise Error(f"--tuning-records: there is no file {options.tuning_records!r}")
    if "compile" in words:
        _check_executor(options, argv)
        for name in flags.comma_separated(options.disabled_pass or ""):
            if name.startswith("qext."):
                check_pass_name(name)
        argv = [*argv, *_target_flag(options.target, argv)]
    assert entry_points.run_stock_driver is not None
    with installed(arithmetic=options.arithmetic):
        return entry_points.run_stock_driver(argv)


def _is_foreign_model(options: argparse.Namespace, words: Sequence[str]) -> bool:
    if options.model_format is not None:
        return bool(options.model_format.lower() != "tflite")
    return not any(map(_is_tflite, words)) and any(word.lower().endswith(_OTHER_MODEL_SUFFIXES) for word in words)


def _without_arithmetic(argv: Sequence[str]) -> list[str]:
    """That flag is for our converter, and the stock driver does not know it."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--arithmetic", nargs="?")
    return parser.parse_known_args(argv)[1]


def _check_executor(options: argparse.Namespace, argv: Sequence[str]) -> None:
    """The stock driver would end in a traceback, or ignore the flag."""
    if options.executor == "aot":
        raise UnsupportedError("TVM's driver, which this command needs, cannot package aot: use --executor graph or vm")
    if options.runtime == "crt":
        raise UnsupportedError("--runtime crt is not supported: for code that needs no TVM, use -f standalone alone")
    if options.executor == "vm" and any(word.startswith("--executor-") for word in argv):
        raise UnsupportedError("--executor vm takes no --executor-* options")
    if options.executor == "vm" and options.cross_compiler:
        raise UnsupportedError("TVM's driver cannot cross-compile for its VM: use --executor aot or graph")


def _target_flag(target: str | None, argv: Sequence[str]) -> list[str]:
    """A last `--target`, for what the stock driver has no way to say: this CPU."""
    from relay_qext.target.parsing import parse_target

    rest = flags.without_qext(target)
    if rest is None and any(word.startswith(("--target-llvm-mcpu", "--target-llvm-mtriple")) for word in argv):
        rest = "llvm"
    elif rest is None or "-mcpu=native" in rest:
        rest = parse_target(rest).text
    else:
        return []
    return ["--target", f"qext, {rest}" if flags.lists_qext(target) else rest]


def _skim(argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The flags that choose the driver, and the words that may be the command or its file. Nothing is checked yet."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    choosing = "--tuning-records", "--model-format", "--executor", "--runtime", "--target", "--cross-compiler"
    for flag in *choosing, "--arithmetic", "--disabled-pass", "--output", "--outputs", "-o":
        parser.add_argument(flag, nargs="?")
    options, rest = parser.parse_known_args(argv)
    return options, [word for word in rest if not word.startswith("-")]


def _is_tflite(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return path.lower().endswith(".tflite")
    with open(path, "rb") as file:
        return file.read(8)[4:] == b"TFL3"


def _is_stock_archive(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with tarfile.open(path) as tar:
            members = {member.name.removeprefix("./"): member for member in tar if member.isfile()}
            file = tar.extractfile(members["mod.json"]) if "mod.json" in members else None
            description = json.load(file) if file else None
    except (OSError, EOFError, ValueError, RecursionError, tarfile.TarError, zlib.error):
        return False  # our reader says what is wrong with it
    if isinstance(description, dict):
        return "nodes" in description
    return not _STOCK_LIBRARIES.isdisjoint(members)
