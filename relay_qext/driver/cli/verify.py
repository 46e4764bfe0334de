"""`tvmc verify`: compare a compiled model with the interpreter."""

import argparse

from relay_qext.driver.cli import flags
from relay_qext.driver.cli.arrays import read_inputs
from relay_qext.driver.cli.terminal import progress_line
from relay_qext.errors import Error

SUMMARY = "compare a model, layer by layer, with LiteRT's reference kernels"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] FILE"
    parser.add_argument("file", metavar="FILE", help="the TFLite model")
    parser.add_argument("-i", "--inputs", metavar="FILE", help="an .npz or .npy, as for run (default: seeded inputs)")
    parser.add_argument("--seed", type=flags.integer_from_zero, default=0, help="for the inputs (default: 0)")
    parser.add_argument(
        "--runs", type=flags.integer_from_one, default=4, metavar="N", help="invocations in a row (default: 4)"
    )
    flags.add_model_flags(parser)
    flags.add_refusals(parser, flags.RPC_REFUSALS)


def execute(arguments: argparse.Namespace) -> int:
    target = flags.joined_target(arguments)
    inputs = read_inputs(arguments.inputs) if arguments.inputs else None

    from relay_qext.driver.compiler import CompileOptions
    from relay_qext.driver.verify.comparison import verify_with

    with progress_line() as progress:
        options = CompileOptions(
            target=target, shape_dict=arguments.input_shapes, signature=arguments.signature, progress=progress
        )
        report = verify_with(arguments.file, options, inputs=inputs, seed=arguments.seed, runs=arguments.runs)
    if report.no_reference:
        raise Error(str(report))
    print(report)
    return 0 if report.ok else 1
