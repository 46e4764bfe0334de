"""What a model's inputs and outputs mean, kept as an attribute of `main` while passes rewrite its body."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.graph import Array, Graph
from relay_qext.graph.registered import FUNCTION_PREFIX
from relay_qext.op.binding.stored_values import escaped, unescaped
from relay_qext.quant.parameters import Quantization
from relay_qext.runtime.manifest import DEFAULT_ARITHMETIC, TensorInfo

_ATTRIBUTE = f"{FUNCTION_PREFIX}interface"
_OTHER_QUOTES = str.maketrans("'\"", "\"'")


@dataclass(frozen=True)
class Interface:
    """`main` takes the inputs and then the states, and returns the outputs and then the new states.

    `SelectKernels` may add a status as the last output, and a limit on the work of loops as the last input.
    """

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    states: tuple[TensorInfo, ...] = ()
    initial_values: tuple[NDArray[Any], ...] = ()
    failures: tuple[str, ...] = ()  # the message of each code that the status may hold
    has_work_limit: bool = False
    arithmetic: str = DEFAULT_ARITHMETIC  # only a label: each operator carries its own rounding

    @property
    def has_status(self) -> bool:
        return bool(self.failures) or self.has_work_limit

    def as_attributes(self) -> dict[str, str]:
        groups = {name: [asdict(tensor) for tensor in getattr(self, name)] for name in ("inputs", "outputs", "states")}
        values = [_as_numbers(value) for value in self.initial_values]
        status = {"failures": self.failures, "has_work_limit": self.has_work_limit} if self.has_status else {}
        label = {} if self.arithmetic == DEFAULT_ARITHMETIC else {"arithmetic": self.arithmetic}
        return {_ATTRIBUTE: _to_text(groups | {"initial_values": values} | status | label)}

    @classmethod
    def of(cls, graph: Graph) -> "Interface":
        """The recorded interface if it still fits the graph, and otherwise what the graph itself says."""
        plain = cls(
            tuple(describe(name, tensor) for name, tensor in zip(_input_names(graph), graph.inputs, strict=True)),
            tuple(describe(f"output_{index}", value) for index, value in enumerate(graph.outputs)),
        )
        if _ATTRIBUTE not in graph.attributes:
            return plain
        stored = _from_text(graph.attributes[_ATTRIBUTE])
        arithmetic = stored.get("arithmetic", DEFAULT_ARITHMETIC)
        inputs, outputs, states = (tuple(map(_tensor_info, stored[name])) for name in ("inputs", "outputs", "states"))
        if _types(inputs + states + outputs + states) != _types(plain.inputs + plain.outputs):
            return replace(plain, arithmetic=arithmetic)
        values = zip(states, stored["initial_values"], strict=True)
        initial = tuple(np.broadcast_to(np.array(value, state.dtype), state.shape) for state, value in values)
        failures, has_work_limit = tuple(stored.get("failures", ())), stored.get("has_work_limit", False)
        return cls(inputs, outputs, states, initial, failures, has_work_limit, arithmetic)


def is_converted(function: Any) -> bool:
    """Whether the converter wrote this function. Passes keep the mark."""
    return _ATTRIBUTE in (function.attrs or {})


def recorded_output_names(module: Any) -> list[str]:
    """The names of a converted module's results: the outputs, and then the new states."""
    stored = _from_text(str(module["main"].attrs[_ATTRIBUTE]))
    return [tensor["name"] for tensor in stored["outputs"] + stored["states"]]


def recorded_arithmetic(module: Any) -> str | None:
    """The arithmetic that a module was converted with, or None if the converter did not write it."""
    functions = {variable.name_hint: function for variable, function in module.functions.items()}
    if "main" not in functions or not is_converted(functions["main"]):
        return None
    return str(_from_text(str(functions["main"].attrs[_ATTRIBUTE])).get("arithmetic", DEFAULT_ARITHMETIC))


def describe(name: str, value: Array, quantization: Quantization | None = None) -> TensorInfo:
    if quantization is None or value.dtype.kind not in "iu":
        return TensorInfo(name, value.shape, value.dtype.name)
    if quantization.per_channel:
        return TensorInfo(name, value.shape, value.dtype.name, quantization.scales, quantization.zero_points)
    return TensorInfo(name, value.shape, value.dtype.name, quantization.scale, quantization.zero_point)


def _to_text(record: dict[str, Any]) -> str:
    """JSON with its two kinds of quotes exchanged, since Relay prints a string between double quotes as it is."""
    return escaped(json.dumps(record).translate(_OTHER_QUOTES))


def _from_text(text: str) -> Any:
    return json.loads(unescaped(text).translate(_OTHER_QUOTES))


def _input_names(graph: Graph) -> list[str]:
    """Distinct names, although a host lets two parameters share one."""
    names = [tensor.name for tensor in graph.inputs]
    return [name if names.index(name) == index else f"{name}_{index}" for index, name in enumerate(names)]


def _tensor_info(stored: dict[str, Any]) -> TensorInfo:
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    return TensorInfo(**fields)


def _types(tensors: tuple[TensorInfo, ...]) -> list[tuple[tuple[int, ...], str]]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


def _as_numbers(array: NDArray[Any]) -> Any:
    """Nested lists, or one number if all are the same."""
    if not array.size:
        return 0
    return array.flat[0].item() if (array == array.flat[0]).all() else array.tolist()
