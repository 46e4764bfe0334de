"""Small files that exercise the interface, and a strict comparison of whatever its methods return."""

import numpy as np

from tests.support.cases.control_flow import accumulate, call_once, handle, initializer, vector
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert ours == theirs


def weights(shape, scale, seed=0, dtype="int8"):
    values = np.random.default_rng(seed).integers(-127, 128, shape)
    zero_point = 128 if dtype == "uint8" else 0
    return Tensor(dtype, shape, scale, zero_point, values + zero_point)


def rows(width, scale, zero_point=0, name=None):
    return Tensor("int8", (1, width), scale, zero_point, name=name, shape_signature=(-1, width))


def batched():
    """Two inputs with free batches, which must broadcast, and a signature whose names are out of order."""
    dense = Op("FULLY_CONNECTED", [rows(4, 0.5, 3, "x"), weights((3, 4), 0.004), None], rows(3, 0.7, -2), {})
    total = Op("ADD", [dense.output, rows(3, 0.3, 1, "offset")], rows(3, 0.9, 5, "total"), {})
    squashed = Op("TANH", [total.output], Tensor("int8", (1, 3), 1 / 128, name="squashed"))
    return serialize(Graph([dense, total, squashed], outputs=[total.output, squashed.output], signature="serve"))


def keyword_spotter():
    """An SVDF, which remembers five frames in a variable tensor, and a dense layer."""
    frame, state = Tensor("int8", (1, 8), 0.05, 20), Tensor("int16", (1, 30), 0.0005, variable=True)
    times = Tensor("int16", (6, 5), 0.0003, data=np.random.default_rng(1).integers(-2000, 2000, (6, 5)))
    options = {"rank": 1, "fused_activation_function": "RELU"}
    memory = Op("SVDF", [frame, weights((6, 8), 0.004), times, None, state], Tensor("int8", (1, 6), 0.05), options)
    scores = Op("FULLY_CONNECTED", [memory.output, weights((4, 6), 0.01, 2), None], Tensor("int8", (1, 4), 0.07), {})
    return serialize([memory, scores])


def shared_variable():
    """'add' adds to a resource variable. 'pick' reads one of its elements, and fails on an index out of range."""
    update, variable = accumulate(vector()), handle()
    read = Op("READ_VARIABLE", [variable.output], vector())
    pick = Op("GATHER", [read.output, Tensor("int32", ())], Tensor("int32", ()), {"axis": 0})
    return serialize(
        Graph([call_once(2), *update], outputs=[update[-2].output], signature="add"),
        Graph([call_once(2), variable, read, pick], signature="pick"),
        initializer(),
    )


def lookup():
    """It fails on an index out of range. Its second output is its input."""
    indices = Tensor("int32", (2,))
    gather = Op("GATHER", [constant([10, 20, 30, 40]), indices], indices.like(), {"axis": 0})
    return serialize(Graph([gather], outputs=[gather.output, indices]))


def convolution(x, channels, output, seed):
    kernel = weights((channels, 3, 3, x.shape[-1]), 0.002, seed, x.dtype)
    bias = Tensor("int32", (channels,), x.scale * kernel.scale, data=np.arange(channels) * 50)
    return Op("CONV_2D", [x, kernel, bias], output, {"stride_w": 2, "stride_h": 2, "padding": "SAME"})


def classifier():
    features = convolution(Tensor("int8", (1, 8, 8, 3), 1 / 128), 8, Tensor("int8", (1, 4, 4, 8), 0.012, -7), 3)
    flat = Op("RESHAPE", [features.output, constant([-1, 128])], features.output.like((1, 128)))
    logits = Op("FULLY_CONNECTED", [flat.output, weights((5, 128), 0.003), None], Tensor("int8", (1, 5), 0.04), {})
    softmax = Op("SOFTMAX", [logits.output], Tensor("int8", (1, 5), 1 / 256, -128), {"beta": 1.0})
    return serialize([features, flat, logits, softmax])


def detector():
    """One anchor for each cell of a 4 by 4 grid."""
    image = Tensor("uint8", (1, 8, 8, 3), 1 / 128, 128)
    heads = [convolution(image, 4, Tensor("uint8", (1, 4, 4, 4), 0.02, 128), seed) for seed in (4, 5)]
    boxes, logits = (Op("RESHAPE", [x.output, constant([1, 16, 4])], x.output.like((1, 16, 4))) for x in heads)
    scores = Op("LOGISTIC", [logits.output], Tensor("uint8", (1, 16, 4), 1 / 256))
    cells = [(32 + 64 * row, 32 + 64 * column, 90, 90) for row in range(4) for column in range(4)]
    options = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0, "num_classes": 3}
    options |= {"max_detections": 6, "max_classes_per_detection": 1}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.3}
    inputs = [boxes.output, scores.output, Tensor("uint8", (16, 4), 1 / 256, 0, cells)]
    last = Op("TFLite_Detection_PostProcess", inputs, [Tensor("float32", ()) for _ in range(4)], options, custom=True)
    return serialize([*heads, boxes, logits, scores, last])
