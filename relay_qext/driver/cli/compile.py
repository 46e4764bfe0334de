"""`tvmc compile`: a TFLite model in, an archive out."""

import argparse
import difflib
import os
import re
from typing import TYPE_CHECKING, Any

from relay_qext.driver.cli import executors, flags
from relay_qext.driver.cli.terminal import print_note, print_result, progress_line
from relay_qext.errors import ArchiveError, Error, UnsupportedError
from relay_qext.graph.names import printable

if TYPE_CHECKING:
    from relay_qext.backend.standalone.library import StandaloneLibrary

SUMMARY = "compile a TFLite model into an archive"

_DUMP_FORMATS = ("relay", "relax", "tir", "ll", "asm", "cl", "cu")
_DEFAULT_LAYOUT_OPERATORS = ["qext.conv2d"]
_LAYOUT = re.compile(r"([A-Z][A-Za-z0-9]*)(?::([A-Z][A-Za-z0-9]*|default))?")
_OPERATOR = re.compile(r"(relax\.)?(image|nn|qext|qnn|vision)\.\w+")
_REFUSALS = {"--tuning-records": "the kernels need no tuning, so leave it out"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] FILE"
    parser.add_argument("file", metavar="FILE", nargs="?", help="the TFLite model")
    parser.add_argument("-o", "--output", default="module.tar", help="the archive to write (default: module.tar)")
    parser.add_argument(
        "-f",
        "--output-format",
        type=_output_format,
        default="so",
        metavar="FORMAT",
        help="so (the default), or standalone: a C header and an object that need no TVM",
    )
    parser.add_argument("--module-name", metavar="NAME", help="names a standalone library's files and functions")
    flags.add_model_flags(parser, several_signatures=True)
    parser.add_argument(
        "--carry", action="store_true", help="keep as state each input that an output updates, such as a cache"
    )
    parser.add_argument(
        "--carry-pair",
        action="append",
        nargs=2,
        metavar=("INPUT", "OUTPUT"),
        help="keep this output as state, in place of this input",
    )
    flags.add_arithmetic_flag(parser)
    parser.add_argument(
        "-O", "--opt-level", type=int, choices=range(4), default=3, help="0 uses no tuned kernels (default: 3)"
    )
    flags.add_cross_compiler_flags(parser, links_for="the target")
    parser.add_argument(
        "--desired-layout",
        nargs="+",
        default=[],
        metavar="LAYOUT",
        help="such as NCHW or NHWC:HWIO; inputs keep theirs",
    )
    parser.add_argument(
        "--desired-layout-ops", nargs="+", default=[], metavar="OP", help="the operators to convert (default: conv2d)"
    )
    parser.add_argument(
        "--dump-code",
        type=_dump_formats,
        default=(),
        metavar="FORMATS",
        help=f"also write ARCHIVE.FORMAT for each of {','.join(_DUMP_FORMATS)}",
    )
    parser.add_argument(
        "--pass-config", action="append", type=_setting, default=[], metavar="KEY=VALUE", help="a TVM pass option"
    )
    parser.add_argument(
        "--disabled-pass",
        action="extend",
        type=flags.comma_separated,
        default=[],
        metavar="NAMES",
        help="passes to skip, such as qext.TunedKernels",
    )
    executors.add_flags(parser)
    flags.add_refusals(parser, _REFUSALS)


