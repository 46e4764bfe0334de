"""One archive of each format version for each host and kind of target, and the interpreter's results for it."""

import json
from pathlib import Path

from relay_qext.runtime import tvm_runtime

FOLDER = Path(__file__).parent
DEVICES = ("opencl", "cuda") if tvm_runtime.NAME == "relax" else ("opencl",)


def archive_path(version, host_name=tvm_runtime.NAME, device=None):
    return FOLDER / ("-".join(filter(None, (f"v{version}", host_name, device))) + ".tar.gz")


def results_path(version):
    return FOLDER / f"v{version}.json"


def assert_gives_the_interpreters_results(model, version):
    for _ in range(2):
        for run in json.loads(results_path(version).read_text()):
            assert [output.tolist() for output in model.run(*run["inputs"])] == run["outputs"]
        model.reset()
