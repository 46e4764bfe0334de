"""Writes the fixtures of the current format version for this host. An existing one is never replaced."""

import gzip
import json
import tempfile
from pathlib import Path

import numpy as np

import relay_qext as qext
from relay_qext.runtime.archive import VERSION
from tests.runtime.archives import DEVICES, archive_path, results_path
from tests.support.exactness import seeded_feeds
from tests.support.model_builder import Graph, Op, Tensor, serialize
from tests.support.oracle import run_reference


def model():
    """Weights, two inputs, two outputs, and a state that does not start at zero."""

    def handle():
        return Op("VAR_HANDLE", [], Tensor("resource", (), name="handle"), {"shared_name": "total"})

    def vector(name, data=None):
        return Tensor("int8", (1, 8), 0.5, 3, name=name, data=data)

    rng, main, first = np.random.default_rng(0), handle(), handle()
    weights = Tensor("int8", (8, 16), 1 / 1024, data=rng.integers(-127, 128, (8, 16)))
    product = Op("FULLY_CONNECTED", [Tensor("int8", (1, 16), 0.25, -1, name="x"), weights, None], vector("product"), {})
    read = Op("READ_VARIABLE", [main.output], vector("before"))
    total = Op("ADD", [read.output, product.output], vector("after"), {})
    scaled = Op("MUL", [total.output, vector("gain")], Tensor("int8", (1, 8), 32.0, name="scaled"), {})
    once = Op("CALL_ONCE", [], [], {"init_subgraph_index": 1})
    layers = [once, main, product, read, total, scaled, Op("ASSIGN_VARIABLE", [main.output, total.output], [])]
    initializer = [first, Op("ASSIGN_VARIABLE", [first.output, vector("initial", range(-20, 20, 5))], [])]
    return serialize(Graph(layers, outputs=[scaled.output, total.output]), initializer)


def write_archive(content, device):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tar")
        if device:
            qext.compile(content, device).save(path)
        else:  # stripping drops the debug information, which would name the folders of the build
            qext.compile(content, "llvm -mtriple=x86_64-linux-gnu").save(path, "cc", "-s")
        archive_path(VERSION, device=device).write_bytes(gzip.compress(path.read_bytes(), mtime=0))


def write_fixtures():
    content = model()
    for device in None, *DEVICES:
        if not archive_path(VERSION, device=device).exists():
            write_archive(content, device)
    if not results_path(VERSION).exists():
        feeds = seeded_feeds(content)
        runs = [
            json.dumps({"inputs": [x.tolist() for x in feed], "outputs": [y.tolist() for y in outputs]})
            for feed, outputs in zip(feeds, run_reference(content, feeds), strict=True)
        ]
        results_path(VERSION).write_text("[\n" + ",\n".join(runs) + "\n]\n")


if __name__ == "__main__":
    write_fixtures()
