"""Resource variables. A handle is a constant number, as it is in the interpreter."""

import numpy as np

from relay_qext.errors import ModelError, UnsupportedError
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array, is_constant


@converts("VAR_HANDLE", inputs=0)
def variable_handle(layer: Layer) -> Array:
    return np.int32(layer.context.state.handle(layer.options["container"], layer.options["shared_name"]))


@converts("READ_VARIABLE")
def read_variable(layer: Layer) -> Array:
    return layer.context.state.resource(_handle(layer))


@converts("ASSIGN_VARIABLE", inputs=2, note="a variable keeps its shape")
def assign_variable(layer: Layer) -> Array:
    layer.context.state.values[_handle(layer)] = layer.inputs[1]
    return []


@converts("CALL_ONCE", inputs=0, note="runs at compile time, and gives the state its first values")
def call_once(layer: Layer) -> Array:
    state, index = layer.context.state, layer.options["init_subgraph_index"]
    earlier = dict(state.values)
    layer.context.call(index, [])
    for key, value in list(state.values.items()):
        if key in state.declared:  # this initializer has been called before
            state.values[key] = earlier[key]
        elif isinstance(key, int) and value is not earlier.get(key):
            if not is_constant(value):
                raise UnsupportedError("an initial value that is not constant")
            state.declare(key, state.resource_name(key), value)
    return []


def _handle(layer: Layer) -> int:
    """The number of the variable that the layer reads or assigns."""
    numbers = layer.integers(0, "variable")
    if len(numbers) != 1:
        raise ModelError(f"a variable's handle must be one number, got {len(numbers)}")
    return numbers[0]
