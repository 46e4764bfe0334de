"""Small files that once went wrong, each in a folder that says what it must give.

Each is tried through Python, through `tvmc`, and as a standalone library in C. `NAME.inputs.npz` holds a file's inputs.
"""

import tempfile
from pathlib import Path

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.driver.cli import main
from tests.support.cross import Platform
from tests.support.exactness import CANONICAL, assert_same, seeded_feeds
from tests.support.oracle import run_reference

INVOCATIONS = 3


def _arrays(path):
    with np.load(path) as stored:
        return [stored[name] for name in stored.files]


def _feeds(path, seed):
    given = path.with_suffix(".inputs.npz")
    return [_arrays(given)] * INVOCATIONS if given.exists() else seeded_feeds(path.read_bytes(), INVOCATIONS, seed)


def _tvmc(path, feed):
    """The exit code of compiling and running, and the outputs."""
    with tempfile.TemporaryDirectory() as folder:
        archive, inputs, outputs = (str(Path(folder, name)) for name in ("model.tar", "inputs.npz", "outputs.npz"))
        if status := main(["compile", str(path), "-o", archive]):
            return status, None
        np.savez(inputs, **{tensor.name: x for tensor, x in zip(qext.load(archive).inputs, feed, strict=True)})
        status = main(["run", archive, "-i", inputs, "-o", outputs])
        return status, None if status else _arrays(outputs)


def _assert_every_way(path, feeds, expected, compare):
    models = qext.compile(path), qext.compile(path, CANONICAL)
    ways = [[model.run(*feed) for feed in feeds] for model in models]
    ways += [Platform("c").run(path.read_bytes(), feeds), [_tvmc(path, feeds[0])[1]]]
    for results in ways:
        for ours, theirs in zip(results, expected, strict=False):
            compare(ours, theirs)
    return len(expected[0]), "ok"


def _assert_within_one_step(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind in "iu":
            assert ours.dtype == theirs.dtype and np.abs(ours.astype(np.int64) - theirs).max() <= 1
        else:
            assert_same([ours], [theirs])


def agree(path, seed):
    feeds = _feeds(path, seed)
    return _assert_every_way(path, feeds, run_reference(path.read_bytes(), feeds), assert_same)


def declared(path, seed):
    """The interpreter is wrong, and `NAME.declared.npz` holds the result."""
    expected = [_arrays(path.with_suffix(".declared.npz"))] * INVOCATIONS
    return _assert_every_way(path, _feeds(path, seed), expected, _assert_within_one_step)


def refuse(path, seed):
    with pytest.raises(qext.Error) as caught:
        qext.compile(path)
    assert len(str(caught.value).splitlines()) == 1 and _tvmc(path, None)[0] == 4
    return 0, "refused"


def agree_or_refuse(path, seed):
    try:
        qext.compile(path)
    except qext.Error:
        return refuse(path, seed)
    return agree(path, seed)


def stop(path, seed):
    feed = _feeds(path, seed)[0]
    with pytest.raises(qext.RunError):
        qext.compile(path).run(*feed)
    with pytest.raises(AssertionError, match="model 0 failed"):
        Platform("c").run(path.read_bytes(), [feed])
    assert _tvmc(path, feed)[0] == 1
    return 0, "stops"


BY_FOLDER = {check.__name__: check for check in (agree, declared, refuse, agree_or_refuse, stop)}


def fault(path, seed):
    return BY_FOLDER[Path(path).parent.name](Path(path), seed)
