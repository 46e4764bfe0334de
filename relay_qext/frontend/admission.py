"""Whether a converter may be given an operator: all that is checked before it is called."""

from relay_qext.errors import UnsupportedError
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import OperatorRecord, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.validation import called_subgraphs, check_repeated_options, quoted
from relay_qext.frontend.table import BUILTIN_TABLE, Entry, find_entry

# The custom operators that a vendor's tool leaves in a file, and what it did.
_PROCESSED = {
    "edgetpu-custom-op": "compiled for the Edge TPU",
    "ethos-u": "compiled for Ethos-U",
}
# Once read, these look like ordinary int8 or uint8. So a converter gets them only if it asks for them.
_DISGUISED_FORMATS = ("blockwise", "int2", "uint4", "float8_e4m3fn", "float8_e5m2")


def admit(layer: Layer) -> Entry:
    """The layer's entry in the table of converters. An UnsupportedError has no text if the name says enough."""
    operator = layer.record
    entry = find_entry(operator)
    if entry is None:
        raise UnsupportedError(_why_no_converter(operator))
    if operator.version > entry.version:
        raise UnsupportedError(f"version {operator.version}, and the newest that we know is {entry.version}")
    if operator.unsupported:
        raise UnsupportedError(operator.unsupported)
    for tensor in filter(None, (*operator.inputs, *operator.outputs, *operator.intermediates)):
        check_tensor(tensor)
    if not operator.is_custom:
        check_repeated_options(operator)
    for index in range(entry.required_inputs):
        layer.tensor(index)
    if entry.types and (dtype := layer.tensor(entry.data_input).dtype) not in entry.types:
        raise UnsupportedError(f"{dtype} input")
    if not called_subgraphs(operator):  # A call only passes its operands on.
        _check_formats(operator, entry)
    return entry


def check_tensor(tensor: TensorRecord) -> None:
    if tensor.unsupported:
        raise UnsupportedError(f"tensor {quoted(tensor.name)}: {tensor.unsupported}")


def check_subgraph(subgraph: SubgraphRecord) -> None:
    """Refuse what no layer would: the subgraph itself, and the inputs and outputs that no operator writes."""
    if subgraph.unsupported:
        raise UnsupportedError(f"subgraph {subgraph.index}: {subgraph.unsupported}")
    written = {tensor for operator in subgraph.operators for tensor in operator.outputs}
    for tensor in (*subgraph.inputs, *subgraph.outputs):
        if tensor not in written:
            check_tensor(tensor)


def _check_formats(operator: OperatorRecord, entry: Entry) -> None:
    for index, tensor in enumerate(operator.inputs):
        if tensor is None:
            continue
        form = "blockwise" if tensor.blocks else tensor.dtype
        if form in _DISGUISED_FORMATS and form not in entry.types and form not in entry.formats.get(index, "").split():
            raise UnsupportedError(f"its input {quoted(tensor.name)} is {form}")
    for tensor in operator.outputs:
        if tensor.blocks:
            raise UnsupportedError(f"its output {quoted(tensor.name)} is blockwise")


def _why_no_converter(operator: OperatorRecord) -> str:
    if operator.name in _PROCESSED:
        return f"{_PROCESSED[operator.name]}; use the original file"
    if operator.is_custom and operator.name in BUILTIN_TABLE:
        return "a custom operator, not the builtin one of this name"
    return ""
