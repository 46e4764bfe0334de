"""Weights that are compressed for TFLite Micro."""

import numpy as np

from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.compression import Bytes, expand, has_tables_off_the_scales
from relay_qext.frontend.table import converts
from relay_qext.graph import Array
from relay_qext.op.arguments import require


@converts("TFLM_DECODE", custom=True, inputs=2, note="lookup tables, Huffman codes and pruning")
def decode(layer: Layer) -> list[Array]:
    """Each output has two inputs: its encoded values, and what is needed to expand them."""
    outputs = layer.record.outputs
    require(len(layer.inputs) == 2 * len(outputs), f"it needs two inputs for each output, got {len(layer.inputs)}")

    def stored(index: int, what: str) -> Bytes:
        return np.frombuffer(layer.constant(index, what).tobytes(), np.uint8)

    values = []
    for position, output in enumerate(outputs):
        ancillary = stored(2 * position + 1, "ancillary data")
        values.append(expand(stored(2 * position, "encoded data"), ancillary, output))
        if has_tables_off_the_scales(ancillary, output):
            layer.note_runtime_fault("the runtime reads a lookup table for each scale, whatever axis the file names")
    return values
