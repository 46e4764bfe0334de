"""`format_tensor`: the values of one tensor of a model, in aligned columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.driver.compiler import compile
from relay_qext.driver.inspection.entries import TensorEntry
from relay_qext.driver.inspection.listing import quantization_of, type_of
from relay_qext.driver.inspection.summary import is_archive
from relay_qext.driver.verify.inputs import given_invocations, seeded_invocations
from relay_qext.errors import InputError
from relay_qext.frontend.arithmetic import Arithmetic, arithmetic_for
from relay_qext.frontend.converter import Shapes, convert_file, select_subgraph
from relay_qext.frontend.reader import read_model
from relay_qext.frontend.reader.records import ModelFile, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.source import ModelSource
from relay_qext.frontend.reader.validation import quoted
from relay_qext.graph.names import printable
from relay_qext.host.writer import write_module


def format_tensor(
    source: ModelSource,
    name: str,
    *,
    dequantize: bool = False,
    inputs: Any = None,
    shape_dict: Shapes | None = None,
    signature: str | None = None,
    arithmetic: str | None = None,
) -> str:
    """A heading, and every value of a TFLite model's tensor, given by its name or as "%index".

    A constant is read from the file. Any other tensor is shown after running the model on `inputs`, which are as
    for `verify`, or once on made-up ones. `dequantize` shows scale * (value - zero_point), in float32.
    """
    if is_archive(source):
        raise InputError("an archive keeps no tensors by name; inspect the TFLite file")
    file = read_model(source)
    chosen = arithmetic_for(file, arithmetic)
    subgraph = select_subgraph(file, signature)
    tensor = _find_tensor(file, subgraph, name)
    if tensor.data is not None:
        values, origin = np.asarray(tensor.data), "constant"
    else:
        values = _compute(file, subgraph, tensor, inputs, shape_dict, chosen)
        origin = "from made-up inputs" if inputs is None else "from the given inputs"
    if dequantize and (quantization := tensor.quantization) and values.dtype.kind in "iu":
        steps = values.astype(np.float64) - quantization.zero_point_array(values.ndim)
        with np.errstate(over="ignore"):
            values = np.asarray(steps * quantization.scale_array(values.ndim)).astype(np.float32)
        origin += ", dequantized"
    entry = TensorEntry.of_record(tensor, values.shape)
    heading = "  ".join(filter(None, [tensor.name, type_of(entry), quantization_of(entry), f"({origin})"]))
    return "\n".join([printable(heading), *_columns(values)])


def _find_tensor(file: ModelFile, subgraph: SubgraphRecord, name: str) -> TensorRecord:
    """The subgraph's tensor of this name or "%index", or else a constant of this name in any subgraph."""
    numbered = {f"%{tensor.index}": tensor for tensor in subgraph.tensors}
    named = {tensor.name: tensor for tensor in subgraph.tensors}
    if tensor := named.get(name) or numbered.get(name):
        return tensor
    elsewhere = [(other, tensor) for other in file.subgraphs for tensor in other.tensors if tensor.name == name]
    for _, tensor in elsewhere:
        if tensor.data is not None:
            return tensor
    for key, index in file.signatures.items():
        if any(other.index == index for other, _ in elsewhere):
            raise InputError(f"the tensor {quoted(name)} belongs to the signature {quoted(key)}; select that")
    if elsewhere:
        raise InputError(f"the tensor {quoted(name)} has a value only while subgraph {elsewhere[0][0].index} is called")
    similar = [quoted(tensor.name) for tensor in subgraph.tensors if name.lower() in tensor.name.lower()]
    hint = f"; names that hold it include {', '.join(similar[:3])}" if similar else ""
    raise InputError(f"the model has no tensor {quoted(name)}{hint}")


def _compute(
    file: ModelFile,
    subgraph: SubgraphRecord,
    tensor: TensorRecord,
    inputs: Any,
    shape_dict: Shapes | None,
    arithmetic: Arithmetic,
) -> NDArray[Any]:
    """Compile the model with this tensor as its only output."""
    writer = next((operator for operator in subgraph.operators if tensor in operator.outputs), None)
    is_written = writer or tensor.is_variable or tensor in subgraph.inputs
    if not is_written or tensor.dtype in ("resource", "variant"):
        raise InputError(f"the tensor {quoted(tensor.name)} holds no values")
    # Later layers can affect the tensor only through state. If there is none, drop them: one may be unsupported.
    if tensor.is_variable or any(other.dtype == "resource" for other in subgraph.tensors):
        operators = subgraph.operators
    else:
        operators = subgraph.operators[: writer.index + 1 if writer else 0]
    truncated = replace(subgraph, operators=operators, outputs=(tensor,))
    subgraphs = tuple(truncated if other is subgraph else other for other in file.subgraphs)
    shortened = ModelFile(subgraphs, {"": subgraph.index}, file.content)
    graph = convert_file(shortened, shape_dict, signature="", arithmetic=arithmetic)
    model = compile(write_module(graph))
    if inputs is None:
        invocations = seeded_invocations(model, subgraph, seed=0, runs=1)
    else:
        invocations = given_invocations(model, inputs, runs=1)
    for invocation in invocations:
        (values,) = model.run(*invocation)
    is_paired = tensor.dtype == "complex64" and values.dtype.kind == "f"  # real and imaginary, on a last axis
    return values[..., 0] + 1j * values[..., 1] if is_paired else values


def _columns(values: NDArray[Any]) -> Iterator[str]:
    """The last axis runs along each line, and each line begins with its index in the other axes."""
    if not values.size:
        return
    cells = _cells(values.ravel())
    width = max(map(len, cells))
    length = values.shape[-1] if values.ndim else 1
    digits = [len(str(extent - 1)) for extent in values.shape[:-1]]
    for row, position in enumerate(np.ndindex(values.shape[:-1])):
        index = ",".join(str(entry).rjust(size) for entry, size in zip(position, digits, strict=True))
        text = " ".join(cell.rjust(width) for cell in cells[row * length : (row + 1) * length])
        yield f"[{index}] {text}" if position else text


def _cells(values: NDArray[Any]) -> list[str]:
    """Each value as text. Floats share one notation, so that their decimal points line up."""
    if values.dtype.kind == "c":
        return [format(value, ".5e") for value in values.tolist()]
    if values.dtype.kind != "f":
        return [repr(value) for value in values.tolist()]
    magnitudes = np.abs(values[np.isfinite(values) & (values != 0)].astype(np.float64))
    smallest_exponent, largest_exponent = (
        np.floor(np.log10([magnitudes.min(), magnitudes.max()])) if magnitudes.size else (0, 0)
    )
    # Enough decimals for six significant digits of the largest value, and three of the smallest.
    decimals = int(max(5 - largest_exponent, 2 - smallest_exponent, 0))
    notation = f".{decimals}f" if decimals <= 9 and largest_exponent < 7 else ".5e"
    return [format(value, notation) for value in values.tolist()]
