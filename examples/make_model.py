"""Write a small int8 image classifier in the style of MobileNetV2, with seeded random weights.

    python examples/make_model.py OUT.tflite

Each layer is evaluated in floats on random images as it is added. Its channels are standardized, as folded batch
normalization would leave them, and its scale is fitted to the values seen. So no tensor is flat or saturated, and
a wrong rounding anywhere shows.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

IMAGE_SHAPE = (96, 96, 3)
CLASSES = 10
CALIBRATION_IMAGES = 24
# The expansion factor, output channels and stride of each inverted residual block.
BLOCKS = ((1, 16, 1), (4, 24, 2), (4, 24, 1), (4, 32, 2), (4, 32, 1), (4, 64, 2), (4, 64, 1))

Reals = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Activation:
    """A tensor of the model, with its real values for each calibration image."""

    index: int
    scale: float
    reals: Reals

    @property
    def channels(self) -> int:
        return int(self.reals.shape[-1])


class AlignedBuffer(schema.BufferT):  # type: ignore[misc]
    """The interpreter reads constants in place, and expects the alignment that converters give them."""

    def Pack(self, builder: flatbuffers.Builder) -> Any:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class Network:
    """A quantized model that grows one layer at a time."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.graph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self.buffers = [schema.BufferT()]
        self.codes: list[int] = []

    def image(self) -> Activation:
        x = self._activation("image", self.rng.uniform(-1, 1, (CALIBRATION_IMAGES, *IMAGE_SHAPE)))
        self.graph.inputs = [x.index]
        return x

    def conv(self, name: str, x: Activation, channels: int, kernel: int, stride: int, relu6: bool) -> Activation:
        weights = self.rng.normal(size=(channels, kernel, kernel, x.channels))
        sums = np.tensordot(windows(x.reals, kernel, stride), weights, ((4, 5, 3), (1, 2, 3)))
        options = schema.Conv2DOptionsT(strideH=stride, strideW=stride)
        return self._linear("CONV_2D", options, name, x, weights, 0, sums, relu6)

    def depthwise(self, name: str, x: Activation, stride: int) -> Activation:
        weights = self.rng.normal(size=(1, 3, 3, x.channels))
        sums = np.einsum("nhwcij,ijc->nhwc", windows(x.reals, 3, stride), weights[0])
        options = schema.DepthwiseConv2DOptionsT(strideH=stride, strideW=stride, depthMultiplier=1)
        return self._linear("DEPTHWISE_CONV_2D", options, name, x, weights, 3, sums, relu6=True)

    def dense(self, name: str, x: Activation, units: int) -> Activation:
        weights = self.rng.normal(size=(units, x.channels))
        options = schema.FullyConnectedOptionsT()
        return self._linear("FULLY_CONNECTED", options, name, x, weights, 0, x.reals @ weights.T, relu6=False)

    def add(self, name: str, left: Activation, right: Activation) -> Activation:
        y = self._activation(name, left.reals + right.reals)
        self._operator("ADD", schema.AddOptionsT(), [left.index, right.index], y.index)
        return y

    def mean(self, name: str, x: Activation) -> Activation:
        axes = self._constant(f"{name}/axes", np.array([1, 2], np.int32))
        y = self._activation(name, x.reals.mean(axis=(1, 2)))
        self._operator("MEAN", schema.ReducerOptionsT(), [x.index, axes], y.index)
        return y

    def finish_with_softmax(self, x: Activation) -> bytes:
        y = self._tensor("probabilities", "int8", (1, x.channels), scale=1 / 256, zero_point=-128)
        self._operator("SOFTMAX", schema.SoftmaxOptionsT(beta=1.0), [x.index], y)
        self.graph.outputs = [y]
        codes = [schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code) for code in self.codes]
        model = schema.ModelT(version=3, operatorCodes=codes, subgraphs=[self.graph], buffers=self.buffers)
        builder = flatbuffers.Builder(0)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _linear(
        self, code: str, options: Any, name: str, x: Activation, weights: Reals, axis: int, sums: Reals, relu6: bool
    ) -> Activation:
        """Standardize, quantize and add a layer whose `weights`, with channels along `axis`, gave `sums`."""
        samples = sums.reshape(-1, sums.shape[-1])
        gain = self.rng.uniform(1.0, 1.6, sums.shape[-1]) / samples.std(axis=0)
        bias = self.rng.normal(1.5 if relu6 else 0.0, 0.3, sums.shape[-1]) - gain * samples.mean(axis=0)
        reals = sums * gain + bias

        other_axes = tuple(other for other in range(weights.ndim) if other != axis)
        steps = np.abs(weights).max(axis=other_axes, keepdims=True) / 127
        weight_scales = steps.ravel() * gain
        bias_scales = weight_scales * x.scale
        inputs = [
            x.index,
            self._constant(f"{name}/weights", np.round(weights / steps).astype(np.int8), weight_scales, axis),
            self._constant(f"{name}/bias", np.round(bias / bias_scales).astype(np.int32), bias_scales),
        ]
        if relu6:
            reals = np.clip(reals, 0, 6)
            options.fusedActivationFunction = schema.ActivationFunctionType.RELU6
        y = self._activation(name, reals)
        self._operator(code, options, inputs, y.index)
        return y

    def _activation(self, name: str, reals: Reals) -> Activation:
        low, high = min(float(reals.min()), 0.0), max(float(reals.max()), 0.0)
        scale = (high - low) / 255
        index = self._tensor(name, "int8", (1, *reals.shape[1:]), scale, round(-128 - low / scale))
        return Activation(index, scale, np.round(reals / scale) * scale)

    def _constant(self, name: str, values: NDArray[Any], scale: ArrayLike | None = None, axis: int = 0) -> int:
        index = self._tensor(name, values.dtype.name, values.shape, scale, axis=axis)
        self.graph.tensors[index].buffer = len(self.buffers)
        self.buffers.append(AlignedBuffer(values.ravel().view(np.uint8)))
        return index

    def _tensor(
        self, name: str, dtype: str, shape: tuple[int, ...], scale: ArrayLike | None, zero_point: int = 0, axis: int = 0
    ) -> int:
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), name=name)
        if scale is not None:
            scales = np.array(scale, np.float32, ndmin=1)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def _operator(self, name: str, options: Any, inputs: list[int], output: int) -> None:
        code = getattr(schema.BuiltinOperator, name)
        if code not in self.codes:
            self.codes.append(code)
        options_type = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.append(schema.OperatorT(self.codes.index(code), inputs, [output], options_type, options))