def execute(arguments: argparse.Namespace) -> int:
    path = arguments.file or _take_swallowed_file(arguments)
    layouts = _desired_layouts(arguments.desired_layout, arguments.desired_layout_ops)
    executors.check_flags(arguments)
    target = flags.joined_target(arguments)
    is_standalone = arguments.output_format == "standalone"
    if arguments.module_name is not None and not is_standalone:
        raise UnsupportedError("--module-name names a standalone library, so it needs -f standalone")
    signatures = list(dict.fromkeys(arguments.signature or [None]))
    if len(signatures) > 1 and is_standalone:
        raise UnsupportedError("a standalone library holds one signature; compile each with its own --module-name")
    if arguments.carry and arguments.carry_pair:
        raise argparse.ArgumentTypeError("--carry finds the pairs and --carry-pair names them, so give only one")

    from relay_qext.backend import backend_for
    from relay_qext.driver.compiler import CompileOptions, compile_signatures
    from relay_qext.driver.standalone import compile_standalone
    from relay_qext.frontend.installation import untuned_note
    from relay_qext.runtime.executor.shared_object import find_compiler
    from relay_qext.runtime.files import write_atomically

    # A compile can take a minute, so first find the mistakes that would only show at its end.
    if not is_standalone and backend_for(target).target.is_microcontroller:
        raise UnsupportedError("a microcontroller cannot load an archive; add -f standalone for a header and an object")
    if arguments.cross_compiler or (backend_for(target).needs_c_compiler and not is_standalone):
        find_compiler(arguments.cross_compiler)
    _check_destination(arguments.output, path)
    if flags.lists_qext(arguments.target):
        backend = backend_for(target)
        if not backend.links_regions and "llvm" in arguments.target:
            print_note(untuned_note(backend.target.text))

    dumps: dict[str, str] = {}
    with progress_line() as progress, _pass_context(arguments):
        options = CompileOptions(
            target=target,
            shape_dict=arguments.input_shapes,
            signature=signatures[0],
            carry=dict(arguments.carry_pair or ()) or arguments.carry,
            arithmetic=flags.checked_arithmetic(arguments.arithmetic),
            desired_layouts=layouts,
            progress=progress,
            dump=dumps.__setitem__,
            dump_formats=arguments.dump_code,
        )
        if is_standalone:
            name = "model" if arguments.module_name is None else arguments.module_name
            library = compile_standalone(
                path, name, options, arguments.cross_compiler, arguments.cross_compiler_options
            )
            library.save(arguments.output)
        else:
            model = compile_signatures(path, signatures, options)
            options.announce("linking")
            model.save(arguments.output, arguments.cross_compiler, arguments.cross_compiler_options)
    for dump_format, text in dumps.items():
        with write_atomically(f"{arguments.output}.{dump_format}") as file:
            file.write(text.encode())
    if is_standalone:
        writes_to_standard_output = os.path.realpath(arguments.output) == os.path.realpath("/dev/stdout")
        for line in _footprint(library):
            (print_note if writes_to_standard_output else print_result)(line)
    return 0


def _footprint(library: "StandaloneLibrary") -> list[str]:
    peak = library.program.peak_layer
    arena = f"arena: {library.arena_bytes:,} bytes" + (f", at its peak in {printable(peak)}" if peak else "")
    if library.stack_bytes is None:  # link-time optimization has put off making machine code
        return [arena]
    return [f"flash: {library.flash_bytes:,} bytes", arena, f"stack: at most {library.stack_bytes:,} bytes"]


def _take_swallowed_file(arguments: argparse.Namespace) -> str:
    """Take FILE back from a flag with several values, to which argparse has given every word that follows it."""
    for words, pattern in ((arguments.desired_layout, _LAYOUT), (arguments.desired_layout_ops, _OPERATOR)):
        if len(words) > 1 and (not pattern.fullmatch(words[-1]) or os.path.isfile(words[-1])):
            return str(words.pop())
    raise argparse.ArgumentTypeError("the following arguments are required: FILE")


