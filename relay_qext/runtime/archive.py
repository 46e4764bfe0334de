"""The archive: a plain tar of `mod.so` (the code), `mod.json` (the manifest) and `mod.params` (the constants).

For a device the code is source text: OpenCL C in `mod.cl`, or CUDA C++ in `mod.cu`. Further signatures have
`mod.1.so`, `mod.2.so` and so on, and their manifests in `other_signatures`.

From format 2 on, `mod.json` holds a SHA-256 of each other member, and one of its own fields. They show damage, not
tampering, since whoever changes a member can change its checksum too.
"""

import dataclasses
import gzip
import hashlib
import io
import json
import math
import os
import re
import sys
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import ArchiveError, InputError
from relay_qext.runtime.executor import EXECUTORS, executor_for
from relay_qext.runtime.executor.arena import aligned_zeros
from relay_qext.runtime.files import write_atomically
from relay_qext.runtime.manifest import DEFAULT_ARITHMETIC, Launch, Manifest, Slot, Step, TensorInfo

__all__ = ["Archive", "read_archive", "write_archive", "write_tar"]

FORMAT = "relay_qext"
VERSION = 2

_MEMBERS = {"mod.json", "mod.params", *(executor.code_member for executor in EXECUTORS.values())}
_SIGNATURE_NUMBER = re.compile(r"(?<=^mod)\.[0-9]+(?=\.)")
_CHUNK_BYTES = 2**20  # members are streamed, since the constants may fill half the memory


@dataclass(frozen=True)
class Archive:
    manifest: Manifest
    code: bytes  # a shared library, or a device's source
    constants: NDArray[np.uint8]
    others: tuple[tuple[Manifest, bytes], ...] = ()  # further signatures, over the same constants and states

    @property
    def signatures(self) -> tuple[tuple[Manifest, bytes], ...]:
        return (self.manifest, self.code), *self.others

    def only(self, signature: str | None) -> "Archive":
        """One signature, by default the first."""
        for manifest, code in self.signatures:
            if signature in (None, manifest.signature):
                return Archive(manifest, code, self.constants)
        keys = [repr(manifest.signature) for manifest, _ in self.signatures if manifest.signature is not None]
        raise InputError(f"the archive has no signature {signature!r}; it has {', '.join(keys) or 'none by name'}")


def write_archive(path: str | os.PathLike[str], archive: Archive) -> None:
    code = {_code_member(manifest, number): code for number, (manifest, code) in enumerate(archive.signatures)}
    constants = {"mod.params": np.ascontiguousarray(archive.constants).data}
    description = {
        "format": FORMAT,
        "version": VERSION,
        "constants_bytes": archive.constants.size,
        **dataclasses.asdict(archive.manifest),
        "other_signatures": [dataclasses.asdict(manifest) for manifest, _ in archive.others],
        "checksums": {name: _checksum(content) for name, content in (code | constants).items()},
    }
    text = json.dumps(description | {"checksum": _checksum_of_fields(description)}, indent=1)
    write_tar(path, {**code, "mod.json": text.encode(), **constants})


def write_tar(path: str | os.PathLike[str], files: Mapping[str, bytes | memoryview]) -> None:
    with write_atomically(path, ArchiveError) as file, tarfile.open(fileobj=file, mode="w|") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, _MemoryFile(content))


class _MemoryFile:
    """As `io.BytesIO`, which would begin by copying everything."""

    def __init__(self, content: bytes | memoryview) -> None:
        self._rest = memoryview(content)

    def read(self, size: int = sys.maxsize, /) -> bytes:
        chunk, self._rest = self._rest[:size], self._rest[size:]
        return bytes(chunk)


