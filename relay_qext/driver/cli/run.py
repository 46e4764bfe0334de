"""`tvmc run`: run an archive, and save, rank, time or profile the result."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from relay_qext.driver.cli import flags, rpc, tables
from relay_qext.driver.cli.arrays import read_inputs, write_outputs
from relay_qext.driver.cli.terminal import print_note, print_result
from relay_qext.driver.samples import draw_sample, usual_range
from relay_qext.errors import InputError, UnsupportedError
from relay_qext.runtime import TensorInfo
from relay_qext.runtime.archive import read_archive
from relay_qext.runtime.executor import EXECUTORS, executor_for
from relay_qext.runtime.inputs import match_inputs
from relay_qext.runtime.manifest import Manifest
from relay_qext.runtime.model import from_archive
from relay_qext.runtime.remote import Board, Farm, check_is_for_a_cpu
from relay_qext.runtime.timing import time_runs, time_steps

SUMMARY = "run a compiled archive"

_SECONDS_PER_SAMPLE = 0.01

_Timer: TypeAlias = Callable[..., list[float]]
_Results: TypeAlias = tuple[list[NDArray[Any]], list[str]]  # the outputs, and the tables of times


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] ARCHIVE"
    parser.add_argument("archive", metavar="ARCHIVE", help="the output of tvmc compile")
    parser.add_argument("-i", "--inputs", metavar="FILE", help="an .npz keyed by tensor name, or one input's .npy")
    parser.add_argument("-o", "--outputs", metavar="FILE", help="an .npz to write, keyed output_0, output_1, ...")
    parser.add_argument("--signature", metavar="KEY", help="which of the archive's to run (default: the first)")
    parser.add_argument(
        "--device", type=_device, metavar="DEVICE", help="cpu, cl or cuda; the archive's target decides"
    )
    parser.add_argument(
        "--fill-mode", choices=("zeros", "ones", "random"), help="for inputs that are not given (default: random)"
    )
    parser.add_argument(
        "--print-top", type=flags.integer_from_one, metavar="N", help="print the first output's top indices and values"
    )
    parser.add_argument("--print-time", action="store_true", help="print the time of a run")
    parser.add_argument("--profile", action="store_true", help="print each layer's time and kernel")
    parser.add_argument("--repeat", type=flags.integer_from_one, metavar="N", help="timing samples (default: 10)")
    parser.add_argument(
        "--number", type=flags.integer_from_one, metavar="N", help="runs in each sample (default: 10 ms of them)"
    )
    parser.add_argument("--end-to-end", action="store_true", help="also time the copying of inputs and outputs")
    rpc.add_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    farm = rpc.open_farm(arguments)
    outputs, times = _run_on_farm(farm, arguments) if farm else _run_here(arguments)
    if arguments.outputs:
        write_outputs(arguments.outputs, outputs)
    for table in times:
        print_result(table)
    if arguments.print_top and outputs:
        print_result(tables.top_values(outputs[0], arguments.print_top))
    return 0


def _run_here(arguments: argparse.Namespace) -> _Results:
    model = from_archive(read_archive(arguments.archive).only(arguments.signature))
    _check_device(arguments.device, model.manifest)
    inputs = _gather_inputs(model.inputs, arguments.inputs, arguments.fill_mode)
    outputs = model.run(*inputs)
    return outputs, _timing_tables(
        model.manifest, partial(time_runs, model, inputs), partial(time_steps, model, inputs), arguments
    )


def _run_on_farm(farm: Farm, arguments: argparse.Namespace) -> _Results:
    archive = read_archive(arguments.archive).only(arguments.signature)
    check_is_for_a_cpu(archive.manifest)
    _check_device(arguments.device, archive.manifest)
    inputs = _gather_inputs([slot.tensor for slot in archive.manifest.inputs], arguments.inputs, arguments.fill_mode)

    def job(board: Board) -> _Results:
        model = board.load(archive)
        outputs = model.run(*inputs)
        return outputs, _timing_tables(
            model.manifest, partial(model.time_runs, inputs), partial(model.time_steps, inputs), arguments
        )

    return farm.run(job, arguments.archive)


def _gather_inputs(tensors: list[TensorInfo], path: str | None, fill_mode: str | None) -> Sequence[NDArray[Any]]:
    given = {} if path is None else read_inputs(path)
    if isinstance(given, np.ndarray):
        if len(tensors) != 1:
            raise InputError(f"{path!r} holds one array, but the model has {len(tensors)} inputs; use an .npz file")
        given = {tensors[0].name: given}
    # An input that the file lacks is probably a mistake, so it is filled in only if --fill-mode is given.
    absent = [tensor for tensor in tensors if tensor.name not in given] if path is None or fill_mode else []
    generator = np.random.default_rng(0)
    filled = {tensor.name: _fill(tensor, fill_mode or "random", generator) for tensor in absent}
    inputs = match_inputs(tensors, (), given | {name: array for name, (array, _) in filled.items()})
    for name, (_, description) in filled.items():
        print_note(f"input {name!r} was not given, and is filled with {description}")
    return inputs


def _fill(tensor: TensorInfo, mode: str, generator: np.random.Generator) -> tuple[NDArray[Any], str]:
    if mode != "random":
        return np.full(tensor.shape, 1 if mode == "ones" else 0, tensor.dtype), mode
    low, high = usual_range(tensor)
    return draw_sample(tensor, low, high, generator), f"random values from {low:g} to {high:g}"


def _timing_tables(
    manifest: Manifest, run_timer: _Timer, step_timer: _Timer, arguments: argparse.Namespace
) -> list[str]:
    # A flag that says how to time implies --print-time, unless --profile is there to use it.
    has_timing_flag = arguments.repeat or arguments.number or arguments.end_to_end
    print_time = arguments.print_time or (has_timing_flag and not arguments.profile)
    if not (print_time or arguments.profile):
        return []
    repeat = arguments.repeat or 10
    number = arguments.number
    if number is None:
        seconds = min(run_timer(repeat=2, number=1, end_to_end=arguments.end_to_end))
        number = max(1, round(_SECONDS_PER_SAMPLE / max(seconds, 1e-5)))
    texts = []
    if arguments.profile:
        texts.append(tables.profile(manifest.steps, step_timer(repeat=repeat * number)))
    if print_time:
        texts.append(tables.time_summary(run_timer(repeat=repeat, number=number, end_to_end=arguments.end_to_end)))
    return texts


def _device(device: str) -> str:
    *others, last = dict.fromkeys(executor.device_name for executor in EXECUTORS.values())
    if device not in (*others, last):
        raise UnsupportedError(f"--device {device} is not supported: the devices are {', '.join(others)} and {last}")
    return device


def _check_device(device: str | None, manifest: Manifest) -> None:
    if device and device != executor_for(manifest).device_name:
        raise UnsupportedError(f"--device {device} cannot run an archive that was compiled for {manifest.target!r}")
