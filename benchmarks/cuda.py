"""Times CUDA models beside PyTorch, with the data on the GPU for both.

python -m benchmarks.cuda build FOLDER --models MODELS    # needs TVM's compiler, and no GPU
python -m benchmarks.cuda time FOLDER                     # needs a GPU, CuPy, PyTorch and torchvision
"""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import relay_qext as qext

_BATCHES = (64, 1)
_ROWS, _DEPTH, _UNITS = 8192, 4096, 4096
_INPUT_ZERO_POINT, _OUTPUT_ZERO_POINT = 3, -5
_ROUNDS, _RUNS = 15, 30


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
    import torchvision

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; milliseconds a run")
    print(f"{'':28}{'relay_qext':>12}{'PyTorch':>12}{'ratio':>8}")
    torch.backends.cudnn.benchmark = True
    network = torchvision.models.mobilenet_v2().eval().cuda().half().to(memory_format=torch.channels_last)
    for batch in _BATCHES:
        model = qext.load(folder / f"batch_{batch}.tar")
        ours = torch.randint(0, 256, model.inputs[0].shape, device="cuda").to(getattr(torch, model.inputs[0].dtype))
        theirs = torch.randn(batch, 3, 224, 224, device="cuda").half().to(memory_format=torch.channels_last)
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            for _ in range(3):
                network(theirs)
            with torch.cuda.graph(graph):
                network(theirs)
        _race(f"MobileNetV2, batch {batch}", lambda model=model, ours=ours: model.run(ours), graph.replay)

    model = qext.load(folder / "dense.tar")
    data = torch.randint(-128, 128, (_ROWS, _DEPTH), dtype=torch.int8).cuda()
    weights, bias, scales = (torch.from_numpy(array).cuda() for array in dense_constants())
    real = (torch._int_mm(data, weights.T) - _INPUT_ZERO_POINT * weights.sum(1) + bias).double() * scales.double()
    expected = ((real.abs() + 0.5).floor() * real.sign() + _OUTPUT_ZERO_POINT).clamp(-128, 127).to(torch.int8)
    if not torch.equal(torch.from_dlpack(model.run(data)[0]), expected):
        raise SystemExit("the dense layer's result is wrong")
    _race(f"dense, {_ROWS}x{_DEPTH}x{_UNITS}", lambda: model.run(data), lambda: torch._int_mm(data, weights.T))


def _race(title: str, *runners: Callable[[], object]) -> None:
    """The contestants take turns, each a series of runs between two events on the default stream."""
    import torch

    def turn(run: Callable[[], object]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        run()
        start.record()
        for _ in range(_RUNS):
            run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end) / _RUNS)

    rounds = [[turn(run) for run in runners] for _ in range(_ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(their_time / our_time for our_time, their_time in rounds)
    print(f"{title:28}{ours:12.3f}{theirs:12.3f}{ratio:8.2f}", flush=True)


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