def read_archive(path: str | os.PathLike[str]) -> Archive:
    """Read and check an archive. Nothing is extracted to disk, so the names of its members cannot do harm."""
    label = repr(os.fspath(path))
    members = _read_members(path, label)
    description = _read_description(members, label)

    def member(name: str) -> memoryview:
        if name not in members:
            raise ArchiveError(f"{label} is truncated or damaged: it has no {name}")
        return members[name]

    try:
        manifests = list(map(decode_manifest, [description, *description.get("other_signatures", ())]))
        code = [bytes(member(_code_member(manifest, number))) for number, manifest in enumerate(manifests)]
        constants = np.frombuffer(member("mod.params"), np.uint8)
        for manifest in manifests:
            _check_bounds(manifest, constants.size, description["constants_bytes"])
        if len({(manifest.arena_bytes, manifest.kind) for manifest in manifests}) > 1:
            raise ValueError("its signatures differ in their target or their arena")
    except KeyError as error:
        raise ArchiveError(f"{label} is damaged: mod.json has no field {error}") from None
    except (TypeError, ValueError) as error:
        raise ArchiveError(f"{label} is damaged: {error}") from None
    (manifest, first_code), *others = zip(manifests, code, strict=True)
    if description["version"] == 1:
        manifest = dataclasses.replace(manifest, needs_tvm=executor_for(manifest).runs_on_cpu)
    else:
        _check_checksums(description, members, label)
    return Archive(manifest, first_code, constants, tuple(others))


def _code_member(manifest: Manifest, number: int) -> str:
    name = executor_for(manifest).code_member
    return name.replace(".", f".{number}.") if number else name


def _checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def _checksum_of_fields(description: dict[str, Any]) -> str:
    return _checksum(json.dumps({key: value for key, value in description.items() if key != "checksum"}).encode())


def _check_checksums(description: dict[str, Any], members: dict[str, memoryview], label: str) -> None:
    if description.get("checksum") != _checksum_of_fields(description):
        raise ArchiveError(f"{label} is damaged: mod.json does not match its checksum")
    for name, checksum in description["checksums"].items():
        if _checksum(members.get(name, b"")) != checksum:
            raise ArchiveError(f"{label} is damaged: {name} does not match its checksum")


def _read_members(path: str | os.PathLike[str], label: str) -> dict[str, memoryview]:
    members = {}
    try:
        if not tarfile.is_tarfile(path):
            raise ArchiveError(f"{label} is not an archive: {_describe_other_file(path)}")
        with tarfile.open(path) as tar:
            for member in tar:
                name = member.name.removeprefix("./")
                is_ours = _SIGNATURE_NUMBER.sub("", name) in _MEMBERS
                if is_ours and member.isfile() and (file := tar.extractfile(member)):
                    members[name] = _read_aligned(file, member.size)
                    _check_padding(tar.fileobj.read(-member.size % tarfile.BLOCKSIZE))
            # Read to the end, so that a compressed archive's checksum is checked: tarfile stops before it.
            tar.fileobj.seek(tar.offset)
            while padding := tar.fileobj.read(io.DEFAULT_BUFFER_SIZE):
                _check_padding(padding)
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ArchiveError(f"{label} is truncated or damaged: {error}") from None
    except OSError as error:
        raise ArchiveError(f"cannot read {label}: {error.strerror or error}") from None
    return members


def _read_aligned(file: IO[bytes], size: int) -> memoryview:
    """Into memory where the code can read it, so that the constants are not copied again."""
    try:
        content = aligned_zeros(size).data
    except (MemoryError, ValueError):
        raise tarfile.ReadError(f"there is no memory for a member of {size:,} bytes") from None
    for start in range(0, size, _CHUNK_BYTES):
        content[start : start + _CHUNK_BYTES] = file.read(_CHUNK_BYTES)
    return content


def _check_padding(padding: bytes) -> None:
    """tarfile takes a damaged header for the end of the archive, and never looks at the zeros between members."""
    if any(padding):
        raise tarfile.ReadError("it has data where a tar has zeros")


