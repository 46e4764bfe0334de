import dataclasses
import hashlib
import io
import json
import os
import stat
import tarfile
import tempfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.errors import ArchiveError, Error, TargetError
from relay_qext.runtime import Model
from relay_qext.runtime.executor import NativeExecutor
from relay_qext.runtime.executor.shared_object import UnlinkedCode
from relay_qext.runtime.files import write_atomically
from tests.support.tiny_models import chain, expected, noise, pair


def members_of(path):
    with tarfile.open(path, "r:") as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def altered(archive, folder, members=(), **fields):
    """A copy with some members and some fields of mod.json replaced, and new checksums. None removes a member."""
    contents = members_of(archive)
    description = json.loads(contents["mod.json"]) | fields
    if code := dict(members).get("mod.so"):
        description["checksums"]["mod.so"] = hashlib.sha256(code).hexdigest()
    del description["checksum"]
    checksum = hashlib.sha256(json.dumps(description).encode()).hexdigest()
    contents["mod.json"] = json.dumps(description | {"checksum": checksum}).encode()
    with tarfile.open(folder / "altered.tar", "w") as tar:
        for name, content in (contents | dict(members)).items():
            if content is not None:
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return folder / "altered.tar"


def test_an_archive_is_a_plain_tar_of_three_files(chain_archive):
    members = members_of(chain_archive)
    assert list(members) == ["mod.so", "mod.json", "mod.params"]
    assert json.loads(members["mod.json"]).items() >= {"format": "relay_qext", "version": 2}.items()


def test_a_loaded_model_is_the_saved_one_and_can_be_saved_again(chain_model, chain_archive, tmp_path, monkeypatch):
    loaded = qext.load(chain_archive)
    assert loaded.manifest == chain_model.manifest
    assert_array_equal(loaded.run(noise()), expected(chain(), noise()))
    monkeypatch.setenv("PATH", "")
    loaded.save(tmp_path / "again.tar")
    assert (tmp_path / "again.tar").read_bytes() == chain_archive.read_bytes()


def test_two_models_loaded_from_one_path_stay_apart(chain_model, pair_model, tmp_path):
    path, a = tmp_path / "model.tar", noise((2, 5))
    chain_model.save(path)
    first = qext.load(path)
    pair_model.save(path)
    assert_array_equal(qext.load(path).run(a, a), expected(pair(), a, a))
    assert_array_equal(first.run(noise()), expected(chain(), noise()))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"version": 3}, ArchiveError, "format version 3, and this release reads up to version 2"),
        ({"format": None}, ArchiveError, "not written by relay_qext"),
        ({"architecture": "mips"}, TargetError, "compiled for mips"),
        ({"cpu_features": ["teleport"]}, TargetError, "needs teleport"),
        ({"arena_bytes": 1}, ArchiveError, "lies outside the arena"),
        ({"inputs": [{}]}, ArchiveError, "has no field 'tensor'"),
        ({"members": {"mod.json": b"{"}}, ArchiveError, "mod.json is not JSON"),
        ({"members": {"mod.params": b"abc"}}, ArchiveError, "mod.params has 3 bytes"),
        ({"members": {"mod.so": None}}, ArchiveError, "has no mod.so"),
        ({"members": {"mod.so": b"text" * 100}}, ArchiveError, "cannot load the archive's mod.so"),
    ],
)
def test_an_unsuitable_archive_is_refused_with_the_cause(chain_archive, tmp_path, changes, error, message):
    with pytest.raises(error, match=message):
        qext.load(altered(chain_archive, tmp_path, **changes))


@pytest.mark.parametrize(("length", "message"), [(0, "empty"), (100, "truncated"), (4000, "truncated")])
def test_a_truncated_archive_is_refused(chain_archive, tmp_path, length, message):
    (tmp_path / "short.tar").write_bytes(chain_archive.read_bytes()[:length])
    with pytest.raises(ArchiveError, match=f"short.tar' .*{message}"):
        qext.load(tmp_path / "short.tar")


def test_one_flipped_bit_anywhere_is_noticed(chain_archive, tmp_path):
    """Only a tar header's own checksum field may change unnoticed, between two spellings of one number."""
    content, rng = chain_archive.read_bytes(), np.random.default_rng(0)
    with tarfile.open(chain_archive) as tar:
        headers, text = [member.offset for member in tar], tar.getmember("mod.json")
    places = [*rng.integers(len(content), size=300), *rng.integers(text.offset, text.offset_data + text.size, 300)]
    for place in (place for place in places if not any(148 <= place - header < 156 for header in headers)):
        damaged = bytearray(content)
        damaged[place] ^= 1 << rng.integers(8)
        (tmp_path / "damaged.tar").write_bytes(damaged)
        with pytest.raises(ArchiveError):
            qext.load(tmp_path / "damaged.tar")


def test_other_members_are_not_extracted(chain_archive, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    qext.load(altered(chain_archive, tmp_path, members={str(tmp_path / "extra"): b"x", "../mod.so": b"x"}))
    assert os.listdir(tmp_path) == ["altered.tar"]


def test_a_link_in_an_archive_is_not_followed(chain_archive, tmp_path):
    (tmp_path / "outside.so").write_bytes(members_of(chain_archive)["mod.so"])
    link = tarfile.TarInfo("mod.so")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside.so")
    with tarfile.open(path := altered(chain_archive, tmp_path, members={"mod.so": None}), "a") as tar:
        tar.addfile(link)
    with pytest.raises(ArchiveError, match=r"has no mod\.so"):
        qext.load(path)


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    chain_model = qext.compile(chain())  # not yet linked
    with pytest.raises(TargetError, match="cannot find the cross compiler 'no-such-gcc'"):
        chain_model.save(tmp_path / "model.tar", "no-such-gcc")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(TargetError, match="needs a C compiler"):
        chain_model.save(tmp_path / "model.tar")
    assert os.listdir(tmp_path) == []


def test_another_architecture_needs_a_cross_compiler(chain_model, tmp_path):
    foreign = Model(
        NativeExecutor(
            dataclasses.replace(chain_model.manifest, architecture="mips"),
            np.zeros(0, np.uint8),
            UnlinkedCode("model.o", bytes),
        )
    )
    with pytest.raises(TargetError, match=r"mips code .* needs a cross compiler"):
        foreign.save(tmp_path / "model.tar")


def test_the_cross_compiler_gets_its_options(chain_model, tmp_path):
    chain_model.save(tmp_path / "model.tar", "cc", "-O1 -Wl,-soname,marker_of_this_test")
    assert b"marker_of_this_test" in members_of(tmp_path / "model.tar")["mod.so"]
    with pytest.raises(TargetError, match=r"(?s)cc could not link.*no-such-flag"):
        chain_model.save(tmp_path / "model.tar", "cc", ["--no-such-flag"])


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "full"), Error)]
)
def test_a_failed_write_leaves_the_earlier_file_and_no_litter(tmp_path, failure, raised):
    path = tmp_path / "file"
    path.write_bytes(b"earlier")
    with pytest.raises(raised), write_atomically(path) as file:
        file.write(b"later")
        raise failure
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"earlier")


def test_a_write_follows_links_and_keeps_the_mode(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with write_atomically(link) as file:
        file.write(b"later")
    assert (link.is_symlink(), path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (True, b"later", 0o600)
