"""Choosing the best scores and boxes."""

import numpy as np

from relay_qext import op
from relay_qext.frontend.converters.movement.moving import checked_shape, one_integer
from relay_qext.frontend.converters.operands import number_option
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts
from relay_qext.graph import Array
from relay_qext.op.arguments import read_quantization
from relay_qext.op.detection import DetectionPostprocess, NonMaxSuppression
from relay_qext.op.sorting import TopK, pick


@converts("TOPK_V2", types="int8 uint8 int16 int32 int64 float16 float32", inputs=2)
def top_k(layer: Layer) -> Array:
    data = layer.inputs[0]
    index_type = layer.record.outputs[-1].dtype
    positions = TopK(one_integer(layer, 1, "count"))(data)
    values = pick(data, positions) if positions.size else positions.astype(data.dtype)
    return values, positions.astype(index_type if index_type in ("int16", "int64") else "int32")


@converts(
    "TFLite_Detection_PostProcess",
    custom=True,
    types="uint8 int8 float32",
    inputs=3,
    note="unused slots hold 0, where the fast kind in the interpreter leaves them unwritten;"
    " int8 and batches, which the interpreter refuses, work too",
)
def detection_postprocess(layer: Layer) -> Array:
    def real(index: int) -> Array:
        value = layer.inputs[index]
        return value if value.dtype == "float32" else op.dequantize(value, *layer.quantized(index))

    scores = layer.inputs[1]
    detection = DetectionPostprocess(
        scores=None if scores.dtype == "float32" else read_quantization(*layer.quantized(1)),
        scales=tuple(_real_option(layer, f"{side}_scale") for side in "yxhw"),
        classes=int(number_option(layer, "num_classes")),
        detections=int(number_option(layer, "max_detections")),
        classes_per_detection=int(number_option(layer, "max_classes_per_detection")),
        detections_per_class=int(number_option(layer, "detections_per_class", 100)),
        score_threshold=_real_option(layer, "nms_score_threshold"),
        overlap_threshold=_real_option(layer, "nms_iou_threshold"),
        regular=bool(number_option(layer, "use_regular_nms")),
    )
    checked_shape((detection.detections, max(4 * detection.classes_per_detection, detection.classes)), np.float32)
    if not detection.regular:
        layer.note_runtime_fault("the runtime leaves the slots without a detection unwritten")
    return detection(real(0), scores, real(2))


@converts(
    "NON_MAX_SUPPRESSION_V4",
    "NON_MAX_SUPPRESSION_V5",
    types="float32",
    inputs=5,
    note="equal scores come in the order of the interpreter on Linux, which depends on its C++ library",
)
def non_max_suppression(layer: Layer) -> Array:
    (count,) = checked_shape([one_integer(layer, 2, "number of boxes")], np.int32)
    sigma = layer.optional(5)  # only V5 has it, and only V5 outputs the scores
    positions, scores, found = NonMaxSuppression(count)(
        *layer.inputs[:2], *layer.inputs[3:5], np.float32(0) if sigma is None else sigma
    )
    return (positions, found) if sigma is None else (positions, scores, found)


def _real_option(layer: Layer, name: str) -> float:
    value = layer.options.get(name)
    with np.errstate(over="ignore"):
        return float(np.float32(value if isinstance(value, float) else number_option(layer, name)))
