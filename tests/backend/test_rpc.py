"""`run` and `verify` through TVM's own tracker and servers, all on the loopback address."""

import dataclasses
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.driver import compiler
from relay_qext.driver.cli import main
from relay_qext.driver.verify import comparison
from relay_qext.runtime.archive import read_archive, write_archive
from relay_qext.runtime.remote import Address, Farm, tracker
from relay_qext.target import this_cpu
from tests.support import tiny_models
from tests.support.documentation import ROOT, commands, examples
from tests.support.model_builder import Op, Tensor, constant, serialize
from tests.support.real_models import EXHAUSTIVE, needs_real_models, real_model
from tests.support.tiny_models import chain, expected, noise

for package in ("tornado", "psutil", "cloudpickle"):
    pytest.importorskip(package, reason=f"TVM's RPC tracker and servers need {package}, from the extra 'rpc'")

HOST = "127.0.0.1"
NODE = Path(__file__).parents[1] / "support" / "rpc_node.py"
MODELS = ("chain", "pair", "accumulator", "branching")
SERVERS = {  # by name: the key and the fault
    "steady": ("steady", "none"),
    "survivor": ("mixed", "none"),
    "dying": ("mixed", "dies"),
    "last": ("last", "crashes"),
    "hanging": ("hanging", "hangs"),
}


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    """The address of the tracker, and of each of SERVERS."""
    folder = tmp_path_factory.mktemp("farm")
    environment = os.environ | {"TMPDIR": str(folder), "TVM_USE_RUNTIME_LIB": "1", "TVM_NUM_THREADS": "1"}
    nodes = []

    def start(*words):
        command = [sys.executable, "-P", NODE, *map(str, words)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        nodes.append(subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes))
        return nodes[-1]

    try:
        address = Address(HOST, int(start("tracker").stdout.readline()))
        started = {name: start("server", address.port, *details) for name, details in SERVERS.items()}
        servers = {name: Address(HOST, int(node.stdout.readline())) for name, node in started.items()}
        with closing(tracker.Tracker(address)) as client:
            while len(client.servers()) < len(servers):
                assert all(node.poll() is None for node in nodes)
                time.sleep(0.05)
        yield SimpleNamespace(tracker=address, **servers)
    finally:
        for node in reversed(nodes):
            node.communicate()


@pytest.fixture
def tvmc(farm, tmp_path, monkeypatch, capfd, chain_archive):
    """Runs a command on the servers of a key, in a folder that holds MODELS, chain.tar and x.npy."""
    monkeypatch.chdir(tmp_path)
    for name in MODELS:
        Path(f"{name}.tflite").write_bytes(getattr(tiny_models, name)())
    shutil.copy(chain_archive, ".")
    np.save("x.npy", noise())

    def run_command(line, key="steady", address=farm.tracker):
        capfd.readouterr()
        status = main([*shlex.split(line), "--rpc-tracker", str(address), "--rpc-key", key])
        return SimpleNamespace(status=status, **capfd.readouterr()._asdict())

    return run_command


def test_run_is_exact_and_times_on_the_server(tvmc, monkeypatch, chain_model):
    monkeypatch.delattr(qext.Model, "run")
    result = tvmc("run chain.tar -i x.npy -o y.npz --profile --print-time --repeat 2")
    assert (result.status, result.err) == (0, "")
    assert_array_equal(np.load("y.npz")["output_0"], expected(chain(), noise())[0], strict=True)
    assert all(step.layer in result.out for step in chain_model.manifest.steps)
    assert "Execution time summary" in result.out
    assert "Execution time summary" in tvmc("run chain.tar -i x.npy --end-to-end --repeat 2 --number 1").out


def test_a_run_that_fails_on_the_server_names_its_layer(tvmc):
    division = Op("FLOOR_DIV", [constant([6]), Tensor("int32", (1,))], Tensor("int32", (1,), name="quotient"))
    qext.compile(serialize(division)).save("division.tar")
    result = tvmc("run division.tar --fill-mode zeros")
    assert result.status == 1
    assert "FLOOR_DIV quotient: division by zero" in result.err


def test_the_documented_commands_run_on_this_farm(tvmc):
    """They lose their own farm and the flags for its boards, and the fixture supplies ours."""
    (example,) = (text for text in examples(ROOT / "docs/command-line.md", "sh") if "--rpc-tracker" in text)
    example = example.replace("models/*.tflite", "chain.tflite").replace("model.tar", "chain.tar")
    example = re.sub(r'--(rpc-tracker|rpc-key|target|cross-compiler) ("[^"]*"|\S+)', "", example)
    results = [tvmc(shlex.join(words)) for program, *words in commands(example) if program == "tvmc"]
    assert [result.status for result in results] == [0, 0], results


def test_every_timed_run_has_the_real_inputs(farm, chain_archive):
    archive = read_archive(chain_archive)

    def job(board):
        model = board.load(archive)
        samples = model.time_runs([noise()], repeat=3, number=2)
        after_runs = model._arena.numpy()
        return samples, model.time_steps([noise()], repeat=2), [after_runs, model._arena.numpy()]

    samples, steps, arenas = Farm(farm.tracker, "steady", 60, print).run(job, "chain")
    assert (len(samples), len(steps)) == (3, len(archive.manifest.steps))
    for arena in arenas:
        output = np.ndarray((1, 8), np.int8, arena, archive.manifest.outputs[0].offset)
        assert_array_equal(output, expected(chain(), noise())[0])


