"""What is tried on a GPU.

`python -m tests.backend.cuda.subjects FOLDER [parts of names]` saves it for another machine.
"""

import itertools
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import relay_qext as qext
from relay_qext.backend.cuda.kernels.tiling import WarpTile
from relay_qext.backend.cuda.machine import MACHINE
from relay_qext.driver.compiler import CompileOptions, compile_with
from relay_qext.driver.verify.tolerance import find_tolerances
from relay_qext.frontend.exposure import Exposure
from relay_qext.frontend.reader import read_model
from tests.backend.cuda.trial import Trial
from tests.support import tiny_models
from tests.support.cases import CASES, draw
from tests.support.cases.activation import squash
from tests.support.cases.binary import binary
from tests.support.cases.conv import conv
from tests.support.cases.dense import dense
from tests.support.exactness import seeded_feeds
from tests.support.model_builder import Op, Tensor, constant, serialize
from tests.support.oracle import random_inputs, run_reference
from tests.support.real_models import EXHAUSTIVE, FOLDER, model_names, real_model

MODELS = (
    "mlperf_tiny_anomaly_int8",
    "mlperf_tiny_kws_int8",
    "mlperf_tiny_resnet8_int8",
    "mlperf_tiny_vww_int8",
    "mnist_lstm_int8",
    "mobilenet_v2_224_int8",
    "mobilenet_v2_224_uint8",
)
_SAMPLES, _RUNS = 3, 2


def of_file(content, target="cuda"):
    feeds = seeded_feeds(content)
    return Trial(qext.compile(content, target), feeds, run_reference(content, feeds))


def of_model(name, batch, inner_tensors):
    """The interpreter computes each item of the batch by itself. A large batch repeats a few."""
    subgraph = read_model(real_model(name)).subgraphs[0]
    shapes = {tensor.name: (batch, *tensor.shape[1:]) for tensor in subgraph.inputs} if batch > 1 else None
    exposure = Exposure() if inner_tensors else None
    model = compile_with(real_model(name), CompileOptions("cuda", shapes, inner_tensors=exposure))
    indices = {tensor.name: tensor.index for tensor in subgraph.tensors}
    items = [_interpreted(name, item % _SAMPLES) for item in range(batch)]

    def joined(run, tensor):
        return np.stack([item[run][indices[tensor.name]] for item in items]).reshape(tensor.shape)

    runs = range(_RUNS if batch <= _SAMPLES else 1)
    return Trial(model, *([[joined(run, x) for x in side] for run in runs] for side in (model.inputs, model.outputs)))


def is_exact_throughout(name):
    return not any(find_tolerances(read_model(real_model(name))).values())


@cache
def _interpreted(name, sample):
    """For each run, every tensor that is an input or that a layer writes, by index."""
    content, rng, runs = real_model(name).read_bytes(), np.random.default_rng(sample), []
    subgraph = read_model(content).subgraphs[0]
    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    for run in range(_RUNS):
        for tensor, array in zip(subgraph.inputs, random_inputs(content, rng), strict=True):
            smooth = np.sort(array, None).reshape(array.shape)
            interpreter.set_tensor(tensor.index, smooth if (run + sample) % 2 else array)
        interpreter.invoke()
        written = [*subgraph.inputs, *(tensor for operator in subgraph.operators for tensor in operator.outputs)]
        runs.append({x.index: interpreter.get_tensor(x.index) for x in written if x.dtype != "resource"})
    return runs


def tiled(channels, pixels, depth):
    """Ragged in every direction, with a table and a residual fused in, for one shape of a warp's tile."""
    rng, dtype = np.random.default_rng([channels, pixels, depth]), ("int8", "uint8")[(channels + pixels + depth) % 2]
    layers = [conv(rng, dtype, 3, 72, stride=(2, 1), size=(13, 11), activation="RELU6")]
    layers.append(conv(rng, layers[0].output, 72, 48, (1, 1)))
    layers.append(conv(rng, layers[-1].output, 48, 72, dilation=(2, 1)))
    layers.append(squash(rng, "LOGISTIC", layers[-1].output))
    layers.append(binary(rng, "ADD", (layers[0].output, layers[-1].output)))
    layers.append(conv(rng, layers[-1].output, 72, 35, (1, 1)))
    with mock.patch(
        "relay_qext.backend.cuda.kernels.product.choose_tile", return_value=WarpTile(channels, pixels, depth, 1, 1, 3)
    ):
        return of_file(serialize(layers))


def staged(odd_address):
    """A padded convolution and a dense layer, each with ragged tiles, that go through shared memory."""
    rng, x = np.random.default_rng(0), Tensor("int8", (16 + 200 * 640,), 0.05, 3)
    rows = Op("SLICE", [x, constant([int(odd_address)]), constant([200 * 640])], x.like((200 * 640,)))
    flat = Op("RESHAPE", [rows.output, constant([200, 640])], x.like((200, 640)))
    layers = [conv(rng, "int8", 64, 250, size=(9, 10), batch=2), rows, flat, dense(rng, flat.output, units=120)]
    with mock.patch("relay_qext.backend.cuda.kernels.staged.MACHINE", replace(MACHINE, processors=1)):
        trial = of_file(serialize(layers))
    assert sum(step.kernel.startswith("staged") for step in trial.model.manifest.steps) == 2
    return trial


