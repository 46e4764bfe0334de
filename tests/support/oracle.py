"""LiteRT's reference kernels, which define the right answer."""

import subprocess
import sys
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.support.random_tensors import random_values

_DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_REFUSED_STATUS = 3
_CHILD = f"""
import sys
import numpy as np
from tests.support.oracle import random_inputs, run_reference
model = sys.stdin.buffer.read()
feed = random_inputs(model, np.random.default_rng(0))
try:
    run_reference(model, [feed])
except (RuntimeError, ValueError):
    sys.exit({_REFUSED_STATUS})
"""


def run_reference(model_bytes, feeds, resolver=OpResolverType.BUILTIN_REF):
    """Invoke the first subgraph once per list of inputs, carrying state along, and return a list of outputs each."""
    interpreter = Interpreter(model_content=model_bytes, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    results = []
    for feed in feeds:
        for details, array in zip(interpreter.get_input_details(), feed, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        results.append([interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()])
    return results


def random_inputs(model_bytes, rng):
    """One array per input of the first subgraph. Those of 8 and 16 bits cover their type's whole range."""
    subgraph = schema.Model.GetRootAs(model_bytes).Subgraphs(0)
    tensors = [subgraph.Tensors(subgraph.Inputs(position)) for position in range(subgraph.InputsLength())]
    return [
        random_values(rng, _DTYPES[tensor.Type()], [tensor.Shape(axis) for axis in range(tensor.ShapeLength())])
        for tensor in tensors
    ]


def is_refused(model_bytes):
    """Whether the interpreter raises or aborts on the model. It runs in a child process, which may die."""
    child = subprocess.run(
        [sys.executable, "-c", _CHILD], input=model_bytes, capture_output=True, cwd=Path(__file__).parents[2]
    )
    if child.returncode > 0 and child.returncode != _REFUSED_STATUS:
        raise RuntimeError(f"the interpreter's process failed: {child.stderr.decode()}")
    return child.returncode != 0
