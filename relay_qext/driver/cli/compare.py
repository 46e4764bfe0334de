"""`tvmc compare`: why a model gives other answers on a board than on a laptop."""

import argparse

from relay_qext.driver.cli import flags
from relay_qext.driver.cli.arrays import read_inputs
from relay_qext.driver.cli.terminal import print_result, progress_line

SUMMARY = "find the first layer in which two arithmetics differ, and what that does to the outputs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] FILE"
    parser.add_argument("file", metavar="FILE", help="the TFLite model")
    parser.add_argument(
        "--arithmetic",
        nargs=2,
        default=["micro", "xnnpack"],
        metavar="NAME",
        help="two of reference, xnnpack and micro (default: micro xnnpack, a microcontroller and a laptop)",
    )
    flags.add_input_flags(parser, runs=16)
    flags.add_graph_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    inputs = read_inputs(arguments.inputs) if arguments.inputs else None

    from relay_qext.driver.compare.runs import compare_with
    from relay_qext.driver.compiler import CompileOptions

    first, second = (str(flags.checked_arithmetic(name)) for name in arguments.arithmetic)
    with progress_line() as progress:
        options = CompileOptions(shape_dict=arguments.input_shapes, signature=arguments.signature, progress=progress)
        comparison = compare_with(
            arguments.file, first, second, options, inputs=inputs, seed=arguments.seed, runs=arguments.runs
        )
    print_result(comparison)
    return 0 if comparison.same else 1