def awkward(seed):
    """Sizes at which threads take several outputs each."""
    rng = np.random.default_rng(seed)

    def pair(*sizes):
        return tuple(rng.choice(sizes, 2).tolist())

    dtype, channels = ("int8", "uint8")[seed % 2], int(rng.choice([4, 12, 24, 40, 96]))
    window = pair(1, 2, 3, 3, 5), pair(1, 1, 2), str(rng.choice(["SAME", "VALID"])), pair(1, 1, 2)
    first = conv(rng, dtype, channels, channels, *window, depthwise=True, size=pair(23, 58, 75), batch=1 + seed % 3 * 3)
    second = conv(rng, first.output, channels, int(rng.choice([5, 16, 30, 64])), pair(1, 3), pair(1, 2))
    return of_file(serialize([first, second, dense(rng, dtype, shape=(70, int(rng.integers(1, 700))), units=77)]))


def wide_elementwise():
    """Large enough for 16 bytes a thread, and with one operand at an odd address."""
    rng, shape = np.random.default_rng(0), (8, 96, 96, 12)
    x = Tensor("int8", (np.prod(shape) + 16,), 0.05, 3)
    shifted = Op("SLICE", [x, constant([1]), constant([np.prod(shape)])], x.like((np.prod(shape),)))
    layers = [binary(rng, code, "int8", shape, shape) for code in ("ADD", "MUL")]
    layers += [shifted, squash(rng, "TANH", shifted.output), squash(rng, "SOFTMAX", "int8", shape=(70, 1001))]
    return of_file(serialize([*layers, Op("QUANTIZE", [Tensor("float32", shape)], Tensor("uint8", shape, 0.01, 99))]))


def alike_but_for_alignment():
    """Two equal layers, of which one reads at an odd address."""
    x = Tensor("int8", (4096 + 16,), 0.05, 3)
    slices = [Op("SLICE", [x, constant([start]), constant([4096])], x.like((4096,))) for start in (0, 1)]
    return of_file(serialize([*slices, *(squash(np.random.default_rng(0), "TANH", part.output) for part in slices)]))


def strict_floats():
    """(x * k + y) / k on values down to subnormal ones, compared as bits."""
    x, y, product, total, quotient = (Tensor("float32", (4096,)) for _ in range(5))
    k = Tensor("float32", (1,), data=[1.0000001 * 1.2345678])
    layers = [Op("MUL", [x, k], product, {}), Op("ADD", [product, y], total, {}), Op("DIV", [total, k], quotient, {})]
    content = serialize([*layers, Op("BITCAST", [quotient], Tensor("int32", (4096,)))])
    feed = list(
        np.random.default_rng(0).standard_normal((2, 4096), np.float32) * np.geomspace(1e-43, 9, 4096, dtype="f")
    )
    result = (feed[0] * np.float32(k.data[0]) + feed[1]) / np.float32(k.data[0])
    return Trial(qext.compile(content, "cuda"), [feed], [[result.view(np.int32)]])


def ordered_sums():
    """Float sums that a warp would share, were they not quantized later. They are compared as bits."""
    rng, layers = np.random.default_rng(0), []
    for layer in conv(rng, "float32", 32, 5, size=(4, 4)), dense(rng, "float32", depth=300):
        sums = layer.output
        layers += [layer, Op("QUANTIZE", [sums], Tensor("int8", sums.shape, 0.05))]
        layers.append(Op("BITCAST", [sums], Tensor("int32", sums.shape)))
    return of_file(serialize(layers))


SUBJECTS = {f"case_{name}": lambda name=name: of_file(draw(name)) for name in CASES}
SUBJECTS |= {
    f"tile_{across}_{down}_{deep}": partial(tiled, across, down, deep)
    for across, down, deep in itertools.product((1, 2, 4), (1, 2, 4, 8), (1, 2))
    if across * down <= 16
}
SUBJECTS |= {f"awkward_{seed}": partial(awkward, seed) for seed in range(18)}
SUBJECTS |= {"staged": partial(staged, False), "staged_at_an_odd_address": partial(staged, True)}
SUBJECTS["alike_but_for_alignment"] = alike_but_for_alignment
SUBJECTS |= {"wide_elementwise": wide_elementwise, "strict_floats": strict_floats, "ordered_sums": ordered_sums}
SUBJECTS |= {
    f"tiny_{name}": lambda name=name: of_file(getattr(tiny_models, name)()) for name in ("pair", "accumulator")
}
SUBJECTS["tiny_convolution_without_tensor_cores"] = lambda: of_file(tiny_models.convolution(), "cuda -arch=sm_75")
if FOLDER:
    SUBJECTS |= {
        f"model_{name}_batch_{batch}{'_inner' * inner}": partial(of_model, name, batch, inner)
        for name in MODELS
        for batch, inner in [(1, True), (1, False), (_SAMPLES, True), (64, False)]
    }
if EXHAUSTIVE:
    others = [name for name in model_names() if name not in MODELS and is_exact_throughout(name)]
    SUBJECTS |= {
        f"other_{name}{'_inner' * inner}": partial(of_model, name, 1, inner) for name in others for inner in (0, 1)
    }

if __name__ == "__main__":
    folder, *parts = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, build in SUBJECTS.items():
        if not parts or any(part in name for part in parts):
            build().save(folder, name)
