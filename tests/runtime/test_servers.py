"""A loaded model in a server: across `fork`, among many threads, on small stacks, and through pickle."""

import gc
import multiprocessing
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.target import this_cpu
from tests.support import tiny_models
from tests.support.cases.conv import conv
from tests.support.exactness import assert_runs_like_interpreter, seeded_feeds
from tests.support.model_builder import serialize
from tests.support.oracle import run_reference

two_cores = pytest.mark.skipif(this_cpu.usable_cores() < 2, reason="needs two cores")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """An archive with parallel loops and over 128 KiB on the stack, an input, and the interpreter's answer."""
    content = serialize(conv(np.random.default_rng(0), "int8", 64, 16, size=(6, 1200), batch=1))
    qext.compile(content).save(path := tmp_path_factory.mktemp("wide") / "wide.tar")
    (feed,) = seeded_feeds(content, 1)
    return path, feed[0], run_reference(content, [feed])[0][0]


def native_threads():
    return {thread.id for thread in psutil.Process().threads()}


@two_cores
@pytest.mark.parametrize("count", [1, 2])
def test_a_model_has_its_own_threads_which_sleep_and_end_with_it(wide, count):
    path, x, y = wide
    gc.collect()
    before, model = native_threads(), qext.load(path, num_threads=count)
    assert_array_equal(model.run(x)[0], y)
    workers = native_threads() - before
    assert len(workers) == count - 1
    for worker in workers:
        assert os.sched_getaffinity(worker) == os.sched_getaffinity(0)
        deadline = time.monotonic() + 20
        while psutil.Process(worker).status() != psutil.STATUS_SLEEPING:
            assert time.monotonic() < deadline
            time.sleep(0.01)
    del model
    gc.collect()
    time.sleep(0.05)  # a thread that has been joined is listed for a moment longer
    assert not workers & native_threads()


def test_a_thread_for_each_request_leaves_one_pool(wide):
    path, x, y = wide
    model, before = qext.load(path, num_threads=2), native_threads()
    with ThreadPoolExecutor(32) as requests:
        assert all(np.array_equal(outputs[0], y) for outputs in requests.map(model.run, [x] * 200))
    time.sleep(0.05)
    assert len(native_threads() - before) <= 1


def exit_code_of(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(60)
    return child.exitcode


def test_a_child_of_fork_runs_the_model_while_the_parent_does(wide):
    path, x, y = wide
    model, done = qext.load(path, num_threads=2), threading.Event()

    def keep_running():
        while not done.is_set():
            assert_array_equal(model.run(x)[0], y)

    with ThreadPoolExecutor(1) as background:
        running = background.submit(keep_running)
        codes = [exit_code_of(lambda: assert_array_equal(model.run(x)[0], y)) for _ in range(5)]
        done.set()
        running.result()
    assert codes == [0] * 5


def test_a_child_of_fork_does_not_inherit_a_held_lock():
    model = qext.compile(tiny_models.accumulator())
    x = np.zeros(model.inputs[0].shape, model.inputs[0].dtype)
    model.run(x)
    with model._state_lock:
        assert exit_code_of(lambda: model.run(x)) == 0


def test_a_small_stack_is_enough(wide):
    path, x, y = wide
    model = qext.load(path)

    def run_on_a_small_stack():
        threading.stack_size(128 << 10)
        with ThreadPoolExecutor(1) as thread:
            assert_array_equal(thread.submit(model.run, x).result()[0], y)

    assert exit_code_of(run_on_a_small_stack) == 0


def test_a_model_pickles_with_its_state():
    content = tiny_models.accumulator()
    feeds, model = seeded_feeds(content), qext.compile(content, num_threads=1)
    expected = run_reference(content, feeds)
    model.run(*feeds[0])
    for twin in pickle.loads(pickle.dumps(model)), model:
        assert twin.executor.num_threads == 1
        assert_array_equal(twin.run(*feeds[1]), expected[1])


def test_four_threads_compile_at_once():
    contents = [tiny_models.chain(), tiny_models.pair(), tiny_models.convolution(), tiny_models.branching()] * 2
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda content: assert_runs_like_interpreter(qext.compile(content).run, content), contents))


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
def test_a_thread_count_must_be_a_positive_integer(chain_archive, count):
    with pytest.raises(qext.InputError, match="num_threads"):
        qext.load(chain_archive, num_threads=count)
