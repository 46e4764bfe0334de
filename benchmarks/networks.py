"""Write well-known convolutional networks as int8 files with random weights, for `make bench MODELS=folder ARGS=all`.

Their layers are wider than those of the published models, and their weights do not stay in the cache.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.model_builder import Op, Tensor, constant, serialize


@dataclass
class Network:
    """Each method adds a layer, and returns its output."""

    operators: list[Op] = field(default_factory=list)
    generator: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def tensor(self, size: int, channels: int, relu: bool = False) -> Tensor:
        scale = float(np.float32(self.generator.uniform(0.03, 0.06)))
        return Tensor("int8", (1, size, size, channels), scale, -128 if relu else int(self.generator.integers(-20, 20)))

    def conv(self, data: Tensor, channels: int | None, kernel: int, stride: int = 1, relu: bool = True) -> Tensor:
        """Without `channels` it is depthwise. The weights' scales keep the activations' spread about constant."""
        _, size, _, depth = data.shape
        filters = self.generator.laplace(size=(channels or depth, kernel, kernel, depth if channels else 1))
        filters = np.round(127 * filters / np.abs(filters).max((1, 2, 3), keepdims=True))
        count, zeros = len(filters), np.zeros(len(filters), int)
        scales = (self.generator.uniform(0.7, 1.3, count) / np.sqrt(np.sum(filters**2, (1, 2, 3)))).astype(np.float32)
        stored = filters.astype(np.int8) if channels else filters.astype(np.int8).swapaxes(0, 3)
        weights = Tensor("int8", stored.shape, scales, zeros, stored, axis=0 if channels else 3)
        bias = Tensor("int32", (count,), scales * data.scale, zeros, self.generator.integers(-2000, 4000, count))
        options = _window(stride) | _activation(relu) | {"dilation_h_factor": 1, "dilation_w_factor": 1}
        code, options = ("CONV_2D", options) if channels else ("DEPTHWISE_CONV_2D", options | {"depth_multiplier": 1})
        return self._layer(code, [data, weights, bias], self.tensor(-(-size // stride), count, relu), options)

    def add(self, left: Tensor, right: Tensor, relu: bool) -> Tensor:
        return self._layer("ADD", [left, right], self.tensor(*left.shape[2:], relu), _activation(relu))

    def max_pool(self, data: Tensor, kernel: int, stride: int) -> Tensor:
        size, options = -(-data.shape[1] // stride), _window(stride) | {"filter_height": kernel, "filter_width": kernel}
        return self._layer("MAX_POOL_2D", [data], data.like((1, size, size, data.shape[3])), options)

    def concatenate(self, *parts: Tensor) -> Tensor:
        for part in parts:
            part.scale = parts[0].scale
        shape = *parts[0].shape[:3], sum(part.shape[3] for part in parts)
        return self._layer("CONCATENATION", list(parts), parts[0].like(shape), {"axis": 3})

    def classify(self, data: Tensor, classes: int) -> Tensor:
        mean = self._layer("MEAN", [data, constant([1, 2])], self.tensor(1, data.shape[3], True), {"keep_dims": True})
        return self.conv(mean, classes, 1, relu=False)

    def _layer(self, code: str, inputs: list[Tensor], output: Tensor, options: dict[str, Any]) -> Tensor:
        self.operators.append(Op(code, inputs, output, options))
        return output


def _window(stride: int) -> dict[str, Any]:
    return {"padding": "SAME", "stride_h": stride, "stride_w": stride}


def _activation(relu: bool) -> dict[str, Any]:
    return {"fused_activation_function": "RELU" if relu else "NONE"}


def resnet(net: Network, size: int, width: int, repeats: Sequence[int], has_bottlenecks: bool = False) -> Tensor:
    is_large = size > 32
    image = net.tensor(size, 3)
    data = net.max_pool(net.conv(image, 64, 7, 2), 3, 2) if is_large else net.conv(image, 16, 3)
    for stage, count in enumerate(repeats):
        channels = width << stage
        for stride in [2 if stage else 1] + [1] * (count - 1):
            if has_bottlenecks:
                path = net.conv(net.conv(net.conv(data, channels, 1), channels, 3, stride), 4 * channels, 1, relu=False)
            else:
                path = net.conv(net.conv(data, channels, 3, stride), channels, 3, relu=False)
            shortcut = data if data.shape == path.shape else net.conv(data, path.shape[3], 1, stride, relu=False)
            data = net.add(path, shortcut, relu=True)
    return net.classify(data, 1000 if is_large else 10)


def efficientnet_edgetpu_s(net: Network) -> Tensor:
    """Its bottlenecks with 3x3 windows are fused: a dense convolution does the expansion too."""
    data = net.conv(net.tensor(224, 3), 32, 3, 2)
    stages = (24, 1, 1, 3), (32, 2, 2, 3), (48, 4, 2, 3), (96, 5, 2, 5), (144, 4, 1, 5), (192, 2, 2, 5)
    for stage, (channels, count, first_stride, kernel) in enumerate(stages):
        for stride in [first_stride] + [1] * (count - 1):
            wide = (8 if stage else 4) * data.shape[3]
            path = (
                net.conv(data, wide, 3, stride) if kernel == 3 else net.conv(net.conv(data, wide, 1), None, 5, stride)
            )
            path = net.conv(path, channels, 1, relu=False)
            data = net.add(data, path, relu=False) if data.shape == path.shape else path
    return net.classify(net.conv(data, 1280, 1), 1000)


def squeezenet(net: Network) -> Tensor:
    data = net.conv(net.tensor(224, 3), 64, 3, 2)
    for stage in (16, 16), (32, 32), (48, 48, 64, 64):
        data = net.max_pool(data, 3, 2)
        for channels in stage:
            squeezed = net.conv(data, channels, 1)
            data = net.concatenate(net.conv(squeezed, 4 * channels, 1), net.conv(squeezed, 4 * channels, 3))
    return net.classify(net.conv(data, 1000, 1), 10)


def tiny_yolo(net: Network) -> Tensor:
    data = net.tensor(416, 3)
    for channels in 16, 32, 64, 128, 256:
        data = net.max_pool(net.conv(data, channels, 3), 2, 2)
    for channels, kernel in (512, 3), (1024, 3), (256, 1), (512, 3):
        data = net.conv(data, channels, kernel)
    return net.conv(data, 255, 1, relu=False)


NETWORKS: dict[str, Callable[[Network], Tensor]] = {
    "resnet_18": partial(resnet, size=224, width=64, repeats=(2, 2, 2, 2)),
    "resnet_50": partial(resnet, size=224, width=64, repeats=(3, 4, 6, 3), has_bottlenecks=True),
    "resnet_20_cifar": partial(resnet, size=32, width=16, repeats=(3, 3, 3)),
    "wide_resnet_16_4_cifar": partial(resnet, size=32, width=64, repeats=(2, 2, 2)),
    "efficientnet_edgetpu_s": efficientnet_edgetpu_s,
    "squeezenet": squeezenet,
    "tiny_yolo": tiny_yolo,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in NETWORKS.items():
        build(network := Network())
        (folder / f"{name}.tflite").write_bytes(serialize(network.operators))


if __name__ == "__main__":
    main()
