"""What must hold of any file. As a program, it answers the requests of `tests.conformance.workers`."""

import json
import resource
import sys
import traceback
import warnings
from contextlib import suppress

import numpy as np

import relay_qext as qext
from tests.fuzz.mutations import mutant
from tests.support.guard_pages import guarded
from tests.support.random_tensors import random_values

ADDRESS_SPACE = 6 << 30
_MOST_RUN_BYTES = 8 << 20  # a larger model may be sound and yet take minutes
_MOST_MULTIPLY_ADDS = 10**9


def outcome(content, runs):
    """Anything but a `qext.Error` of one line, even a warning, is a finding and is raised."""
    try:
        with warnings.catch_warnings(action="error"):
            qext.frontend.from_tflite(content)
            if not runs:
                return "converted"
            model = guarded(lambda: qext.compile(content), at_end=len(content) % 8 == 0)
    except qext.Error as error:
        assert len(str(error).splitlines()) == 1, error
        return "refused"
    steps = model.manifest.steps
    if model.manifest.arena_bytes > _MOST_RUN_BYTES or sum(step.multiply_adds for step in steps) > _MOST_MULTIPLY_ADDS:
        return "compiled"
    if any(step.kernel.startswith("while") for step in steps):  # it may be a sound model of an endless loop
        return "compiled"
    rng = np.random.default_rng(0)
    with suppress(qext.RunError):  # random indices are often out of range
        model.run(*(random_values(rng, tensor.dtype, tensor.shape) for tensor in model.inputs))
    return "ran"


def serve():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    print("ready", flush=True)
    for line in sys.stdin:
        seed, number, runs = json.loads(line)
        try:
            answer = outcome(mutant(seed, number)[2], runs), None
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            answer = "RAISED", f"{type(error).__name__} at {place.filename}:{place.lineno}: {str(error)[:200]!r}"
        print(json.dumps([0, *answer]), flush=True)


if __name__ == "__main__":
    serve()
