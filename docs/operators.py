"""Writes operators.md from the converter's table and the reader's limits: `make docs`."""

from pathlib import Path

from relay_qext.frontend.half_precision import WIDENED_OPERATORS
from relay_qext.frontend.reader import limits
from relay_qext.frontend.reader.schema import builtin_names
from relay_qext.frontend.table import BUILTIN_TABLE, CUSTOM_TABLE, Entry

PAGE = Path(__file__).with_suffix(".md")

# Members of the schema's enumeration that name no operator of their own.
NOT_OPERATORS = {"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES"}

NO_KERNEL = "LiteRT 2.4.1 has no kernel for them, so nothing defines their result"
REASONS = {
    name: why
    for names, why in {
        "CALL CONCAT_EMBEDDINGS": NO_KERNEL,
        "HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE SKIP_GRAM": "They work on strings",
        "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM": "They draw from a generator that the interpreter holds",
        "EMBEDDING_LOOKUP_SPARSE": "The shape of its result is one of its inputs",
        "BUCKETIZE HASHTABLE_LOOKUP LSH_PROJECTION": "They have no converter yet",
    }.items()
    for name in names.split()
}

LIMITS = {
    "MAX_FILE_BYTES": "Bytes in the file",
    "MAX_CONSTANT_BYTES": "Bytes in all constants, once expanded, and again in all that are computed from them. "
    "Four times the file's size, if that is more",
    "MAX_TENSOR_BYTES": "Bytes in one tensor",
    "MAX_BROADCAST_CONSTANT": "Elements in a constant that is computed by broadcasting smaller ones",
    "MAX_COMPRESSED_VALUES": "Elements in a compressed constant",
    "MAX_RANK": "Dimensions of a tensor",
    "MAX_TENSORS": "Tensors",
    "MAX_OPERATORS": "Operators",
    "MAX_CONVERTED_OPERATORS": "Operators, counting a subgraph each time that it is called or unrolled",
    "MAX_SUBGRAPHS": "Subgraphs, and signatures",
    "MAX_SUBGRAPH_NESTING": "Levels of subgraphs calling subgraphs",
}

TEMPLATE = """\
# Operators

<!-- Written by `make docs` from the converter's table. Edit docs/operators.py or the table, not this page. -->

A model that needs anything else gets one error, which lists every such operator with a count and its first tensor.
`tvmc inspect` gives the same list without compiling. [Arithmetic](arithmetic.md) says how results are rounded.

## Converted ({converted_count})

The types are those of the data input. "Any" means that the converter sets no limit of its own. Shapes, axes and
paddings must be constants, or follow from constants and the shapes of the inputs.

| Operator | Types | Note |
|---|---|---|
{converted}

## Builtin operators that are not converted ({absent_count})

| Operators | Why |
|---|---|
{absent}

Nor are Flex operators, other custom operators, or files compiled for the Edge TPU or Ethos-U.
You can [add an operator of your own](extending.md).

## What else is refused

Files are read by the schema of LiteRT 2.4.1. These could change a result in ways that we do not know, so each gets an
error that names the operator or tensor. A tensor, operator code or subgraph that the compiled signature does not use
may hold any of them.

| Where | Refused |
|---|---|
| Operator | A version newer than LiteRT 2.4.1 registers; for a custom operator, newer than 1 |
| Options | A `quant_spec`; an unknown value of an enumeration; another operator's table, unless it is empty |
| Tensor | Custom or multi-axis quantization; data in a separate file; an unknown type |
| Operand | A blockwise, int2, uint4 or float8 tensor, for an operator that has no kernel for it |
| Any table but those of signatures and metadata | A field newer than the schema |

A file gives each free dimension the size 1. If a layer does not fit that, as when a filter is longer than its input,
the error names the input that needs `--input-shapes`.

## Float16

A float16 layer is computed in float32, and its result is rounded once. GELU and SOFTMAX also round their inner steps,
as the reference kernels do. Where a float32 function differs in its last bits, a result can lie a step or two from
theirs.

The reference kernels have no float16 form of the dense layers, convolutions, average pool, reductions and several
elementwise operators. XNNPACK runs those, so check such a model with `verify --arithmetic xnnpack`. Its rounding
depends on the CPU, and we match it only to a tolerance. Where the table lists types without float16, and for bfloat16
activations, the layer is refused.

## TFLite Micro's own operators

`CIRCULAR_BUFFER`, `TFLM_DECODE` and the `Signal` operators exist only in TFLite Micro, so a file with one of them
[takes its arithmetic by default](arithmetic.md#which-arithmetic). Their integer forms use no floating point.

What an operator keeps between runs, such as a framer's samples or the noise of a spectral subtraction, is part of the
model's state, and `reset` clears it. Values that TFLite Micro leaves unwritten start as 0.

A circular buffer with a `cycles_max` above 1 lets the layers after it run only once in that many runs. TFLite Micro
ends the other runs early, with a status of its own. Here they succeed and take as long as any other: later layers keep
their state, and their outputs repeat. Without options, `cycles_max` is 1 for 5, 13 or 25 slots, and otherwise 2.

Compressed constants are expanded when the file is converted, both those of `TFLM_DECODE` and those that
`COMPRESSION_METADATA` lists. For a microcontroller, the integer weights of a FULLY_CONNECTED or an ungrouped CONV_2D
are then stored as indices into tables again, where that saves flash. The layer expands them into the arena as it runs,
4 KiB or one block of channels at a time.

## Blockwise weights

Scales and zero points must be constants. LiteRT's reference kernels run blocks that the file gives as a `block_shape`.
They refuse a FULLY_CONNECTED whose int4 weights have only a `block_size`, so that layer follows LiteRT's optimized
kernel.

On a CPU with tuned kernels, a dense layer with float input keeps its weights packed, whether they have a scale for each
channel or for each block of 16 or more, and its scales in 16 bits if they fit. So does a float layer whose weights
are a DEQUANTIZE of a constant, unless [its sums must be ordered](arithmetic.md#what-exact-means). Zero points widen the
weights to the next type that holds the differences. Embedding tables stay packed on every target. A table of
256 KiB or more that is also a dense layer's weight is stored once, in that layer's layout, unless the layer is
weight-only and the CPU has no byte dot product.

## Limits on a file

A file past one of these is refused with `UnsupportedError`.

| What | At most |
|---|---|
{limits}
"""


def page() -> str:
    entries = sorted((BUILTIN_TABLE | CUSTOM_TABLE).items())
    converted = [_row(name, _types(name, entry), entry.note) for name, entry in entries]
    absent = sorted(set(builtin_names()) - set(BUILTIN_TABLE) - NOT_OPERATORS)
    by_reason: dict[str, list[str]] = {}
    for name in absent:
        by_reason.setdefault(NO_KERNEL if name.startswith("STABLEHLO_") else REASONS[name], []).append(name)
    amounts = {LIMITS[name]: amount for name, amount in vars(limits).items() if name.startswith("MAX_")}
    return TEMPLATE.format(
        converted_count=len(converted),
        converted="\n".join(converted),
        absent_count=len(absent),
        absent="\n".join(_row(", ".join(names), why) for why, names in by_reason.items()),
        limits="\n".join(_row(what, f"{amount:,}") for what, amount in amounts.items()),
    )


def _types(name: str, entry: Entry) -> str:
    widened = ["float16"] if name in WIDENED_OPERATORS else []
    return ", ".join(dict.fromkeys([*entry.types, *widened])) if entry.types else "any"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    PAGE.write_text(page())