def _describe_other_file(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        start = file.read(8)
    if start[4:] == b"TFL3":
        return "it is a TFLite model, so compile it first"
    return "it is truncated, or not a tar file" if start else "it is empty"


def _read_description(members: dict[str, memoryview], label: str) -> dict[str, Any]:
    if "mod.json" not in members:
        raise ArchiveError(f"{label} is truncated or not a compiled model: it has no mod.json")
    try:
        description = json.loads(bytes(members["mod.json"]))
    except (ValueError, RecursionError) as error:
        raise ArchiveError(f"{label} is damaged: mod.json is not JSON ({error})") from None
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise ArchiveError(f"{label} was not written by {FORMAT}; if TVM's own tvmc wrote it, compile the model again")
    version = description.get("version")
    if not isinstance(version, int) or version < 1:
        raise ArchiveError(f"{label} is damaged: its format version is {version!r}")
    if version > VERSION:
        raise ArchiveError(
            f"{label} has format version {version}, and this release reads up to version {VERSION}; upgrade {FORMAT}"
        )
    return description


def decode_manifest(fields: dict[str, Any]) -> Manifest:
    return Manifest(
        host=str(fields["host"]),
        target=str(fields["target"]),
        architecture=str(fields["architecture"]),
        cpu_features=tuple(map(str, fields["cpu_features"])),
        arena_bytes=int(fields["arena_bytes"]),
        inputs=tuple(map(_decode_slot, fields["inputs"])),
        outputs=tuple(map(_decode_slot, fields["outputs"])),
        states=tuple(map(_decode_slot, fields["states"])),
        steps=tuple(Step(**step) for step in fields["steps"]),
        needs_tvm=bool(fields.get("needs_tvm")),
        launches=tuple(map(_decode_launch, fields.get("launches", ()))),
        device_features=tuple(map(str, fields.get("device_features", ()))),
        status=_decode_slot(fields["status"]) if fields.get("status") else None,
        failures=tuple(map(str, fields.get("failures", ()))),
        work_limit=_decode_slot(fields["work_limit"]) if fields.get("work_limit") else None,
        arithmetic=str(fields.get("arithmetic", DEFAULT_ARITHMETIC)),
        signature=None if fields.get("signature") is None else str(fields["signature"]),
    )


def _decode_launch(fields: dict[str, Any]) -> Launch:
    launch = Launch(**fields)
    return dataclasses.replace(launch, arguments=tuple((str(name), int(offset)) for name, offset in launch.arguments))


def _decode_slot(fields: dict[str, Any]) -> Slot:
    tensor: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in dict(fields["tensor"]).items()
    }
    return Slot(TensorInfo(**tensor), fields["offset"], fields["initial_offset"])


def _check_bounds(manifest: Manifest, constants_bytes: int, expected_constants_bytes: int) -> None:
    if constants_bytes != expected_constants_bytes:
        raise ValueError(f"mod.params has {constants_bytes} bytes instead of {expected_constants_bytes}")
    if not executor_for(manifest).runs_on_cpu and len(manifest.launches) != len(manifest.steps):
        raise ValueError(f"it has {len(manifest.launches)} launches for {len(manifest.steps)} steps")
    words = [slot for slot in (manifest.status, manifest.work_limit) if slot]
    if any((slot.tensor.shape, slot.tensor.dtype) != ((), "int32") for slot in words):
        raise ValueError("its status and its work limit must each be one int32")
    for slot in (*manifest.inputs, *manifest.outputs, *manifest.states, *words):
        tensor = slot.tensor
        dtype = np.dtype(tensor.dtype)
        if dtype.kind not in "biufc" or any(not isinstance(extent, int) or extent < 0 for extent in tensor.shape):
            raise ValueError(f"tensor {tensor.name!r} has type {tensor.dtype}{list(tensor.shape)}")
        size = math.prod(tensor.shape) * dtype.itemsize
        if not 0 <= slot.offset <= manifest.arena_bytes - size:
            raise ValueError(f"tensor {tensor.name!r} lies outside the arena")
        if slot.initial_offset is not None and not 0 <= slot.initial_offset <= constants_bytes - size:
            raise ValueError(f"the initial value of {tensor.name!r} lies outside mod.params")
