"""The compile cache, and the compiler's process."""

import os
import pty
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

from relay_qext.errors import Error
from relay_qext.interpreter import Interpreter, OpResolverType, source
from relay_qext.interpreter.source import run_job
from relay_qext.runtime.cache import Entry, cached
from tests.interpreter import models
from tests.support.documentation import ROOT

APPLICATION = """
import sys
import numpy as np
from relay_qext.interpreter import Interpreter

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.set_tensor(1, np.int32([3, 1]))
interpreter.invoke()
print(interpreter.get_tensor(2), sorted({"tvm", "tvm_ffi", "tflite", "flatbuffers", "subprocess"} & set(sys.modules)))
"""


def start(content=None, **options):
    interpreter = Interpreter(model_content=content or models.lookup(), **options)
    interpreter.allocate_tensors()
    return interpreter


def assert_works(interpreter):
    interpreter.set_tensor(1, np.int32([3, 1]))
    interpreter.invoke()
    assert interpreter.get_tensor(2).tolist() == [40, 20]


def entries(folder):
    return sorted(path for path in folder.iterdir() if not path.suffix)


def keep(key, record, size=0):
    return cached(key, lambda: Entry(record, np.zeros(size, np.uint8)), lambda: True).record


def test_the_application_never_imports_the_compiler_and_a_terminal_sees_progress(tmp_path):
    (tmp_path / "model.tflite").write_bytes(models.lookup())
    command = [sys.executable, "-c", APPLICATION, tmp_path / "model.tflite"]
    Interpreter(tmp_path / "model.tflite")  # which leaves the application one job
    screen, terminal = pty.openpty()
    first = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=terminal, text=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError), open(screen, "rb", buffering=0) as file:  # it fails once the other side has closed
        while text := file.read(4096):
            shown += text
    assert first.communicate()[0] == "[40 20] ['subprocess']\n", shown
    assert b"generating machine code" in shown

    second = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (second.stdout, second.stderr) == ("[40 20] []\n", "")


def test_a_compiler_that_dies_or_cannot_start_is_an_error(monkeypatch):
    for program, message in ("false", "ended with status 1"), ("/missing/python", "cannot start the compiler"):
        monkeypatch.setattr(sys, "executable", program)
        with pytest.raises(Error, match=message):
            run_job(models.lookup(), "describe")


def test_all_that_changes_the_code_is_in_the_key(jobs, monkeypatch):
    def compiles(*arguments, **options):
        jobs.clear()
        start(*arguments, **options)
        return "compile" in jobs

    assert compiles()
    assert not compiles(num_threads=2, experimental_op_resolver_type=OpResolverType.BUILTIN)
    assert compiles(models.lookup() + b"\0")
    assert compiles(experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    assert compiles(experimental_preserve_all_tensors=True)
    features = source.this_cpu.features()
    monkeypatch.setattr(source.this_cpu, "features", lambda: features | {"another"})
    assert compiles()
    monkeypatch.setattr(source, "_version_at_start", lambda: "before an edit")
    assert compiles()
    assert compiles()  # the package is no longer the one that the key names, so nothing was kept


def test_an_edit_changes_the_version(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_PACKAGE_FOLDER", str(tmp_path))
    (tmp_path / "kernel").mkdir()
    versions = []
    for text in "x = 1", "x = 2", "x = 1":
        (tmp_path / "kernel" / "loops.py").write_text(text)
        versions.append(source.package_version())
    assert versions[0] == versions[2] != versions[1]


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position:][1:]


DAMAGE = {
    "empty": lambda content, other: b"",
    "truncated": lambda content, other: content[:-20],
    "another entry": lambda content, other: other,
    **{f"bit at {at}": lambda content, other, at=at: flipped(content, at) for at in (0, 200, -12, -1)},
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_rebuilt(damage, cache_folder, jobs):
    start()
    contents = [path.read_bytes() for path in entries(cache_folder)]
    for path, content, other in zip(entries(cache_folder), contents, reversed(contents), strict=True):
        path.write_bytes(DAMAGE[damage](content, other))
    assert_works(start())
    start()
    assert jobs == ["describe", "compile"] * 2


def test_the_cache_is_private_whatever_the_umask(cache_folder):
    umask = os.umask(0)
    try:
        start()
    finally:
        os.umask(umask)
    assert {path.stat().st_mode & 0o077 for path in [cache_folder, *cache_folder.iterdir()]} == {0}


def test_what_others_can_write_is_not_trusted(cache_folder, monkeypatch):
    keep("key", "first")
    (cache_folder / "key").chmod(0o660)
    assert keep("key", "second") == keep("key", "unused") == "second"
    cache_folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="another user can write"):
        assert keep("key", "third") == "third"
    cache_folder.chmod(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: cache_folder.stat().st_uid + 1)
    with pytest.warns(RuntimeWarning, match="another user can write"):
        assert keep("key", "fourth") == "fourth"


def test_a_home_that_cannot_hold_the_folder_still_works(tmp_path, monkeypatch):
    (tmp_path / "home").touch()  # a file stops even root
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    with pytest.warns(RuntimeWarning, match="each start compiles again"):
        assert_works(start())


@pytest.mark.skipif(os.geteuid() == 0, reason="root writes to any folder")
def test_a_read_only_cache_serves_what_it_has(cache_folder):
    keep("old", "kept")
    cache_folder.chmod(0o500)
    assert keep("old", "unused") == "kept"
    with pytest.warns(RuntimeWarning, match="Permission denied"):
        assert keep("new", "built") == "built"
    cache_folder.chmod(0o700)


def test_the_entries_used_longest_ago_are_evicted(cache_folder, monkeypatch):
    monkeypatch.setenv("QEXT_CACHE_BYTES", "3500")
    for age, key in enumerate("abc"):
        keep(key, key, 1000)
        os.utime(cache_folder / key, (age, age))
    keep("a", "unused")
    keep("d", "d", 1000)
    with pytest.warns(RuntimeWarning, match="QEXT_CACHE_BYTES"):
        assert keep("e", "e", 4000) == "e"
    assert [path.name for path in entries(cache_folder)] == ["a", "c", "d"]


def test_of_those_who_start_at_once_only_one_builds():
    builds = []

    def build():
        builds.append(time.sleep(0.1))
        return Entry("built")

    with ThreadPoolExecutor(4) as threads:  # the lock is on an open file, so threads contend just as processes do
        records = list(threads.map(lambda _: cached("key", build, lambda: True).record, range(4)))
    assert (records, len(builds)) == (["built"] * 4, 1)


def test_a_killed_writer_leaves_no_lock_and_no_entry(cache_folder):
    program = """
import os, signal
from relay_qext.runtime.cache import Entry, cached
os.replace = lambda *arguments, **folders: os.kill(os.getpid(), signal.SIGKILL)
cached("key", lambda: Entry("killed"), lambda: True)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == -signal.SIGKILL
    assert keep("key", "next") == keep("key", "unused") == "next"
    assert sorted(path.name for path in cache_folder.iterdir()) == ["ke.lock", "key"]
