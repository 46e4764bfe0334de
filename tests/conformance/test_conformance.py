"""The runner behind `make conformance`, and the rule that picks real models for the ordinary tests."""

import sys

import pytest

from tests.conformance.__main__ import main
from tests.conformance.workers import Worker
from tests.support.model_builder import Op, Tensor, serialize
from tests.support.real_models import CORE_MODELS, affordable_models, estimated_seconds
from tests.support.tiny_models import chain, lookup, pair

MOODY_CHILD = """
import os, sys, time
print("ready", flush=True)
for line in sys.stdin:
    if "crash" in line:
        sys.exit("last words")
    time.sleep(60 * ("hang" in line))
    print('[1, "ok", null]', flush=True)
"""


def test_the_table_has_a_row_for_each_check_and_a_failure_fails(tmp_path, capsys):
    mystery = serialize(Op("Mystery", [Tensor("int8", (4,))], Tensor("int8", (4,)), custom=True))
    (tmp_path / "refused").mkdir()
    for name, content in {"tiny_good": chain(), "tiny_bad": mystery, "refused/tiny_mystery": mystery}.items():
        (tmp_path / f"{name}.tflite").write_bytes(content)
    names = ["tiny_good", "tiny_bad", "tiny_mystery", "concat__int8_equal_axis0", "concat__int8_scale_differs"]
    assert main(["--models", str(tmp_path), "--jobs", "1", "--seed", "3", *names]) == 1
    printed = capsys.readouterr().out
    rows = {row[0]: row[2:4] for row in map(str.split, printed.partition("\n\n")[0].splitlines()[1:])}
    assert rows == {
        "tiny_bad": ["-", "ERROR"],
        "tiny_good": ["3", "exact"],
        "refused/tiny_mystery": ["-", "refused"],
        "concat__int8_equal_axis0": ["1", "ok"],
        "refused/concat__int8_scale_differs": ["-", "runs,"],
    }
    assert "tiny_bad on this: UnsupportedError" in printed
    assert printed.endswith("4 of 5 agree, with seed 3\n")


def test_what_another_runtime_cannot_run_is_counted_apart(tmp_path, capsys):
    (tmp_path / "tiny_lookup.tflite").write_bytes(lookup())
    names = ["tiny_lookup", "concat__int8_equal_axis0"]
    assert main(["--models", str(tmp_path), "--jobs", "1", "--arithmetic", "micro", *names]) == 0
    assert capsys.readouterr().out.endswith("1 of 1 agree, with seed 0; 1 more: the runtime cannot run them\n")


@pytest.mark.parametrize("arguments", [["--models", ""], ["--models", "", "no such name"]])
def test_checking_nothing_is_no_success(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


def test_a_worker_survives_a_crash_and_a_hang():
    worker = Worker(timeout=1)
    outcomes = [worker.check([sys.executable, "-c", MOODY_CHILD], word) for word in ("crash", "fine", "hang", "fine")]
    worker.close()
    assert [outcome.result for outcome in outcomes] == ["CRASHED", "ok", "TIMED OUT", "ok"]
    assert outcomes[0].failure == "status 1: last words"


def test_the_core_models_and_then_the_cheapest_are_chosen(tmp_path):
    for name, content in {CORE_MODELS[0]: chain(), "cheap": pair(), "busy": pair()}.items():
        (tmp_path / f"{name}.tflite").write_bytes(content)
    (tmp_path / "manifest.tsv").write_text("name\tmacs\nbusy.tflite\t1000000000\n")
    seconds = estimated_seconds(tmp_path)
    assert affordable_models(seconds, budget=0) == [CORE_MODELS[0]]
    assert affordable_models(seconds, budget=10) == [CORE_MODELS[0], "cheap"]
