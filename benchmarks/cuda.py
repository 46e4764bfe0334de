"""Times CUDA models beside fused peers, with the data on the GPU for all.

python -m benchmarks.cuda build FOLDER --models MODELS    # needs TVM's compiler, and no GPU
python -m benchmarks.cuda time FOLDER                     # needs a GPU, the extra `cuda`, torchvision and JAX
"""

import argparse
import statistics
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import relay_qext as qext

_BATCHES = (64, 1)
_ROWS, _DEPTH, _UNITS = 8192, 4096, 4096
_INPUT_ZERO_POINT, _OUTPUT_ZERO_POINT = 3, -5
_ROUNDS = 15


def dense_constants() -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Weights, bias, and a scale for each unit. The other scales are 1."""
    rng = np.random.default_rng(0)
    weights = rng.integers(-127, 128, (_UNITS, _DEPTH), np.int8)
    bias = rng.integers(-9999, 9999, _UNITS, np.int32)
    return weights, bias, rng.uniform(0.5e-4, 1.5e-4, _UNITS).astype(np.float32)


def build(folder: Path, models: Path) -> None:
    from relay_qext.graph import Graph, TensorType
    from relay_qext.host.writer import write_module

    folder.mkdir(parents=True, exist_ok=True)
    path = models / "mobilenet_v2_224_int8.tflite"
    image = qext.inspect(path).subgraphs[0].inputs[0]
    for batch in _BATCHES:
        model = qext.compile(path, "cuda", shape_dict={image.name: (batch, *image.shape[1:])})
        model.save(folder / f"batch_{batch}.tar")
    weights, bias, scales = dense_constants()

    def layer(data: Any) -> Any:
        output = {"output_scale": 1.0, "output_zero_point": _OUTPUT_ZERO_POINT}
        return qext.op.dense(data, weights, _INPUT_ZERO_POINT, 0, 1.0, scales, _UNITS, bias=bias, **output)

    module = write_module(Graph.trace(layer, TensorType((_ROWS, _DEPTH), "int8")))
    qext.compile(module, "cuda").save(folder / "dense.tar")


def time(folder: Path) -> None:
    import torch

    from benchmarks.cuda_peers import PEERS, PeerProcess, time_series

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; milliseconds a run, and that over ours")
    processes = {(batch, name): PeerProcess(name, batch) for batch in _BATCHES for name in PEERS}
    try:
        for process in processes.values():
            process.started.result()
        for batch in _BATCHES:
            model = qext.load(folder / f"batch_{batch}.tar")
            (tensor,) = model.inputs
            image = torch.randint(0, 256, tensor.shape, device="cuda").to(getattr(torch, tensor.dtype))
            peers = {name: processes[batch, name].take_turn for name in PEERS}
            _race(f"MobileNetV2, batch {batch}", partial(time_series, partial(model.run, image)), peers)
    finally:
        for process in processes.values():
            process.stop()

    model = qext.load(folder / "dense.tar")
    data = torch.randint(-128, 128, (_ROWS, _DEPTH), dtype=torch.int8).cuda()
    weights, bias, scales = (torch.from_numpy(array).cuda() for array in dense_constants())
    real = (torch._int_mm(data, weights.T) - _INPUT_ZERO_POINT * weights.sum(1) + bias).double() * scales.double()
    expected = ((real.abs() + 0.5).floor() * real.sign() + _OUTPUT_ZERO_POINT).clamp(-128, 127).to(torch.int8)
    if not torch.equal(torch.from_dlpack(model.run(data)[0]), expected):
        raise SystemExit("the dense layer's result is wrong")
    peers = {"torch._int_mm": partial(time_series, partial(torch._int_mm, data, weights.T))}
    _race(f"dense, {_ROWS}x{_DEPTH}x{_UNITS}", partial(time_series, partial(model.run, data)), peers)


def _race(title: str, ours: Callable[[], float], peers: Mapping[str, Callable[[], float]]) -> None:
    """The contestants take turns. Each call is one turn, and returns the time of a run."""
    turns = {"relay_qext": ours, **peers}
    rounds = [{name: turn() for name, turn in turns.items()} for _ in range(_ROUNDS)]
    print(title)
    for name in turns:
        milliseconds = statistics.median(times[name] for times in rounds)
        ratio = statistics.median(times[name] / times["relay_qext"] for times in rounds)
        print(f"  {name:32}{milliseconds:8.3f}{ratio:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stage", choices=["build", "time"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", type=Path, default=Path())
    arguments = parser.parse_args()
    if arguments.stage == "build":
        build(arguments.folder, arguments.models)
    else:
        time(arguments.folder)


if __name__ == "__main__":
    main()
