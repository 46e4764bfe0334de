"""Times models in this process, at TVM_NUM_THREADS, and prints one line of JSON for each.

TVM reads its thread count once, and the two hosts cannot share a process, so each row of the report gets its own.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks.peak import peak_loop
from benchmarks.timing import PEAK, describe_processor, fix_thread_count, race, tensor_shapes, timed_compile
from relay_qext.frontend.reader import read_model
from relay_qext.graph import DTYPES, TensorType
from relay_qext.runtime import Model


def most_live_bytes(path: Path, model: Model) -> int:
    """The most bytes that the file's tensors need at once when its operators run in order, state included."""
    subgraph = read_model(path).subgraphs[0]
    shapes = tensor_shapes(path, model)
    end = len(subgraph.operators)
    written_at = {tensor: operator.index for operator in subgraph.operators for tensor in operator.outputs}
    last_read_at = {
        tensor: operator.index for operator in subgraph.operators for tensor in filter(None, operator.inputs)
    }
    last_read_at |= dict.fromkeys(subgraph.outputs, end)
    live = np.zeros(end + 1, np.int64)
    for tensor in last_read_at:
        if tensor.data is None and not tensor.is_variable and tensor.dtype in DTYPES:
            size = TensorType(shapes.get(tensor.index, tensor.shape), tensor.dtype).nbytes
            live[written_at.get(tensor, 0) : last_read_at[tensor] + 1] += size
    return max(1, int(live.max()) + sum(state.nbytes for state in model.read_state().values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--target")
    parser.add_argument("--rounds", type=int, required=True)
    arguments = parser.parse_args()
    threads = fix_thread_count()
    peak, peak_multiply_adds = peak_loop(arguments.target) or (None, 0)
    for path in arguments.paths:
        model, compile_seconds = timed_compile(path, arguments.target)
        result = race(model, path, threads, arguments.rounds, peak)
        multiply_adds = sum(step.multiply_adds for step in model.manifest.steps)
        measurement = {
            "model": path.stem,
            "processor": describe_processor(threads),
            "compile_seconds": compile_seconds,
            "seconds": {name: result.seconds(name) for name in result.rounds},
            "speed_up": min(map(result.speed_up, result.rivals), default=None),
            "arena_ratio": model.manifest.arena_bytes / most_live_bytes(path, model),
            "peak": peak and peak_multiply_adds / result.seconds(PEAK),
            "share_of_peak": peak and result.speed_up(PEAK) * multiply_adds / (peak_multiply_adds * threads),
        }
        print(json.dumps(measurement), flush=True)


if __name__ == "__main__":
    main()
