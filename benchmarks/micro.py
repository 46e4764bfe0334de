"""Instructions of one `net_invoke` under QEMU, which are not cycles, with flash, arena and stack."""

import argparse
import os
import statistics
import sys
from pathlib import Path

import numpy as np

from relay_qext.backend.standalone.emulator import EmulatedExecutor, EmulatedWorkspace, board_for
from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.samples import draw_sample, usual_range
from relay_qext.driver.standalone import compile_for_board
from relay_qext.errors import Error
from relay_qext.frontend.arithmetic import ARITHMETICS
from relay_qext.target.parsing import parse_target

CORES = {name: f"llvm -mcpu=cortex-{name}" for name in ("m0", "m3", "m4", "m7", "m33", "m55", "m85")}
CORES["rv32"] = "llvm -mtriple=riscv32-unknown-elf -mattr=+m,+c"

# The instructions of one inference by TFLite Micro with CMSIS-NN. They are quoted, not measured here.
CMSIS_NN = {
    "mlperf_tiny_kws_int8": {"m4": 7_841_760, "m55": 1_781_625},
    "mlperf_tiny_vww_int8": {"m4": 24_725_240, "m55": 6_438_719},
    "mlperf_tiny_resnet8_int8": {"m4": 29_870_640, "m55": 4_807_062},
    "mlperf_tiny_anomaly_int8": {"m4": 579_920, "m55": 147_562},
}

_LINE = "{:<36} {:<4} {:>13} {:>11} {:>6} {:>10} {:>10} {:>9} {:>6} {:>6}".format
_HEADINGS = "model", "core", "instructions", "CMSIS-NN", "ratio", "flash", "over file", "arena", "stack", "bound"
_LAYER_LINE = "{:>13} {:>6} {:>8}  {:<44} {}".format


def load(path: Path, core: str, arithmetic: str, with_steps: bool) -> tuple[EmulatedExecutor, EmulatedWorkspace]:
    """The library on its board, with seeded inputs in its arena."""
    board = board_for(parse_target(CORES[core]))
    executor = compile_for_board(path, CompileOptions(CORES[core], arithmetic=arithmetic), board, with_steps)
    workspace, generator = executor.new_workspace(), np.random.default_rng(0)
    workspace.store(
        [draw_sample(slot.tensor, *usual_range(slot.tensor), generator) for slot in executor.manifest.inputs]
    )
    return executor, workspace


def print_totals(path: Path, core: str, arithmetic: str) -> float | None:
    """Returns how many times more instructions CMSIS-NN takes, if that is known."""
    executor, workspace = load(path, core, arithmetic, with_steps=False)
    library, instructions = executor.library, workspace.execute()
    theirs = CMSIS_NN.get(path.stem, {}).get(core)
    comparison = (f"{theirs:,}", f"{theirs / instructions:.2f}") if theirs else ("-", "-")
    memory = library.flash_bytes, library.flash_bytes - path.stat().st_size, library.arena_bytes
    sizes = (f"{size:,}" for size in (*memory, workspace.used_stack_bytes, library.stack_bytes))
    print(_LINE(path.stem, core, f"{instructions:,}", *comparison, *sizes), flush=True)
    return theirs / instructions if theirs else None


def print_layers(path: Path, core: str, arithmetic: str) -> None:
    executor, workspace = load(path, core, arithmetic, with_steps=True)
    counts = workspace.count_steps()
    print(f"\n{path.stem} on {core}: {sum(counts):,} instructions")
    print(_LAYER_LINE("instructions", "share", "per MAC", "kernel", "layer"))
    for step, count in zip(executor.manifest.steps, counts, strict=True):
        each = f"{count / step.multiply_adds:.2f}" if step.multiply_adds else "-"
        print(_LAYER_LINE(f"{count:,}", f"{count / sum(counts):.1%}", each, step.kernel, step.layer[:60]), flush=True)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.micro", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CMSIS_NN), help="models or files; default: MLPerf Tiny's four")
    parser.add_argument("--models", default=os.environ.get("QEXT_MODELS"), help="their folder; default: QEXT_MODELS")
    parser.add_argument("--core", action="append", choices=CORES, help="repeatable; default: m0, m4 and m55")
    parser.add_argument("--arithmetic", choices=ARITHMETICS, default="micro", help="default: micro")
    parser.add_argument("--layers", action="store_true", help="count each layer instead")
    arguments = parser.parse_args(argv)
    folder = Path(arguments.models or ".")
    paths = [Path(name) if name.endswith(".tflite") else folder / f"{name}.tflite" for name in arguments.names]
    if missing := [str(path) for path in paths if not path.is_file()]:
        parser.error(f"there is no {', '.join(missing)}; name the folder of models with --models or QEXT_MODELS")

    print("Instructions under QEMU, which are not cycles. CMSIS-NN's are quoted. Sizes are in bytes.")
    if not arguments.layers:
        print(_LINE(*_HEADINGS))
    report, status = print_layers if arguments.layers else print_totals, 0
    for core in arguments.core or ("m0", "m4", "m55"):
        ratios = []
        for path in paths:
            try:
                ratios.append(report(path, core, arguments.arithmetic))
            except Error as error:
                print(f"{path.stem} on {core}: {error}", flush=True)
                status = 1
        if len(known := list(filter(None, ratios))) > 1:
            print(f"{core}: CMSIS-NN takes {statistics.geometric_mean(known):.2f} times as many, by geometric mean")
    return status


if __name__ == "__main__":
    sys.exit(main())
