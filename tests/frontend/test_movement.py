"""What the case rows of data movement and detection cannot show, mostly because the interpreter has no answer."""

import numpy as np
import pytest

import relay_qext as qext
from tests.support.cases import draw
from tests.support.cases.concat import concat
from tests.support.cases.detection import postprocess
from tests.support.cases.indexing import top_k
from tests.support.cases.movement import layer
from tests.support.exactness import assert_runs_like_interpreter, assert_same, assert_three_ways, seeded_feeds
from tests.support.hosts import stock_build
from tests.support.model_builder import Op, Tensor, constant, serialize
from tests.support.oracle import run_reference


@pytest.mark.parametrize(
    "name",
    [
        "movement__paddings_float32",
        "indexing__segments_int32",
        "detection__fast_several_classes",
        "detection__suppression_ties",
    ],
)
def test_the_hosts_own_pipeline_builds_it(name):
    content = draw(name)
    assert_runs_like_interpreter(stock_build(qext.frontend.from_tflite(content)[0]), content)


def test_int8_concatenation_requantizes_as_quantize_does_and_has_no_reference():
    join = concat(np.random.default_rng(0), "int8", 1, differ=("scale", "zero_point"))
    steps = [Op("QUANTIZE", [x], join.output.like(x.shape)) for x in join.inputs]
    explicit = serialize([*steps, Op("CONCATENATION", [step.output for step in steps], join.output, join.options)])
    assert_runs_like_interpreter(qext.compile(serialize(join)).run, explicit)
    assert qext.verify(serialize(join)).no_reference


def test_a_reshape_saved_at_batch_1_runs_a_batch():
    rows = layer("RESHAPE", Tensor("int8", (1, 3, 4), name="x"), [1, 12])
    rows.output.shape = (1, 12)
    content = serialize([rows, layer("RESHAPE", rows.output, [2, 6])])
    batch = np.arange(96, dtype="int8").reshape(8, 3, 4)
    assert_same(qext.compile(content, shape_dict={"x": batch.shape}).run(batch), [batch.reshape(16, 6)])
    with pytest.raises(qext.ModelError, match=r"cannot reshape \[1, 6, 4\] to \[1, 12\]"):
        qext.compile(content, shape_dict={"x": (1, 6, 4)})


def test_a_huge_result_is_refused_before_it_is_made():
    with pytest.raises(qext.UnsupportedError, match="too large"):
        qext.compile(serialize(layer("TILE", constant([[1, 2]]), [2**20, 2**20])))


def test_top_k_orders_infinities_and_nan():
    x = Tensor("float32", (2, 60))
    values = np.random.default_rng(0).choice(np.float32([np.nan, np.inf, -np.inf, 0, 1]), x.shape)
    assert_three_ways(serialize(top_k(x, 60)), [[values]])


def test_verify_compares_complex_tensors():
    spectrum = Op("RFFT2D", [Tensor("float32", (3, 1, 8)), constant([1, 8])], Tensor("complex64", (3, 1, 5)))
    report = qext.verify(serialize([spectrum, Op("COMPLEX_ABS", [spectrum.output], Tensor("float32", (3, 1, 5)))]))
    assert report.ok, report
    assert report.tensors == 2


def test_verify_takes_the_slots_that_no_detection_fills_as_zeros():
    options = {"classes": 2, "max_classes_per_detection": 3, "nms_score_threshold": 3.95}
    report = qext.verify(serialize(postprocess(np.random.default_rng(0), "float32", **options)))
    assert report.ok, report


def test_each_image_of_a_batch_is_detected_by_itself():
    single, batched = (serialize(postprocess(np.random.default_rng(0), "uint8", batch=size)) for size in (1, 2))
    feeds = seeded_feeds(single, count=2)
    expected = [np.concatenate(outputs) for outputs in zip(*run_reference(single, feeds), strict=True)]
    assert_same(qext.compile(batched).run(*map(np.concatenate, zip(*feeds, strict=True))), expected)
