"""A full disk or Ctrl-C leaves earlier files whole and no litter, and long use leaves memory flat."""

import errno
import gc
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import relay_qext as qext
from relay_qext.transform import link
from tests.support.tiny_models import noise

# Each command, the file that is to fail, and how many files it writes before that one.
WRITERS = [
    ("compile chain.tflite -O 0 -o out", "out", 0),
    ("compile chain.tflite -O 0 -f standalone -o out", "out", 0),
    ("compile chain.tflite -O 0 --dump-code tir -o chain.tar", "chain.tar.tir", 1),
    ("run chain.tar -i x.npz -o out.npz", "out.npz", 0),
]
# The kernel refuses to let any file pass 200 bytes, also where LLVM or the linker writes it.
ON_A_FULL_DISK = """
import resource, sys
from relay_qext.driver.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
for line in sys.argv[2:]:
    print(main(line.split()), flush=True)
sys.stdout = open("graph.dot", "w")
sys.exit(main(sys.argv[1].split()))
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize(("line", "name", "earlier_files"), WRITERS)
def test_a_write_that_fails_at_the_last_moment(tvmc, scratch, monkeypatch, line, name, earlier_files):
    Path(name).write_bytes(b"earlier")
    files, full = sorted(os.listdir()), OSError(errno.ENOSPC, "No space left")
    for failure, outcome in (
        (full, (4, f"tvmc: error: cannot write '{name}': No space left\n")),
        (KeyboardInterrupt(), (130, "")),
    ):
        monkeypatch.setattr(os, "fsync", mock.Mock(side_effect=[None] * earlier_files + [failure]))
        result = tvmc(line)
        assert (result.status, result.err) == outcome
        assert (Path(name).read_bytes(), sorted(os.listdir()), os.listdir(scratch)) == (b"earlier", files, [])


def test_ctrl_c_inside_a_pass(tvmc, scratch, monkeypatch, usual_ctrl_c):
    def read_module(module, original=link.read_module):
        signal.raise_signal(signal.SIGINT)
        return original(module)

    monkeypatch.setattr(link, "read_module", read_module)
    earlier = Path("chain.tar").read_bytes()
    assert vars(tvmc("compile chain.tflite -O 0 -o chain.tar")) == {"status": 130, "out": "", "err": ""}
    assert (Path("chain.tar").read_bytes(), os.listdir(scratch)) == (earlier, [])
    with pytest.raises(KeyboardInterrupt):
        qext.compile("chain.tflite", "llvm")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_every_command_on_a_full_disk(tvmc, scratch):
    Path("out").write_bytes(b"earlier")
    files = sorted([*os.listdir(), "graph.dot"])
    lines = [f"compile chain.tflite -O 0 -o out {flags}" for flags in ("", "-f standalone", "-f standalone --target c")]
    lines += ["compile chain.tflite --target opencl -o out", "run chain.tar", "verify chain.tflite --target llvm"]
    child = subprocess.run(
        [sys.executable, "-B", "-c", ON_A_FULL_DISK, "inspect chain.tflite --dot", *lines],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        capture_output=True,
        text=True,
    )
    assert (child.returncode, child.stdout.split()) == (4, ["4"] * len(lines)), child.stderr
    errors = child.stderr.splitlines()
    assert len(errors) == len(lines) + 1, child.stderr
    assert all(line.startswith("tvmc: error: cannot write") and "File too large" in line for line in errors), errors
    assert (Path("out").read_bytes(), sorted(os.listdir()), os.listdir(scratch)) == (b"earlier", files, [])


def resources_held():
    """Resident bytes, memory mappings and open files."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    mappings = Path("/proc/self/maps").read_text().count("mod.so")
    return pages * os.sysconf("SC_PAGE_SIZE"), mappings, len(os.listdir("/proc/self/fd"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_runs_and_loads_leave_memory_flat(chain_archive):
    x, model = noise(), qext.load(chain_archive)

    def use(runs, loads):
        for _ in range(runs):
            model.run(x)
        for _ in range(loads):
            qext.load(chain_archive).run(x)
        return resources_held()

    before, after = use(1000, 20), use(100_000, 200)
    # One leaked object in each run would be several times this, and so would one library in each load.
    assert after[0] - before[0] < 2**20
    assert after[1:] == before[1:]
