"""Every release opens the archives of all earlier ones."""

import gzip
import re
import sys

import pytest

import relay_qext as qext
from relay_qext.runtime import TensorInfo, tvm_runtime
from relay_qext.runtime.archive import VERSION
from relay_qext.target import this_cpu
from tests.runtime.archives import DEVICES, archive_path, assert_gives_the_interpreters_results

pytestmark = pytest.mark.parametrize("version", range(1, VERSION + 1))


@pytest.fixture
def archive(version, tmp_path):
    (path := tmp_path / "model.tar").write_bytes(gzip.decompress(archive_path(version).read_bytes()))
    return path


def test_it_is_read_on_any_machine(archive):
    (graph,) = qext.inspect(archive).subgraphs
    names = [[tensor.name for tensor in tensors] for tensors in (graph.inputs, graph.outputs, graph.states)]
    assert names == [["x", "gain"], ["scaled", "after"], ["total"]]


only_x86_linux = pytest.mark.skipif(
    (sys.platform, this_cpu.architecture()) != ("linux", "x86_64"), reason="the code is for x86-64 Linux"
)


@only_x86_linux
def test_it_gives_the_interpreters_results(archive, version):
    model = qext.load(archive)
    assert model.inputs[0] == TensorInfo("x", (1, 16), "int8", 0.25, -1)
    assert_gives_the_interpreters_results(model, version)


@pytest.mark.parametrize("device", DEVICES)
def test_that_of_a_device_opens_without_one(version, device):
    """The tests of each device run it."""
    model = qext.load(archive_path(version, device=device))
    assert all(launch.function in model.executor.source for launch in model.manifest.launches)
    assert [slot.tensor.name for slot in model.manifest.states] == ["total"]


@only_x86_linux
def test_that_of_the_other_host_runs_unless_it_needs_that_hosts_runtime(version):
    path = archive_path(version, "relay" if tvm_runtime.NAME == "relax" else "relax")
    if version == 1:
        with pytest.raises(qext.ArchiveError, match=r"was compiled with TVM 0\.(19|27)"):
            qext.load(path)
    else:
        assert_gives_the_interpreters_results(qext.load(path), version)


def test_it_has_its_version_and_no_path_of_the_machine_that_built_it(archive, version):
    content = archive.read_bytes()
    assert f'"version": {version},'.encode() in content
    assert set(re.findall(rb"(?:/[\w.-]{3,}){2,}", content)) <= {b"/proc/cpuinfo"}