def windows(images: Reals, kernel: int, stride: int) -> Reals:
    """The windows of SAME padding, indexed by image, row, column, channel and tap. The stride divides the size."""
    total = kernel - stride
    amounts = (total // 2, total - total // 2)
    padded = np.pad(images, ((0, 0), amounts, amounts, (0, 0)))
    return np.asarray(sliding_window_view(padded, (kernel, kernel), axis=(1, 2))[:, ::stride, ::stride])


def inverted_residual(
    network: Network, name: str, x: Activation, expansion: int, channels: int, stride: int
) -> Activation:
    y = x
    if expansion > 1:
        y = network.conv(f"{name}/expand", y, expansion * x.channels, kernel=1, stride=1, relu6=True)
    y = network.depthwise(f"{name}/depthwise", y, stride)
    y = network.conv(f"{name}/project", y, channels, kernel=1, stride=1, relu6=False)
    return network.add(f"{name}/add", x, y) if y.reals.shape == x.reals.shape else y


def make_model(seed: int = 0) -> bytes:
    network = Network(seed)
    x = network.conv("stem", network.image(), 16, kernel=3, stride=2, relu6=True)
    for number, block in enumerate(BLOCKS, start=1):
        x = inverted_residual(network, f"block{number}", x, *block)
    x = network.conv("head", x, 256, kernel=1, stride=1, relu6=True)
    return network.finish_with_softmax(network.dense("logits", network.mean("pool", x), CLASSES))


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a small int8 image classifier with random weights.")
    parser.add_argument("output", type=Path, help="the .tflite file to write")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the weights (default: 0)")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_bytes(make_model(arguments.seed))


if __name__ == "__main__":
    main()
