"""From a TFLite file to a module of the host."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from relay_qext.errors import InputError, UnsupportedError
from relay_qext.frontend.admission import check_tensor
from relay_qext.frontend.arithmetic import REFERENCE, Arithmetic, arithmetic_for
from relay_qext.frontend.exposure import ExposingConversion, Exposure
from relay_qext.frontend.reader import ModelSource, read_model
from relay_qext.frontend.reader.limits import MAX_TENSOR_BYTES
from relay_qext.frontend.reader.records import ModelFile, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.validation import quoted
from relay_qext.frontend.subgraph import Conversion
from relay_qext.graph import DTYPES, Array, Graph, Tensor, TensorType
from relay_qext.graph.names import name_in_module
from relay_qext.host.safeguards import nan_safe
from relay_qext.host.writer import write_module
from relay_qext.transform.interface import Interface, describe
from relay_qext.transform.passes import Module, within_memory

Shapes = Mapping[str, Sequence[int]]


def from_tflite(
    source: ModelSource,
    shape_dict: Shapes | None = None,
    dtype_dict: Mapping[str, str] | None = None,
    *,
    signature: str | None = None,
    arithmetic: str | None = None,
) -> tuple[Module, dict[str, NDArray[Any]]]:
    """Convert a path, bytes or `tflite.Model` into the host's IRModule, with the weights as constants.

    State tensors are trailing inputs and outputs of `main`, and the returned dictionary holds their first values.
    `shape_dict` gives inputs new shapes. `dtype_dict` may only repeat the file's types.
    """
    model = read_model(source)
    graph = convert_file(model, shape_dict, dtype_dict, signature, None, arithmetic_for(model, arithmetic))
    interface = Interface.of(graph)
    initial = zip(interface.states, interface.initial_values, strict=True)
    return write_module(nan_safe(graph)), {name_in_module(state.name): value.copy() for state, value in initial}


@within_memory()
def convert_file(
    model: ModelFile,
    shape_dict: Shapes | None = None,
    dtype_dict: Mapping[str, str] | None = None,
    signature: str | None = None,
    exposure: Exposure | None = None,
    arithmetic: Arithmetic = REFERENCE,
) -> Graph:
    """The graph of one signature, or the one that `exposure` asks for."""
    subgraph = select_subgraph(model, signature)
    if exposure and exposure.subgraph is not None:
        return _exposed_graph(model, model.subgraphs[exposure.subgraph], exposure.arguments, exposure, arithmetic)
    inputs = declare_inputs(subgraph, shape_dict or {}, dtype_dict or {})
    if exposure:
        return _exposed_graph(model, subgraph, inputs, exposure, arithmetic)
    conversion = Conversion(model, {tensor.name for tensor in inputs}, arithmetic)
    values = conversion.convert(subgraph, inputs)
    conversion.raise_unsupported()
    outputs = [(tensor, values[tensor]) for tensor in subgraph.outputs]
    return assemble(conversion, list(zip(subgraph.inputs, inputs, strict=True)), outputs)


def trace_conversion(
    model: ModelFile, shape_dict: Shapes | None, signature: str | None, arithmetic: Arithmetic = REFERENCE
) -> ExposingConversion:
    """Convert a signature, only for what the conversion learns on the way."""
    subgraph = select_subgraph(model, signature)
    inputs = declare_inputs(subgraph, shape_dict or {}, {})
    conversion = ExposingConversion(model, {tensor.name for tensor in inputs}, subgraph, frozenset(), arithmetic)
    conversion.convert(subgraph, inputs)
    return conversion


def _exposed_graph(
    model: ModelFile, subgraph: SubgraphRecord, arguments: Sequence[Array], exposure: Exposure, arithmetic: Arithmetic
) -> Graph:
    bound = [
        (tensor, Tensor(argument.type, name=tensor.name) if isinstance(argument, Tensor) else argument)
        for tensor, argument in zip(subgraph.inputs, arguments, strict=True)
    ]
    conversion = ExposingConversion(
        model, {tensor.name for tensor in subgraph.inputs}, subgraph, exposure.cut, arithmetic
    )
    if exposure.subgraph is not None:
        conversion.initialize_variables()
    values = conversion.convert(subgraph, [value for _, value in bound]) | conversion.computed
    conversion.raise_unsupported()
    computed = [tensor for operator in subgraph.operators for tensor in operator.outputs if tensor in values]
    computed = [tensor for tensor in computed if tensor.index in exposure.cut or not exposure.shows_only_cut]
    inner = [tensor for tensor in computed if tensor not in subgraph.outputs and isinstance(values[tensor], Tensor)]
    inputs = [(tensor, value) for tensor, value in bound if isinstance(value, Tensor)]
    outputs = [(tensor, values[tensor]) for tensor in (*subgraph.outputs, *inner)]
    return assemble(conversion, inputs, outputs, conversion.added_inputs)


def assemble(
    conversion: Conversion,
    inputs: Sequence[tuple[TensorRecord, Tensor]],
    outputs: Sequence[tuple[TensorRecord, Array]],
    added_inputs: Sequence[Tensor] = (),
) -> Graph:
    """The graph between these inputs and outputs, with the state after each."""
    states = conversion.state.declared
    interface = Interface(
        (
            *(describe(tensor.name, value, tensor.quantization) for tensor, value in inputs),
            *(describe(value.name, value) for value in added_inputs),
        ),
        tuple(describe(tensor.name, value, tensor.quantization) for tensor, value in outputs),
        tuple(
            describe(state.tensor.name, state.tensor, getattr(key, "quantization", None))
            for key, state in states.items()
        ),
        tuple(state.initial for state in states.values()),
        arithmetic=conversion.arithmetic.name,
    )
    return Graph(
        (*(value for _, value in inputs), *added_inputs, *(state.tensor for state in states.values())),
        (*(value for _, value in outputs), *conversion.state.final_values()),
        interface.as_attributes(),
    )


def select_subgraph(model: ModelFile, signature: str | None) -> SubgraphRecord:
    if signature is None:
        return model.subgraphs[0]
    if not isinstance(signature, str):
        raise InputError(f"signature must be one key, got {signature!r}; only compile takes a list")
    if signature not in model.signatures:
        known = ", ".join(map(quoted, model.signatures)) or "none"
        raise InputError(f"the model has no signature {quoted(signature)}; it has {known}")
    return model.subgraphs[model.signatures[signature]]


def declare_inputs(subgraph: SubgraphRecord, shapes: Shapes, dtypes: Mapping[str, str]) -> list[Tensor]:
    names = [tensor.name for tensor in subgraph.inputs]
    for name in (*shapes, *dtypes):
        if name not in names:
            raise InputError(f"the model has no input {quoted(name)}; its inputs are {', '.join(map(quoted, names))}")
    return [Tensor(_input_type(tensor, shapes, dtypes), name=tensor.name) for tensor in subgraph.inputs]


def _input_type(tensor: TensorRecord, shapes: Shapes, dtypes: Mapping[str, str]) -> TensorType:
    check_tensor(tensor)
    name = quoted(tensor.name)
    if tensor.dtype not in DTYPES:
        raise UnsupportedError(f"input {name} has the unsupported type {tensor.dtype}")
    if str(dtypes.get(tensor.name, tensor.dtype)) != tensor.dtype:
        raise InputError(f"input {name} is {tensor.dtype} in the file, and cannot become {dtypes[tensor.name]}")
    try:
        declared = TensorType(tuple(int(size) for size in shapes.get(tensor.name, tensor.shape)), tensor.dtype)
    except (TypeError, ValueError):
        raise InputError(f"the shape of input {name} must be a list of integers, got {shapes[tensor.name]!r}") from None
    if min(declared.shape, default=0) < 0 or declared.nbytes > MAX_TENSOR_BYTES:
        raise InputError(f"input {name} cannot have the shape {list(declared.shape)}")
    return declared
