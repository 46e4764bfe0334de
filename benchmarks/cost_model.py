"""Check the convolutions' cost model on layers drawn at random: time its choice beside those that it passed over."""

import argparse
import statistics
import timeit
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.peak import peak_loop
from benchmarks.timing import describe_processor, fix_thread_count, sample_inputs
from relay_qext import op
from relay_qext.driver.compiler import CompileOptions, compile_with
from relay_qext.graph import Array, Graph, TensorType
from relay_qext.host.writer import write_module
from relay_qext.kernel.convolution import choice, tiling, winograd_plans
from relay_qext.kernel.convolution.winograd_forms import FORMS, Form
from relay_qext.runtime import Model
from relay_qext.runtime.timing import time_steps

_RIVALS = 4  # tiles or blocks, for each layer
_ROUNDS = 9
_MULTIPLY_ADDS = 200_000, 60_000_000  # the least and the most in a layer


@dataclass(frozen=True)
class Layer:
    size: int
    depth: int
    channels: int
    kernel: int
    stride: int
    is_depthwise: bool

    @classmethod
    def draw(cls, generator: np.random.Generator) -> "Layer":
        while True:
            size, depth, channels = np.exp(generator.uniform(np.log([5, 1, 1]), np.log([128, 80, 80]))).astype(int)
            is_depthwise = generator.random() < 0.3
            kernel = generator.choice([3, 3, 5] if is_depthwise else [1, 1, 3, 3, 5])
            stride = 1 if kernel == 1 else generator.choice([1, 1, 2])
            numbers = size, 8 * depth, 8 * (depth if is_depthwise else channels), kernel, stride
            layer = cls(*map(int, numbers), is_depthwise)
            if _MULTIPLY_ADDS[0] < (size / stride) ** 2 * np.prod(layer.weight_shape) < _MULTIPLY_ADDS[1]:
                return layer

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.channels, self.kernel, self.kernel, 1 if self.is_depthwise else self.depth

    def __str__(self) -> str:
        channels = "depthwise" if self.is_depthwise else f"to {self.channels}"
        return f"{self.size}x{self.size}x{self.depth} {channels}, {self.kernel}x{self.kernel}/{self.stride}"

    def compile(self, target: str | None) -> Model:
        generator = np.random.default_rng(0)
        weights = generator.normal(0, 35, self.weight_shape).clip(-127, 127).astype(np.int8)
        scales = generator.uniform(0.5, 1, self.channels) / 40 / np.sqrt(weights[0].size)
        groups = self.depth if self.is_depthwise else 1

        def layer(data: Array) -> Array:
            geometry = {"strides": self.stride, "padding": self.kernel // 2, "groups": groups}
            layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
            return op.conv2d(data, weights, 0, 0, 1, scales, **geometry, **layouts, output_scale=1, output_zero_point=0)

        graph = Graph.trace(layer, TensorType((1, self.size, self.size, self.depth), "uint8"))
        return compile_with(write_module(graph), CompileOptions(target))


def _rivals(layer: Layer, target: str | None) -> Iterator[Model]:
    """The layer with the next best blocks, or with the best tile of several widths and each of Winograd's forms."""
    blocks, tiles, plans = choice.blocks, tiling.fitting_tiles, winograd_plans.plans

    def block(rank: int, *shape: Any) -> list[Any]:
        return sorted(blocks(*shape), key=lambda block: block.cost)[: rank + 1][-1:]

    def tile(rank: int, *shape: Any) -> list[Any]:
        by_width = {tile.vectors: tile for tile in sorted(tiles(*shape), key=lambda tile: (-tile.cycles, -tile.rows))}
        return sorted(by_width.values(), key=lambda tile: tile.cycles)[: rank + 1][-1:]

    def plan(form: Form, *shape: Any) -> list[Any]:
        return [replace(plan, cycles=0) for plan in plans(*shape) if plan.form is form]

    for rank in range(_RIVALS):
        with (
            mock.patch.object(choice, "blocks", partial(block, rank)),
            mock.patch.object(tiling, "fitting_tiles", partial(tile, rank)),
            mock.patch.object(winograd_plans, "plans", return_value=[]),
        ):
            yield layer.compile(target)
    for form in FORMS if (layer.kernel, layer.stride, layer.is_depthwise) == (3, 1, False) else ():
        with mock.patch.object(winograd_plans, "plans", partial(plan, form)):
            yield layer.compile(target)


def _least_seconds(models: list[Model]) -> list[float]:
    inputs = sample_inputs(models[0])
    rounds = [[sum(time_steps(model, inputs, repeat=5)) for model in models] for _ in range(_ROUNDS)]
    return list(np.min(rounds, 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", help="default: this machine's CPU")
    parser.add_argument("--layers", type=int, default=40, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if (peak := peak_loop(arguments.target)) is None:
        parser.error("this target has no tuned kernels")
    threads = fix_thread_count()
    generator, losses = np.random.default_rng(arguments.seed), []
    print(f"{'layer':<32}{'µs':>9}{'of peak':>9}{'over best':>11}  kernel")
    for layer in (Layer.draw(generator) for _ in range(arguments.layers)):
        chosen = layer.compile(arguments.target)
        seconds = _least_seconds([chosen, *_rivals(layer, arguments.target)])
        step = chosen.manifest.steps[0]
        share = step.multiply_adds / seconds[0] * min(timeit.repeat(peak[0], number=1)) / peak[1]
        losses.append(seconds[0] / min(seconds))
        print(f"{layer!s:<32}{seconds[0] * 1e6:>9.1f}{share:>9.0%}{losses[-1]:>11.2f}  {step.kernel}", flush=True)
    print(f"\n{describe_processor(threads)}")
    print(f"Over the best: {statistics.geometric_mean(losses):.2f} by the geometric mean, at most {max(losses):.2f}")


if __name__ == "__main__":
    main()
