"""TFLite_Detection_PostProcess and NON_MAX_SUPPRESSION."""

from functools import partial

import numpy as np

from tests.support.model_builder import Op, Tensor, constant


def postprocess(rng, dtype, *, anchors=150, classes=12, background=1, coordinates=4, batch=1, **options):
    """Random 8-bit scores tie often. By default every slot is used, since the fast kind leaves the others undefined."""
    sides = np.hstack([rng.integers(0, 256, (anchors, 2)), rng.integers(40, 160, (anchors, 2))])
    quantized = dtype != "float32"
    inputs = [
        Tensor(dtype, (batch, anchors, coordinates), 0.03 if quantized else None, 120),
        Tensor(dtype, (batch, anchors, classes + background), 1 / 256 if quantized else None, 3),
        Tensor("uint8", sides.shape, 1 / 256, 0, sides) if quantized else constant(sides / 256, dtype),
    ]
    defaults = {
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0, "num_classes": classes},
        **{"max_detections": 10, "max_classes_per_detection": 1, "nms_score_threshold": 0.1, "nms_iou_threshold": 0.3},
    }
    outputs = [Tensor("float32", ()) for _ in range(4)]
    return Op("TFLite_Detection_PostProcess", inputs, outputs, defaults | options, custom=True)


def suppression(rng, size=60, tied=False):
    """`tied` scores are dequantized from few levels. Those boxes' corners are too, so that some have no area."""

    def source(*shape):
        if not tied:
            return [], Tensor("float32", shape)
        coarse = Op("QUANTIZE", [Tensor("int8", shape, 1 / 32, 0)], Tensor("int8", shape, 1 / 2, 0))
        real = Op("DEQUANTIZE", [coarse.output], Tensor("float32", shape))
        return [coarse, real], real.output

    (box_layers, boxes), (score_layers, scores) = source(size, 4), source(size)

    def layer(version, count, *numbers):
        kept_scores = [Tensor("float32", (count,))] if version == 5 else []
        inputs = [boxes, scores, constant(count), *(constant(number, "float32") for number in numbers)]
        return Op(
            f"NON_MAX_SUPPRESSION_V{version}", inputs, [Tensor("int32", (count,)), *kept_scores, Tensor("int32", ())]
        )

    hard = [layer(4, 40, 0.2, 0.5), layer(4, 90, 0.6, -9.0), layer(5, 8, 0.4, -1.0, 0.0)]
    return [*box_layers, *score_layers, *hard, layer(5, 30, 0.6, 1.0, 0.3), layer(5, 70, 0.9, -2.0, 0.5)]


_regular = partial(postprocess, use_regular_nms=True)

CASES = {
    "fast_uint8": partial(postprocess, dtype="uint8", classes=90),
    "fast_float32_with_keypoints": partial(postprocess, dtype="float32", background=0, coordinates=6),
    "fast_several_classes": partial(postprocess, dtype="uint8", classes=300, max_classes_per_detection=6),
    "regular_uint8": partial(_regular, dtype="uint8", classes=40, max_detections=70, detections_per_class=2),
    "regular_with_unused_slots": partial(_regular, dtype="float32", max_detections=40, nms_score_threshold=3.9),
    "suppression": suppression,
    "suppression_ties": partial(suppression, tied=True),
}

REFUSED = {
    "int8": partial(postprocess, dtype="int8"),
    "batch": partial(postprocess, dtype="uint8", batch=2),
    "no_overlap_threshold": partial(postprocess, dtype="uint8", nms_iou_threshold=0.0),
    "too_few_classes": partial(postprocess, dtype="uint8", background=2),
}
