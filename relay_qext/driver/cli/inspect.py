"""`tvmc inspect`: list or draw what a model holds, or print one of its tensors."""

import argparse

from relay_qext.driver.cli import flags
from relay_qext.driver.cli.arrays import read_inputs
from relay_qext.driver.cli.terminal import print_result

SUMMARY = "list a model's inputs, outputs and layers and what is unsupported, or print one tensor"

_FLAG_NEEDED_BY = {"call_graph": "dot", "dequantize": "tensor", "inputs": "tensor"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] FILE"
    parser.add_argument("file", metavar="FILE", help="a TFLite model, or the output of tvmc compile")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the listing as JSON")
    form.add_argument("--dot", action="store_true", help="print the graph for Graphviz")
    form.add_argument("--tensor", metavar="NAME", help="print the values of this tensor, which may be given as %%INDEX")
    parser.add_argument("--call-graph", action="store_true", help="with --dot: the calls between subgraphs")
    parser.add_argument("--dequantize", action="store_true", help="with --tensor: the real values")
    parser.add_argument("-i", "--inputs", metavar="FILE", help="with --tensor: an .npz or .npy (default: made up)")
    flags.add_graph_flags(parser)
    flags.add_arithmetic_flag(parser)


def execute(arguments: argparse.Namespace) -> int:
    for flag, needed in _FLAG_NEEDED_BY.items():
        if getattr(arguments, flag) and getattr(arguments, needed) in (None, False):
            raise argparse.ArgumentTypeError(f"--{flag.replace('_', '-')} needs --{needed}")

    from relay_qext.driver.inspection import format_tensor, inspect

    selection = {"shape_dict": arguments.input_shapes, "signature": arguments.signature}
    if arguments.arithmetic is not None:
        selection["arithmetic"] = flags.checked_arithmetic(arguments.arithmetic)
    if arguments.tensor is not None:
        inputs = read_inputs(arguments.inputs) if arguments.inputs else None
        print_result(
            format_tensor(arguments.file, arguments.tensor, dequantize=arguments.dequantize, inputs=inputs, **selection)
        )
        return 0
    summary = inspect(arguments.file, **selection)
    if arguments.dot:
        print_result(summary.to_dot(call_graph=arguments.call_graph))
    else:
        print_result(summary.to_json() if arguments.json else summary)
    return 0
