"""Compiles one subgraph, and says which of the file's tensors and variables its slots hold."""

from collections.abc import Iterator

import numpy as np

from relay_qext.driver.compiler import CompileOptions, compile_with
from relay_qext.frontend.arithmetic import arithmetic_named
from relay_qext.frontend.converter import assemble, declare_inputs
from relay_qext.frontend.exposure import ExposingConversion
from relay_qext.frontend.reader.records import ModelFile, SubgraphRecord, TensorRecord
from relay_qext.graph import DTYPES
from relay_qext.host.writer import write_module
from relay_qext.interpreter.records import Compiled, Resource, Shape
from relay_qext.runtime.cache import Entry
from relay_qext.transform.passes import within_memory
from relay_qext.transform.select_kernels import Progress


@within_memory()
def compile_subgraph(
    model: ModelFile,
    index: int,
    shapes: tuple[Shape, ...],
    arithmetic: str,
    keeps_inner_tensors: bool,
    progress: Progress | None,
) -> Entry:
    subgraph = model.subgraphs[index]
    names = [tensor.name for tensor in subgraph.inputs]
    inputs = declare_inputs(subgraph, dict(zip(names, shapes, strict=True)), {})
    conversion = ExposingConversion(model, set(names), subgraph, frozenset(), arithmetic_named(arithmetic))
    state = conversion.state
    needs = _declare_shared_resources(conversion, subgraph)
    values = conversion.convert(subgraph, inputs)
    conversion.raise_unsupported()

    computed = [tensor for operator in subgraph.operators for tensor in operator.outputs if tensor in values]
    computed = [tensor for tensor in computed if tensor.dtype != "resource"]
    outputs = list(dict.fromkeys([*subgraph.outputs, *(computed if keeps_inner_tensors else ())]))
    graph = assemble(
        conversion, list(zip(subgraph.inputs, inputs, strict=True)), [(tensor, values[tensor]) for tensor in outputs]
    )
    executor = compile_with(write_module(graph), CompileOptions(progress=progress)).executor

    positions = {key: position for position, key in enumerate(state.declared)}
    variables = {tensor: positions[tensor] for tensor in subgraph.tensors if tensor in positions}
    values |= {tensor: state.declared[tensor].tensor for tensor in variables}
    # The graph gives a complex tensor a last axis for its two parts.
    found = {tensor: values[tensor].shape[: -1 if tensor.dtype == "complex64" else None] for tensor in values}
    compiled = Compiled(
        executor.manifest,
        executor.export(None, ()),
        outputs=tuple(tensor.index for tensor in outputs),
        variables={tensor.index: position for tensor, position in variables.items()},
        resources={state.resources[key]: position for key, position in positions.items() if isinstance(key, int)},
        needs=needs,
        shapes={tensor.index: shape for tensor, shape in found.items() if _is_resized(tensor, shape)},
    )
    return Entry(compiled, executor.constants)


def _is_resized(tensor: TensorRecord, shape: Shape) -> bool:
    return tensor.data is None and tensor.dtype != "resource" and shape != tensor.shape


def _declare_shared_resources(conversion: ExposingConversion, subgraph: SubgraphRecord) -> frozenset[Resource]:
    """Make state of the resource variables that outlive a run, and return those that an earlier run must assign.

    A variable with an initializer is state in any conversion. One without is so only if a signature reads it before it
    assigns it, and then has the type which that signature reads.
    """
    conversion.initialize_variables()
    model, state = conversion.model, conversion.state
    initialized = {state.resources[key] for key in state.declared if isinstance(key, int)}
    used = {resource for resource, _ in _first_uses(subgraph)}
    for index in model.signatures.values():
        for resource, read in _first_uses(model.subgraphs[index]):
            if read and read.dtype in DTYPES and resource in used - initialized:
                state.declare(state.handle(*resource), resource[1], np.zeros(read.shape, read.dtype))
    return frozenset(resource for resource, read in _first_uses(subgraph) if read) - initialized


def _first_uses(subgraph: SubgraphRecord) -> Iterator[tuple[Resource, TensorRecord | None]]:
    """Each variable that the subgraph itself reads or assigns, with the tensor that it reads if it reads first."""
    handles: dict[TensorRecord | None, Resource] = {}
    seen: set[Resource] = set()
    for operator in subgraph.operators:
        if operator.builtin == "VAR_HANDLE" and not operator.unsupported:
            resource = operator.options["container"], operator.options["shared_name"]
            handles |= dict.fromkeys(operator.outputs, resource)
        elif operator.builtin in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            for resource in {handles[tensor] for tensor in operator.inputs[:1] if tensor in handles} - seen:
                seen.add(resource)
                yield resource, next(iter(operator.outputs), None)