def test_a_model_whose_server_dies_is_checked_on_another(tvmc, farm, monkeypatch):
    monkeypatch.delattr(qext.Model, "run")
    result = tvmc("verify chain.tflite accumulator.tflite branching.tflite pair.tflite", "mixed")
    assert result.status == 0, result
    assert re.fullmatch(rf"tvmc: \w+.tflite: lost the server at {farm.dying}: the connection broke\n", result.err)
    passed = re.findall(r"^(\w+).tflite: ok: .*\n  server: (.*)$", result.out, re.MULTILINE)
    assert passed == [(name, str(farm.survivor)) for name in ("chain", "accumulator", "branching", "pair")]
    assert result.out.endswith("4 passed, 0 differed, 0 not checked\n")


def test_nothing_passes_once_no_server_is_left(tvmc):
    result = tvmc("verify pair.tflite chain.tflite accumulator.tflite", "last")
    lines = result.out.splitlines()
    assert (result.status, lines[-1]) == (4, "1 passed, 0 differed, 2 not checked")
    assert lines[0].startswith("pair.tflite: ok")
    assert all("not checked: no server with the key 'last' is left" in line for line in lines[2:4])


def test_a_server_that_hangs_is_given_up_and_attempts_are_limited(tvmc, farm, monkeypatch):
    monkeypatch.setattr("relay_qext.runtime.remote.farm._ATTEMPTS", 1)
    result = tvmc("verify chain.tflite --rpc-timeout 1", "hanging")
    assert (result.status, result.out) == (4, "")
    assert "it may be what stops them" in result.err
    assert f"lost the server at {farm.hanging}: it did not finish in 1 s" in result.err


@needs_real_models
@pytest.mark.skipif(not EXHAUSTIVE, reason="set QEXT_EXHAUSTIVE=1")
def test_published_models_agree_on_a_server(tvmc):
    names = ("mlperf_tiny_kws_int8", "mlperf_tiny_resnet8_int8", "mnist_lstm_int8", "vad_streaming_int8")
    result = tvmc(shlex.join(["verify", *(str(real_model(name)) for name in names)]))
    assert (result.status, result.out.splitlines()[-1]) == (0, "4 passed, 0 differed, 0 not checked"), result


def test_a_difference_on_the_server_is_found(tvmc, farm, monkeypatch):
    monkeypatch.setattr(comparison, "compile_with", lambda _, options: compiler.compile_with(chain(5), options))
    result = tvmc("verify chain.tflite")
    assert result.status == 1 and "layer 'second'" in result.out and f"server: {farm.steady}" in result.out


def test_the_wait_for_a_busy_server_ends(tvmc, farm):
    result = Farm(farm.tracker, "steady", 60, print).run(lambda _: tvmc("run chain.tar --rpc-timeout 1"), "holder")
    assert result.status == 4 and "came free in 1 s" in result.err


def test_a_cpu_that_lacks_an_instruction_is_refused_and_stays_in_service(tvmc):
    archive = read_archive("chain.tar")
    manifest = dataclasses.replace(archive.manifest, cpu_features=(*archive.manifest.cpu_features, "future_dot"))
    write_archive("future.tar", dataclasses.replace(archive, manifest=manifest))
    result = tvmc("run future.tar -i x.npy")
    assert result.status == 4 and "needs future_dot, which the CPU of the server" in result.err
    assert tvmc("run chain.tar -i x.npy --rpc-timeout 60").status == 0


@pytest.mark.skipif(
    this_cpu.is_native("aarch64") or not shutil.which("aarch64-linux-gnu-gcc"),
    reason="needs a cross compiler for AArch64",
)
def test_code_for_another_architecture_is_linked_and_then_refused_by_the_server(tvmc):
    line = "verify pair.tflite --target 'llvm -mtriple=aarch64-linux-gnu'"
    assert "needs a cross compiler" in tvmc(line).err
    result = tvmc(f"{line} --cross-compiler aarch64-linux-gnu-gcc")
    assert (result.status, result.out) == (4, "") and "cannot load code for aarch64" in result.err


def test_an_unknown_key_is_named_with_the_known_ones(tvmc):
    result = tvmc("verify chain.tflite", "stedy")
    assert result.status == 4 and "no server holds the key 'stedy'" in result.err and "'steady'" in result.err


def test_a_tracker_that_refuses_or_stays_silent_is_an_error(tvmc, monkeypatch):
    monkeypatch.setattr(tracker, "_ANSWER_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind((HOST, 0))
        address = Address(*ours.getsockname())
        refused = tvmc("run chain.tar", address=address)
        ours.listen()
        silent = tvmc("verify chain.tflite", address=address)
    for result, reason in ((refused, "Connection refused"), (silent, "timed out")):
        assert (result.status, result.err) == (4, f"tvmc: error: cannot reach the RPC tracker at {address}: {reason}\n")
