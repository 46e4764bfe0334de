"""Time TVM's own build of each model, without and with the plugin's kernels, beside `qext.compile`.

TVM's executor is called on its own tensors, as `time_evaluator` would. `qext.compile` is timed NumPy in to NumPy out.
The exit code is 1 if a build with the plugin does not give the very bytes of `qext.compile`.
"""

import argparse
import os
import statistics
import sys
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tvm
from numpy.typing import NDArray

import relay_qext as qext
from benchmarks.sets import SETS
from benchmarks.timing import OURS, describe_processor, fix_thread_count, sample_inputs, take_turns
from relay_qext.runtime import tvm_runtime
from relay_qext.target.parsing import parse_target

_STOCK, _PLUGIN = "stock TVM", "with plugin"
_LINE = "{:<46}{:>12}{:>13}{:>14}{:>18}  {}".format

Built = tuple[Callable[[], object], list[NDArray[Any]]]  # a run, and the outputs of the first


def build_with_relax(module: Any, target: Any, inputs: Sequence[NDArray[Any]]) -> Built:
    main = tvm.relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())["main"]
    run = partial(main, *map(tvm.runtime.tensor, inputs))
    result = run()
    return run, [output.numpy() for output in ([result] if hasattr(result, "numpy") else result)]


def build_with_relay(module: Any, target: Any, inputs: Sequence[NDArray[Any]]) -> Built:
    from tvm.contrib.graph_executor import GraphModule

    executor = GraphModule(tvm.relay.build(module, target)["default"](tvm.cpu()))
    for index, array in enumerate(inputs):
        executor.set_input(index, array)
    run = tvm_runtime.bind(executor.module["run"])
    run()
    return run, [executor.get_output(index).numpy() for index in range(executor.get_num_outputs())]


def measure(path: Path, with_stock: bool, threads: int, rounds: int) -> tuple[float, bool]:
    """Prints the model's line. Returns the plugin's time over that of `qext.compile`, and whether their bytes agree."""
    build = {"relax": build_with_relax, "relay": build_with_relay}[tvm_runtime.NAME]
    (module, states), model, target = qext.frontend.from_tflite(path), qext.compile(path), parse_target().tvm_target
    inputs = sample_inputs(model)
    expected = [*model.run(*inputs), *model.read_state().values()]
    runs: dict[str, Callable[[], object]] = {OURS: partial(model.run, *inputs)}
    with tvm.transform.PassContext(opt_level=3):
        if with_stock:
            runs[_STOCK], _ = build(module, target, [*inputs, *states.values()])
        with qext.installed():
            runs[_PLUGIN], outputs = build(module, target, [*inputs, *states.values()])
    is_equal = [output.tobytes() for output in outputs] == [output.tobytes() for output in expected]
    race = take_turns({name: timeit.Timer(run) for name, run in runs.items()}, threads, rounds)
    times = [f"{race.seconds(name) * 1e6:.1f}" if name in runs else "-" for name in (_STOCK, _PLUGIN, OURS)]
    ratio = race.speed_up(_PLUGIN)
    print(_LINE(path.stem, *times, f"{ratio:.2f}", "equal" if is_equal else "DIFFER"), flush=True)
    return ratio, is_equal


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plugin", description=__doc__)
    parser.add_argument("names", nargs="*", default=["core"], help=f"sets ({', '.join(SETS)}, all) or models")
    parser.add_argument("--models", default=os.environ.get("QEXT_MODELS"), help="their folder; default: QEXT_MODELS")
    parser.add_argument("--without-stock", action="store_true", help="skip the canonical build, which can take minutes")
    parser.add_argument("--rounds", type=int, default=31, help="turns of about 10 ms each; default: 31")
    arguments = parser.parse_args()
    if not arguments.models:
        parser.error("name the folder of models with --models, or set QEXT_MODELS")
    folder, threads = Path(arguments.models), fix_thread_count()
    sets = SETS | {"all": tuple(sorted(path.stem for path in folder.glob("*.tflite")))}
    paths = [folder / f"{model}.tflite" for name in arguments.names for model in sets.get(name, [name])]
    if missing := [path.stem for path in paths if not path.is_file()]:
        parser.error(f"{folder} has no {', '.join(missing)}")
    os.environ["TOPHUB_LOCATION"] = "NONE"  # or relay.build tries a download

    print(f"Microseconds a run. TVM {tvm.__version__}, {describe_processor(threads)}")
    print(_LINE("model", _STOCK, _PLUGIN, "qext.compile", "plugin / compile", "bytes"))
    results = [measure(path, not arguments.without_stock, threads, arguments.rounds) for path in paths]
    ratios, agreements = zip(*results, strict=True)
    print(f"plugin / compile: geometric mean {statistics.geometric_mean(ratios):.2f}, greatest {max(ratios):.2f}")
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
