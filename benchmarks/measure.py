"""What the report says of one model: its times, its shares of the core's peak and bandwidth, and its arena's size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from benchmarks.bandwidth import bytes_to_read, read_loop
from benchmarks.peers import PEERS, Subject
from benchmarks.timing import BANDWIDTH, OURS, PEAK, race, sample_inputs
from relay_qext.graph import DTYPES, TensorType
from relay_qext.runtime import Model


@dataclass(frozen=True)
class Measurement:
    seconds: Mapping[str, float]  # for a run of each contestant that can run the model
    fastest_peer: str | None
    speed_up: float | None  # over that peer
    peak: float | None  # one core's multiply-adds a second
    share_of_peak: float | None
    bandwidth: float | None  # one core's bytes a second, over as many as a decoder must read
    share_of_bandwidth: float | None
    arena_ratio: float


def measure(
    model: Model, subject: Subject, threads: int, rounds: int, peak_loop: tuple[Callable[[], object], int] | None
) -> Measurement:
    peak, peak_multiply_adds = peak_loop or (None, 0)
    limits = {PEAK: peak} if peak else {}
    size = bytes_to_read(subject) if subject.caches and threads == 1 else 0
    if size:
        limits[BANDWIDTH] = read_loop(size, model.manifest.target)
    result = race(model, subject, PEERS, threads, rounds, limits)
    fastest = min(result.peers, key=result.speed_up, default=None)
    multiply_adds = sum(step.multiply_adds for step in model.manifest.steps)
    return Measurement(
        {name: result.seconds(name) for name in (OURS, *result.peers)},
        fastest,
        result.speed_up(fastest) if fastest else None,
        peak_multiply_adds / result.seconds(PEAK) if peak else None,
        result.speed_up(PEAK) * multiply_adds / (peak_multiply_adds * threads) if peak else None,
        size / result.seconds(BANDWIDTH) if size else None,
        result.speed_up(BANDWIDTH) if size else None,
        model.manifest.arena_bytes / most_live_bytes(subject, model),
    )


def most_live_bytes(subject: Subject, model: Model) -> int:
    """The most bytes that the file's tensors need at once when its operators run in order, state included."""
    subgraph = subject.subgraph
    shapes = {} if subject.signature else _shapes_after_a_run(subject, model)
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
    caches = subject.caches  # they are counted already, as inputs
    states = [state for name, state in model.read_state().items() if name not in caches]
    return max(1, int(live.max()) + sum(state.nbytes for state in states))


def _shapes_after_a_run(subject: Subject, model: Model) -> dict[int, tuple[int, ...]]:
    """Those of the first subgraph's tensors by index, as the interpreter has them. A file may state placeholders."""
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(subject.path), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    for details, array in zip(interpreter.get_input_details(), sample_inputs(model), strict=True):
        interpreter.set_tensor(details["index"], array)
    interpreter.invoke()
    return {details["index"]: tuple(details["shape"].tolist()) for details in interpreter.get_tensor_details()}
