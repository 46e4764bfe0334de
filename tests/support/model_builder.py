"""Describe a model as tensors and operators, and write it as a TFLite file.

    x = Tensor("int8", (1, 4), scale=0.5)
    doubled = Op("ADD", [x, x], Tensor("int8", (1, 4), scale=1.0), {"fused_activation_function": "RELU"})
    squared = Op("MUL", [doubled.output, doubled.output], Tensor("int8", (1, 4), scale=64.0))
    content = serialize([doubled, squared])

Operators are connected by sharing Tensor objects. This module uses LiteRT's copy of the schema and nothing of
relay_qext, so that a mistake in the reader cannot cancel out.
"""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

_ENUM_FIELDS = {
    "combiner": schema.CombinerType,
    "fused_activation_function": schema.ActivationFunctionType,
    "kernel_type": schema.LSTMKernelType,
    "mode": schema.MirrorPadMode,
    "padding": schema.Padding,
    "type": schema.LSHProjectionType,
    "weights_format": schema.FullyConnectedOptionsWeightsFormat,
}
_SHARED_TABLES = {
    "Pool2D": ("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"),
    "Reducer": ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"),
    "Conv3D": ("CONV_3D_TRANSPOSE",),
    "L2Norm": ("L2_NORMALIZATION",),
    "SequenceRNN": ("UNIDIRECTIONAL_SEQUENCE_RNN",),
}


@dataclass(eq=False)
class Tensor:
    dtype: str
    shape: tuple
    scale: object = None  # None, a number, or one number per index of `axis`
    zero_point: object = 0
    data: object = None  # set for constants
    axis: int = 0
    variable: bool = False
    name: str | None = None  # None makes one up, and "" leaves the tensor unnamed
    shape_signature: tuple | None = None

    def like(self, shape=None, variable=False):
        """A new tensor with this one's type and quantization."""
        shape = self.shape if shape is None else tuple(shape)
        return Tensor(self.dtype, shape, self.scale, self.zero_point, axis=self.axis, variable=variable)


@dataclass(eq=False)
class Op:
    """A builtin operator by its name, or a custom one by its code.

    `options` has the schema's field names, with enumerations and types by name; None leaves the table out.
    A custom operator's options are a map, written as a flexbuffer, or raw bytes.
    """

    code: str
    inputs: list  # None stands for an omitted optional input
    outputs: list  # a lone Tensor is accepted too
    options: dict | bytes | None = None
    intermediates: list = field(default_factory=list)
    custom: bool = False

    def __post_init__(self):
        if isinstance(self.outputs, Tensor):
            self.outputs = [self.outputs]

    @property
    def output(self):
        (tensor,) = self.outputs
        return tensor


@dataclass(eq=False)
class Graph:
    """A subgraph. By default its inputs are the tensors that nothing defines, and its outputs those nothing reads."""

    operators: list
    inputs: list | None = None
    outputs: list | None = None
    name: str | None = None
    signature: str | None = None

    def __post_init__(self):
        read = dict.fromkeys(tensor for op in self.operators for tensor in op.inputs if tensor)
        written = dict.fromkeys(tensor for op in self.operators for tensor in op.outputs)
        if self.inputs is None:
            self.inputs = [x for x in read if x not in written and x.data is None and not x.variable]
        if self.outputs is None:
            self.outputs = [y for y in written if y not in read]


def constant(values, dtype="int32"):
    """An unquantized constant, such as a shape or a list of axes."""
    return Tensor(dtype, np.shape(values), data=np.array(values))


def serialize(*subgraphs):
    """The file of a model. Each subgraph is a Graph, a list of operators, or one operator."""
    return pack(build_model(*subgraphs))


def build_model(*subgraphs):
    """The model as the schema's mutable objects, for a test to alter before `pack`."""
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()], signatureDefs=[])
    for graph in subgraphs:
        if not isinstance(graph, Graph):
            graph = Graph([graph] if isinstance(graph, Op) else list(graph))
        _add_subgraph(model, graph)
    return model


def pack(model):
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class _AlignedBuffer(schema.BufferT):
    """The interpreter reads constants in place, and expects the alignment that converters give them."""

    def Pack(self, builder):
        if self.data is not None:
            builder.Prep(16, len(self.data))
        return super().Pack(builder)


