"""MobileNetV2 on a GPU through compilers that fuse it: in float16, channels last, with batch normalizations folded.

The weights are random. Each peer's result is checked against the same network run layer by layer.
"""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial, reduce
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models.mobilenetv2 import InvertedResidual, MobileNetV2

Run = Callable[[], Any]

_INDUCTOR = dict.fromkeys(("max_autotune", "coordinate_descent_tuning", "freezing", "conv_1x1_as_mm"), True)
_XLA = "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION"
_TOLERANCE = 0.02  # of the result's norm
_RUNS = 100


class PeerProcess:
    """A peer in a process of its own, since each compiles and tunes for minutes on one core."""

    def __init__(self, name: str, batch: int) -> None:
        self._process, self._peer = ProcessPoolExecutor(1, multiprocessing.get_context("spawn")), (name, batch)
        self.started = self._process.submit(_take_turn, *self._peer)

    def take_turn(self) -> float:
        return self._process.submit(_take_turn, *self._peer).result()

    def stop(self) -> None:
        """At once: an orderly exit can wait for the compiler's workers without end."""
        self._process.submit(os._exit, 0)


def time_series(run: Run) -> float:
    """The milliseconds for each of a series of runs, from an idle GPU until it is idle again."""

    def finish(result: Any) -> None:
        if hasattr(result, "block_until_ready"):  # JAX may not even have queued it yet
            result.block_until_ready()
        torch.cuda.synchronize()

    finish(run())
    start = perf_counter()
    for _ in range(_RUNS):
        result = run()
    finish(result)
    return 1000 * (perf_counter() - start) / _RUNS


def _take_turn(name: str, batch: int) -> float:
    return time_series(_start(name, batch))


@cache
@torch.no_grad()
def _start(name: str, batch: int) -> Run:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    network = _folded_network().to("cuda", torch.half, memory_format=torch.channels_last)
    image = torch.randn(batch, 3, 224, 224).to("cuda", torch.half, memory_format=torch.channels_last)
    expected = network(image).float()
    run = PEERS[name](network, image)
    if not (torch.from_dlpack(run()) - expected).norm() < _TOLERANCE * expected.norm():
        raise RuntimeError(f"the result of {name} is wrong")
    return run


def _folded_network() -> nn.Module:
    network = MobileNetV2().eval()
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, layer in enumerate(layers):
            if isinstance(layer, nn.BatchNorm2d):
                layer.bias.normal_(0.5, 0.5)  # or the activations would fade to zero
                layers[index - 1], layers[index] = fuse_conv_bn_eval(layers[index - 1], layer), nn.Identity()
    return network


def _inductor(network: nn.Module, image: Tensor) -> Run:
    """The compiled network as one CUDA graph, which copies neither its input nor its result."""
    compiled = torch.compile(network, fullgraph=True, dynamic=False, options=_INDUCTOR)
    for _ in range(3):
        compiled(image)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compiled(image)
    return partial(_replay, graph, result, compiled, image)


def _replay(graph: torch.cuda.CUDAGraph, result: Tensor, *read_by_the_graph: object) -> Tensor:
    graph.replay()
    return result


class _Spelled(nn.Module):
    """A 1x1 or depthwise convolution in terms that Inductor fuses with what follows, instead of calling cuDNN."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.layer = layer
        self.taps = nn.Buffer(layer.weight[:, 0].permute(1, 2, 0).contiguous())

    def forward(self, image: Tensor) -> Tensor:
        layer, pixels = self.layer, image.permute(0, 2, 3, 1)
        if layer.groups == 1:
            return functional.linear(pixels, layer.weight.flatten(1), layer.bias).permute(0, 3, 1, 2)
        size, stride, padded = pixels.shape[1], layer.stride[0], functional.pad(pixels, (0, 0, 1, 1, 1, 1)).float()
        windows = [(y, x, padded[:, y : y + size : stride, x : x + size : stride]) for y in range(3) for x in range(3)]
        return (sum(window * self.taps[y, x] for y, x, window in windows) + layer.bias).half().permute(0, 3, 1, 2)


def _spelled_inductor(network: nn.Module, image: Tensor) -> Run:
    for layers in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for index, layer in enumerate(layers):
            if isinstance(layer, nn.Conv2d) and layer.in_channels > 3:
                layers[index] = _Spelled(layer)
    return _inductor(network, image)


def _xla(network: nn.Module, image: Tensor) -> Run:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("XLA_FLAGS", f"{_XLA} --xla_gpu_graph_min_graph_size=1")
    import jax

    def array(tensor: Tensor) -> Any:
        return np.asarray((tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).detach().cpu())

    def apply(x: Any, layer: nn.Module) -> Any:
        match layer:
            case MobileNetV2():
                return apply(apply(x, layer.features).mean((1, 2)), layer.classifier)
            case InvertedResidual():
                return x + apply(x, layer.conv) if layer.use_res_connect else apply(x, layer.conv)
            case nn.Sequential():
                return reduce(apply, layer, x)
            case nn.Conv2d():
                window = layer.stride, [layer.padding] * 2
                options = {"dimension_numbers": ("NHWC", "OHWI", "NHWC"), "feature_group_count": layer.groups}
                return jax.lax.conv_general_dilated(x, array(layer.weight), *window, **options) + array(layer.bias)
            case nn.Linear():
                return x @ array(layer.weight.T) + array(layer.bias)
            case nn.ReLU6():
                return x.clip(0, 6)
        return x  # an identity, or dropout

    return partial(jax.jit(partial(apply, layer=network)), jax.device_put(array(image)))


PEERS = {"torch.compile": _inductor, "torch.compile, without cuDNN": _spelled_inductor, "JAX": _xla}
