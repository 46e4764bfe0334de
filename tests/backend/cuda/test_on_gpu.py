"""Results on a GPU. With QEXT_CUDA_TRIALS, they come from a folder that `tests.backend.cuda.subjects` has filled."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.driver.cli import main
from relay_qext.runtime.archive import VERSION
from tests.backend.cuda.trial import Trial
from tests.runtime.archives import archive_path, assert_gives_the_interpreters_results

cupy = pytest.importorskip("cupy", reason="the tests on a GPU need the extra 'cuda'")
if not cupy.is_available():
    pytest.skip("there is no CUDA GPU", allow_module_level=True)

if SAVED := os.environ.get("QEXT_CUDA_TRIALS"):
    SUBJECTS = {path.stem: lambda name=path.stem: Trial.load(SAVED, name) for path in sorted(Path(SAVED).glob("*.tar"))}
else:
    from tests.backend.cuda.subjects import SUBJECTS


@pytest.fixture(scope="module")
def pair():
    return SUBJECTS["tiny_pair"]()


@pytest.mark.parametrize("name", SUBJECTS)
def test_equals_the_interpreter(name):
    SUBJECTS[name]().check()


def test_kernels_that_start_early_never_read_stale_operands():
    """The feeds take turns, so what an earlier run has left in the arena is wrong for this one."""
    trial = SUBJECTS["tile_1_1_1"]()
    assert len(trial.feeds) > 1
    for _ in range(500):
        trial.check()


def test_gpu_tensors_give_gpu_tensors_that_later_runs_leave_alone(pair):
    results = [pair.model.run(*map(cupy.asarray, feed)) for feed in pair.feeds]
    assert all(isinstance(output, cupy.ndarray) for outputs in results for output in outputs)
    pair.check(lambda *_: [output.get() for output in results.pop(0)])


def test_inputs_may_be_named_strided_or_partly_on_the_host(pair):
    def run(first, second):
        strided = cupy.stack([cupy.asarray(first)] * 2, -1)[..., 0]
        names = [tensor.name for tensor in pair.model.inputs]
        return [output.get() for output in pair.model.run({names[1]: second, names[0]: strided})]

    pair.check(run)


def test_pytorch_tensors_on_a_stream_of_their_own(pair):
    torch = pytest.importorskip("torch")

    def run(*feed):
        with torch.cuda.stream(torch.cuda.Stream()):
            inputs = [torch.from_numpy(array).cuda() for array in feed]
            torch.cuda._sleep(10**8)  # the real inputs are written long after the call
            outputs = pair.model.run(*(tensor.clone() for tensor in inputs))
            return [torch.from_dlpack(output).cpu().numpy() for output in outputs]

    pair.check(run)


def test_an_input_that_its_owner_drops_is_not_reused_before_it_is_read(pair):
    torch = pytest.importorskip("torch")
    pair.check()
    feeds = [[torch.from_numpy(array).cuda() for array in feed] for feed in pair.feeds]
    with torch.cuda.stream(side := torch.cuda.Stream()):
        warm = [tensor.clone() for feed in feeds for tensor in feed]  # so that allocating below waits for nothing
    del warm
    torch.cuda.synchronize()
    torch.cuda._sleep(10**9)  # holds up the default stream, on which the model runs
    with torch.cuda.stream(side):
        results = [pair.model.run(*(tensor.clone() for tensor in feed)) for feed in feeds]
    pair.check(lambda *_: [output.get() for output in results.pop(0)])


def test_a_wrong_gpu_tensor_is_refused_by_name(pair):
    first, second = map(cupy.asarray, pair.feeds[0])
    with pytest.raises(qext.InputError, match="got float32"):
        pair.model.run(first.astype("float32"), second)
    with pytest.raises(qext.InputError, match="must have shape"):
        pair.model.run(first, second[None])


def test_a_run_is_one_graph_launch(pair):
    arena = pair.model.executor.new_workspace()
    arena._launches, arena._graph = None, mock.Mock(wraps=arena._graph)
    pair.check(lambda *feed: arena.infer(feed))
    assert arena._graph.launch.call_count == len(pair.feeds)


def test_threads_share_a_model(pair):
    def check(_):
        with cupy.cuda.Stream(non_blocking=True):
            pair.check(lambda *feed: [output.get() for output in pair.model.run(*map(cupy.asarray, feed))])

    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(check, range(64)))) == 64


def test_state_stays_on_the_gpu_and_resets():
    model, step = SUBJECTS["tiny_accumulator"]().model, np.arange(8, dtype="int8")
    assert [model.run(step)[0].tolist() for _ in range(3)] == [(step * count).tolist() for count in range(3)]
    assert [state.tolist() for state in model.read_state().values()] == [(step * 3).tolist()]
    model.reset()
    assert not model.run(step)[0].any()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_an_archive_of_each_format_version_runs(version):
    assert_gives_the_interpreters_results(qext.load(archive_path(version, device="cuda")), version)


def test_a_later_load_takes_the_kernels_from_the_cache_unless_they_are_damaged(pair, tmp_path, monkeypatch):
    pair.model.save(tmp_path / "model.tar")

    def count_compiles():
        compiler = cupy.cuda.compiler
        with mock.patch.object(compiler, "compile_using_nvrtc", wraps=compiler.compile_using_nvrtc) as nvrtc:
            pair.check(qext.load(tmp_path / "model.tar").run)
        return nvrtc.call_count

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert [count_compiles(), count_compiles()] == [1, 0]
    (entry,) = (path for path in (tmp_path / "relay_qext").iterdir() if not path.suffix)
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [count_compiles(), count_compiles()] == [1, 0]


def test_command_line(pair, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    pair.model.save("model.tar")
    np.savez("x.npz", **{tensor.name: array for tensor, array in zip(pair.model.inputs, pair.feeds[0], strict=True)})
    assert (
        main(["run", "model.tar", "-i", "x.npz", "-o", "y.npz", "--device", "cuda", "--profile", "--print-time"]) == 0
    )
    assert [x.tolist() for x in np.load("y.npz").values()] == [x.tolist() for x in pair.expected[0]]
    assert "Execution time summary" in capfd.readouterr().out