def _add_subgraph(model, graph):
    table = schema.SubGraphT(tensors=[], operators=[], name=graph.name)
    indices = {None: -1}

    def indices_of(tensors):
        for tensor in tensors:
            if tensor not in indices:
                indices[tensor] = len(table.tensors)
                table.tensors.append(_tensor_table(model, tensor, indices[tensor]))
        return [indices[tensor] for tensor in tensors]

    for op in graph.operators:
        operator = _operator_table(model, op)
        operator.inputs, operator.outputs = indices_of(op.inputs), indices_of(op.outputs)
        operator.intermediates = indices_of(op.intermediates)
        table.operators.append(operator)
    table.inputs, table.outputs = indices_of(graph.inputs), indices_of(graph.outputs)
    if graph.signature is not None:
        inputs, outputs = (
            [schema.TensorMapT(table.tensors[index].name or f"t{index}", index) for index in side]
            for side in (table.inputs, table.outputs)
        )
        model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, graph.signature, len(model.subgraphs)))
    model.subgraphs.append(table)


def _tensor_table(model, tensor, index):
    table = schema.TensorT(shape=[int(size) for size in tensor.shape], shapeSignature=tensor.shape_signature)
    table.name = f"t{index}" if tensor.name is None else tensor.name or None
    table.type, table.isVariable = getattr(schema.TensorType, tensor.dtype.upper()), tensor.variable
    if tensor.scale is not None:
        scales = np.atleast_1d(np.float32(tensor.scale))
        zero_points = np.broadcast_to(tensor.zero_point, scales.shape).astype(np.int64)
        table.quantization = schema.QuantizationParametersT(
            scale=scales, zeroPoint=zero_points, quantizedDimension=tensor.axis
        )
    if tensor.data is not None:
        table.buffer = len(model.buffers)
        model.buffers.append(_AlignedBuffer(_stored_bytes(tensor)))
    return table


def _stored_bytes(tensor):
    values = np.ravel(tensor.data)
    if tensor.dtype != "int4":
        return values.astype(tensor.dtype).view(np.uint8)
    nibbles = np.append(values, [0] * (values.size % 2)).astype(int) & 15
    return (nibbles[::2] | nibbles[1::2] << 4).astype(np.uint8)


def _operator_table(model, op):
    code = getattr(schema.BuiltinOperator, "CUSTOM" if op.custom else op.code)
    custom_code = op.code if op.custom else None
    codes = [(entry.builtinCode, entry.customCode) for entry in model.operatorCodes]
    if (code, custom_code) not in codes:
        codes.append((code, custom_code))
        model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), customCode=custom_code, builtinCode=code)
        )
        model.operatorCodes[-1].version = 2 if op.code == "BROADCAST_TO" else 1  # the first that the interpreter has
    table = schema.OperatorT(opcodeIndex=codes.index((code, custom_code)))
    if op.options is None:
        return table
    if op.custom:
        table.customOptions = list(op.options if isinstance(op.options, bytes) else flexbuffers.Dumps(op.options))
        return table
    name = _options_table_name(op.code)
    options = getattr(schema, name + "T")(**dict(_schema_field(*item) for item in op.options.items()))
    if hasattr(schema.BuiltinOptions, name):
        table.builtinOptionsType, table.builtinOptions = getattr(schema.BuiltinOptions, name), options
    else:
        table.builtinOptions2Type, table.builtinOptions2 = getattr(schema.BuiltinOptions2, name), options
    return table


def _options_table_name(code):
    stem = next((table for table, codes in _SHARED_TABLES.items() if code in codes), code.replace("_", ""))
    names = {name.upper(): name for name in (*vars(schema.BuiltinOptions), *vars(schema.BuiltinOptions2))}
    return names[f"{stem}Options".upper()]


def _schema_field(name, value):
    if isinstance(value, str) and name in _ENUM_FIELDS:
        value = getattr(_ENUM_FIELDS[name], value)
    elif isinstance(value, str) and name.endswith("type"):
        value = getattr(schema.TensorType, value.upper())
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest), value
