"""Small files that describe huge models. Each is refused by name, under a cap on the address space."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.support.model_builder import Graph, Op, Tensor, constant, serialize

CHILD = """
import json, resource, sys
import relay_qext as qext
from tests.fuzz.checks import ADDRESS_SPACE

resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
for path in sys.argv[1:]:
    try:
        qext.compile(path)
        print(json.dumps("compiled"), flush=True)
    except qext.Error as error:
        print(json.dumps(str(error)), flush=True)
"""


def plain(dtype="int8"):
    return Tensor(dtype, (1,), 1.0 if dtype == "int8" else None)


def folded_constants():
    """Each is within the limit for one tensor."""
    fills = [Op("FILL", [constant([2**27]), constant(value)], plain("int32")) for value in range(40)]
    return fills + [Op("ADD", [plain("int32"), layer.output], plain("int32"), {}) for layer in fills]


def outer_product(data=None):
    left, right = (Tensor("int8", shape, 1.0, data=data) for shape in ((2**16, 1), (1, 2**16)))
    return Op("MUL", [left, right], plain(), {})


def doubling():
    layers = [Op("CONCATENATION", [Tensor("int8", (2**16,), 1.0)] * 2, plain(), {"axis": 0})]
    for _ in range(40):
        layers.append(Op("CONCATENATION", [layers[-1].output] * 2, plain(), {"axis": 0}))
    return layers


def long_resize():
    """The tables of positions are far larger than the image."""
    return Op("RESIZE_BILINEAR", [Tensor("int8", (1, 1, 2, 1), 1.0), constant([1, 2**30])], plain(), {})


def many_live_tensors():
    x = Tensor("int8", (2**29,), 1.0)
    return Graph([Op("QUANTIZE", [x], Tensor("int8", x.shape, 2.0 + number)) for number in range(8)])


HUGE = {
    "folded_constants": folded_constants,
    "outer_product": outer_product,
    "constant_outer_product": lambda: outer_product(np.arange(2**16)),
    "doubling": doubling,
    "long_resize": long_resize,
    "many_live_tensors": many_live_tensors,
}


def test_huge_models_are_refused_in_bounded_memory(tmp_path):
    for name, build in HUGE.items():
        (tmp_path / name).write_bytes(serialize(build()))
    command = [sys.executable, "-c", CHILD, *(tmp_path / name for name in HUGE)]
    child = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300)
    assert child.returncode == 0, child.stdout + child.stderr
    messages = dict(zip(HUGE, map(json.loads, child.stdout.splitlines()), strict=True))
    assert all("limit" in message for message in messages.values()), messages
