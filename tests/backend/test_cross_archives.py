"""Ordinary archives for another machine."""

import tarfile

import pytest

import relay_qext as qext
from relay_qext.driver.cli import main
from relay_qext.target import this_cpu
from tests.support.cross import Platform, execute
from tests.support.tiny_models import noise

ARM = Platform("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76", "aarch64-linux-gnu-gcc")

pytestmark = pytest.mark.skipif(this_cpu.architecture() == "aarch64", reason="AArch64 is not foreign here")


@pytest.fixture(scope="module")
def archive(chain_path, tmp_path_factory):
    ARM.require()
    path = tmp_path_factory.mktemp("arm") / "model.tar"
    flags = ["--cross-compiler", ARM.compiler, "--cross-compiler-options=-O1 -Wl,-soname,marker"]
    assert main(["compile", str(chain_path), "--target", ARM.target, *flags, "-o", str(path)]) == 0
    return path


def test_the_cross_compiler_links_with_its_options(archive, tmp_path):
    with tarfile.open(archive) as tar:
        (tmp_path / "mod.so").write_bytes(tar.extractfile("mod.so").read())
    description = execute("readelf -h -d mod.so", tmp_path)
    assert "AArch64" in description
    assert "[marker]" in description


def test_loading_on_another_architecture_is_refused(archive):
    with pytest.raises(qext.Error, match=r"compiled for aarch64 .* cannot run on this"):
        qext.load(archive)


def test_loading_on_an_older_arm_is_refused(archive, monkeypatch):
    monkeypatch.setattr(this_cpu, "architecture", lambda: "aarch64")
    monkeypatch.setattr(this_cpu, "features", lambda: frozenset({"fp", "asimd", "crc32"}))  # a Cortex-A53
    with pytest.raises(qext.Error, match=r"needs .*asimddp"):
        qext.load(archive)


def test_32_bit_arm_code_needs_its_vector_unit(chain_path, monkeypatch):
    model = qext.compile(chain_path, "llvm -mtriple=armv7a-linux-gnueabihf -mcpu=cortex-a7")
    monkeypatch.setattr(this_cpu, "architecture", lambda: "arm")
    monkeypatch.setattr(this_cpu, "features", lambda: frozenset({"vfp", "vfpv3"}))
    with pytest.raises(qext.Error, match="needs idiva, neon, vfpv4"):
        model.run(noise())


@pytest.mark.parametrize(
    ("target", "compiler", "complaint"),
    [
        (ARM.target, None, "needs a cross compiler, such as --cross-compiler aarch64-linux-gnu-gcc"),
        (ARM.target, "cc", "cc could not link"),
        ("c", ARM.compiler, "compiles for another"),
    ],
)
def test_the_wrong_compiler_is_named(chain_path, tmp_path, target, compiler, complaint):
    ARM.require()
    with pytest.raises(qext.Error, match=complaint):
        qext.compile(chain_path, target).save(tmp_path / "model.tar", compiler)
