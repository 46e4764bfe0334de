"""Flags and value syntaxes that several commands share. A malformed value raises argparse's `ArgumentTypeError`."""

import argparse
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from relay_qext.errors import InputError, UnsupportedError
from relay_qext.target.split_form import LLVM_OPTIONS, join_target

_DOCUMENTED_LLVM_OPTIONS = ("mcpu", "mtriple", "mattr")
_LEADING_QEXT = re.compile(r"\s*qext\s*(,\s*|$)")
_TARGET_LIST = re.compile(r"\s*[\w-]+\s*,|[^{]*,\s+\w")
_SHAPE = re.compile(r"[\s,]*(.+?):\s*\[([^\[\]]*)\](?=[\s,]|$)", re.DOTALL)


def add_cross_compiler_flags(parser: argparse.ArgumentParser, links_for: str) -> None:
    parser.add_argument("--cross-compiler", metavar="COMMAND", help=f"the C compiler that links for {links_for}")
    parser.add_argument("--cross-compiler-options", metavar="OPTIONS", default="", help="its extra arguments")


def add_model_flags(
    parser: argparse.ArgumentParser, default_signature: str = "the first subgraph", several_signatures: bool = False
) -> None:
    """The flags that say which graph to compile, and for what."""
    parser.add_argument(
        "--target", help="such as '[qext,] llvm -mcpu=haswell', or JSON (default: this CPU; plain llvm is any CPU)"
    )
    for option, value_type in LLVM_OPTIONS.items():
        parser.add_argument(
            f"--target-llvm-{option}",
            metavar=option.upper(),
            type=integer_from_zero if value_type is int else str,
            help=f"the same as -{option} in --target" if option in _DOCUMENTED_LLVM_OPTIONS else argparse.SUPPRESS,
        )
    add_graph_flags(parser, default_signature, several_signatures)


def add_graph_flags(
    parser: argparse.ArgumentParser, default_signature: str = "the first subgraph", several_signatures: bool = False
) -> None:
    parser.add_argument("--model-format", type=_tflite_only, help="only tflite; the file's content decides anyway")
    parser.add_argument("--input-shapes", type=_parse_shapes, metavar="SHAPES", help="such as 'a:[8,640] b:0:[8,2]'")
    parser.add_argument(
        "--signature",
        metavar="KEY",
        action="append" if several_signatures else "store",
        help=f"the signature to use{', once for each' if several_signatures else ''} (default: {default_signature})",
    )


def add_arithmetic_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--arithmetic",
        metavar="NAME",
        help="whose bytes to give: reference (LiteRT's reference kernels), xnnpack (LiteRT's default interpreter) or "
        "micro (TFLite Micro) (default: reference, or micro for a file that only TFLite Micro runs)",
    )


def add_input_flags(parser: argparse.ArgumentParser, runs: int) -> None:
    parser.add_argument("-i", "--inputs", metavar="FILE", help="an .npz or .npy, as for run (default: seeded inputs)")
    parser.add_argument("--seed", type=integer_from_zero, default=0, help="for the inputs (default: 0)")
    parser.add_argument(
        "--runs", type=integer_from_one, default=runs, metavar="N", help=f"invocations in a row (default: {runs})"
    )


def add_refusals(parser: argparse.ArgumentParser, reasons: Mapping[str, str]) -> None:
    """Recognise flags of TVM's own tvmc that cannot be honoured, so as to say why."""

    class Refuse(argparse.Action):
        def __call__(self, *_: object, **__: object) -> NoReturn:
            flag = self.option_strings[0]
            raise UnsupportedError(f"{flag} is not supported: {reasons[flag]}")

    for flag in reasons:
        parser.add_argument(flag, action=Refuse, nargs="?", help=argparse.SUPPRESS)


def lists_qext(target: str | None) -> bool:
    return bool(_LEADING_QEXT.match(target or ""))


def without_qext(target: str | None) -> str | None:
    """The rest of a list such as `qext, llvm`. None, which means this CPU, if there is no more."""
    match = _LEADING_QEXT.match(target or "")
    return match.string[match.end() :] or None if match else target


def joined_target(arguments: argparse.Namespace) -> str | dict[str, Any]:
    """`--target` without a leading `qext`, and with the options of the split form added."""
    target = without_qext(arguments.target)
    if _TARGET_LIST.match(target or ""):
        raise UnsupportedError(
            f"--target {arguments.target!r}: a list is qext and then one target; "
            "for other code generators on TVM 0.19, add --executor graph"
        )
    values = {option: getattr(arguments, f"target_llvm_{option.replace('-', '_')}") for option in LLVM_OPTIONS}
    given = {option: value for option, value in values.items() if value is not None}
    try:
        return join_target(target, given)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def integer_from_zero(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def integer_from_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, got {text!r}")
    return int(text)


def checked_arithmetic(text: str | None) -> str | None:
    """The table needs TVM, so this is for a command that has started, and not for the parser."""
    from relay_qext.frontend.arithmetic import arithmetic_named

    try:
        return None if text is None else arithmetic_named(text).name
    except InputError as error:
        raise argparse.ArgumentTypeError(f"--arithmetic: {error}") from None


def comma_separated(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _tflite_only(name: str) -> str:
    if name.lower() != "tflite":
        raise UnsupportedError(f"--model-format {name} is not supported: only TFLite models are compiled")
    return name


def _parse_shapes(text: str) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    rest = text
    while rest.strip() or not shapes:
        match = _SHAPE.match(rest)
        if not match:
            raise argparse.ArgumentTypeError(f"expected 'name:[1,640] other:[1,2]', got {text!r}")
        name, extents = match.groups()
        if name in shapes:
            raise argparse.ArgumentTypeError(f"{name!r} is given twice")
        shapes[name] = tuple(map(integer_from_zero, comma_separated(extents)))
        rest = rest[match.end() :]
    return shapes
