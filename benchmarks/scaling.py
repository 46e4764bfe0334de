"""How compile time and memory grow with the number of operators: `python -m benchmarks.scaling [counts]`."""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import relay_qext as qext
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv
from tests.support.model_builder import Op, Tensor, serialize


def residual_blocks(count: int) -> list[Op]:
    """Every layer has weights and scales of its own."""
    rng = np.random.default_rng(0)
    x = Tensor("int8", (1, 8, 8, 16), 0.05)
    layers: list[Op] = []
    while len(layers) < count:
        layers.append(conv(rng, x, 16, 32, (1, 1), activation="RELU6"))
        layers.append(conv(rng, layers[-1].output, 32, 32, depthwise=True))
        layers.append(conv(rng, layers[-1].output, 32, 16, (1, 1)))
        layers.append(binary(rng, "ADD", (x, layers[-1].output)))
        x = layers[-1].output
        x.scale, x.zero_point = rng.uniform(0.04, 0.06), 0
    return layers


def float_chain(count: int) -> list[Op]:
    """Each layer reads the two before it, which a recursive or recomputing pass would pay for exponentially."""
    tensors = [Tensor("float32", (4, 32)) for _ in range(count + 2)]
    return [Op(("ADD", "MUL")[i % 2], tensors[i : i + 2], tensors[i + 2]) for i in range(count)]


def wide_join(count: int) -> list[Op]:
    """All tensors are live at once."""
    x = Tensor("int8", (1, 16), 0.05)
    layers = [Op("QUANTIZE", [x], Tensor("int8", (1, 16), 0.05 + i / count)) for i in range(count // 2)]
    layers += [Op("QUANTIZE", [layer.output], x.like()) for layer in layers]
    parts = [layer.output for layer in layers[count // 2 :]]
    return [*layers, Op("CONCATENATION", parts, x.like((len(parts), 16)), {"axis": 0})]


def measure(build: Callable[[int], list[Op]], count: int) -> tuple[float, float]:
    """Seconds up to the first result, and the megabytes by which the process's peak grows."""
    content = serialize(build(count))
    start = time.process_time()
    before = _peak_megabytes()
    model = qext.compile(content)
    model.run(*(np.zeros(tensor.shape, tensor.dtype) for tensor in model.inputs))
    return time.process_time() - start, _peak_megabytes() - before


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[200, 2000])
    for build in residual_blocks, float_chain, wide_join:
        for count in parser.parse_args().counts:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, megabytes = process.submit(measure, build, count).result()
            print(f"{build.__name__:16} {count:6} operators {seconds:7.1f} s {megabytes:7.0f} MB", flush=True)


if __name__ == "__main__":
    main()