def _desired_layouts(words: list[str], operators: list[str]) -> dict[str, list[str]] | None:
    if not words:
        if operators:
            raise argparse.ArgumentTypeError("--desired-layout-ops needs --desired-layout")
        return None
    layouts = []
    for word in words:
        if not (match := _LAYOUT.fullmatch(word)):
            raise argparse.ArgumentTypeError(f"--desired-layout: expected a layout such as NCHW, got {word!r}")
        layouts.append([match[1], match[2] or "default"])
    for operator in operators:
        if not _OPERATOR.fullmatch(operator):
            raise argparse.ArgumentTypeError(f"--desired-layout-ops: expected a name like qnn.conv2d, got {operator!r}")
    # Scripts name Relay's quantized operators, and ours stand in their place.
    operators = [re.sub(r"^qnn\.", "qext.", operator) for operator in operators] or _DEFAULT_LAYOUT_OPERATORS
    if len(layouts) not in (1, len(operators)):
        raise argparse.ArgumentTypeError("--desired-layout takes one layout, or one for each of --desired-layout-ops")
    if len(layouts) == 1:
        return dict.fromkeys(operators, layouts[0])
    return dict(zip(operators, layouts, strict=True))


def _check_destination(output: str, source: str) -> None:
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise ArchiveError(f"cannot write {output!r}: its folder does not exist")
    if os.path.isdir(output):
        raise ArchiveError(f"cannot write {output!r}: it is a folder")
    if os.path.realpath(output) == os.path.realpath(source):
        raise ArchiveError(f"cannot write {output!r}: it is the model itself")


def _pass_context(arguments: argparse.Namespace) -> Any:
    from tvm.ir.transform import PassContext

    known_keys = list(map(str, PassContext.list_configs().keys()))
    config = {_current_key(key, known_keys): value for key, value in arguments.pass_config}
    for key, value in config.items():
        _check_known("--pass-config", key, known_keys)
        try:
            PassContext(config={key: value})
        except (RuntimeError, TypeError, ValueError, AttributeError):
            raise Error(f"--pass-config: {value!r} is not a valid value for {key}") from None
    for name in arguments.disabled_pass:
        check_pass_name(name)
    return PassContext(opt_level=arguments.opt_level, config=config, disabled_pass=arguments.disabled_pass)


def check_pass_name(name: str) -> None:
    """TVM ignores a name that it does not know, so a misspelling would silently disable nothing."""
    from relay_qext.driver.disabled_passes import PASS_NAMES
    from relay_qext.runtime.tvm_runtime import global_function_names

    stock_common = [function.rpartition(".")[2] for function in global_function_names() if ".transform." in function]
    prefix, _, bare_name = name.rpartition(".")
    if prefix == "qext":
        _check_known("--disabled-pass", name, [f"qext.{ours}" for ours in PASS_NAMES])
    elif prefix:
        _check_known("--disabled-pass", bare_name, stock_common)
    else:
        _check_known("--disabled-pass", name, [*stock_common, *PASS_NAMES])


def _current_key(key: str, known_keys: list[str]) -> str:
    """This TVM's spelling of a pass option. Prefixes have changed between releases, as from `tir.` to `tirx.`.

    If exactly one known key differs from `key` in no more than its prefix, that one is meant.
    """
    namesakes = [known for known in known_keys if known.partition(".")[2] == key.partition(".")[2]]
    return namesakes[0] if len(namesakes) == 1 else key


def _check_known(flag: str, name: str, names: list[str]) -> None:
    if name not in names:
        nearest = difflib.get_close_matches(name, names, n=1)
        advice = f"; did you mean {nearest[0]!r}?" if nearest else ""
        raise Error(f"{flag}: this TVM does not know {name!r}{advice}")


def _setting(text: str) -> tuple[str, bool | int | str]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    if value.lower() in ("true", "false"):
        return key, value.lower() == "true"
    return key, int(value) if value.removeprefix("-").isdecimal() else value


def _dump_formats(text: str) -> tuple[str, ...]:
    formats = tuple(dict.fromkeys(flags.comma_separated(text)))
    for name in formats:
        if name not in _DUMP_FORMATS:
            raise argparse.ArgumentTypeError(f"unknown format {name!r}; choose from {', '.join(_DUMP_FORMATS)}")
    return formats


def _output_format(name: str) -> str:
    if name not in ("so", "standalone"):
        raise UnsupportedError(f"-f/--output-format {name} is not supported: the formats are so and standalone")
    return name
