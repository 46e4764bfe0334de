"""Fetch a model's bytes, and say what they are when they are not a TFLite model."""

import os
import re
import stat
from typing import TypeAlias

import tflite

from relay_qext.errors import ModelError
from relay_qext.frontend.reader.limits import MAX_FILE_BYTES, check_limit

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | tflite.Model

_HEAD_BYTES = 1024
_IDENTIFIER = b"TFL3"
_CONVERT = "convert it to TFLite first"

# A pattern for the first bytes of a file, and what to tell someone who passed such a file. The first match counts.
_FOREIGN_FORMATS = (
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--)", "an HTML page; download the raw file instead"),
    (rb"(\xef\xbb\xbf)?\s*<\?xml", "an XML document"),
    (rb"\x89HDF\r\n", f"a Keras HDF5 model; {_CONVERT}"),
    (rb"PK\x03\x04.{26}[^/]*/data\.pkl|\x80\x02\x8a\x0a", f"a PyTorch model; {_CONVERT}"),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", f"a Keras model; {_CONVERT}"),
    (rb"PK\x03\x04", "a zip archive; extract the model from it"),
    (rb"\x1f\x8b", "a gzip archive; extract the model from it"),
    (rb".{257}ustar", "a tar archive"),
    (rb"mod\.(so|cl)\0", "a truncated archive"),
    (rb"GGUF", "a GGUF model"),
    (rb".{4}ORTM", "an ONNX Runtime model"),
    (rb".{4}ET\d\d", "an ExecuTorch program"),
    (rb".{4}TFL[0-2]", "in an obsolete version of the format; convert the model again"),
    (rb'.{4}\x00{4}\{"', "a safetensors file"),
    (rb"\x80[\x02-\x05]", f"a Python pickle, such as a PyTorch checkpoint; {_CONVERT}"),
    (rb"\x08\x01\x12", f"a TensorFlow SavedModel; {_CONVERT}"),
    (rb"\x08[\x02-\x14][\x12\x1a\x22\x28\x32\x3a]", f"an ONNX model; {_CONVERT}"),
    (rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x0a.+\x12.(Placeholder|Const|NoOp)", f"a TensorFlow graph; {_CONVERT}"),
    (rb'\s*\{\s*"', "a JSON document"),
)


def read_content(source: ModelSource) -> bytes:
    """The bytes of a TFLite model given as a path, a bytes-like object or a `tflite.Model`."""
    if isinstance(source, str | os.PathLike):
        return _read_file(os.fsdecode(source))
    if isinstance(source, tflite.Model):
        source = source._tab.Bytes
    try:
        content = source if isinstance(source, bytes) else memoryview(source).tobytes()
    except TypeError:
        raise ModelError(f"a model must be a path, bytes or a tflite.Model, got {type(source).__name__}") from None
    _check_format("the data", content[:_HEAD_BYTES], len(content))
    return content


def _read_file(path: str) -> bytes:
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise ModelError(f"{path!r} is a directory, not a TFLite model")
        if not stat.S_ISREG(status.st_mode):  # A pipe or a device may never end.
            raise ModelError(f"{path!r} is not a regular file")
        with open(path, "rb", buffering=0) as file:  # a buffer would be joined to the rest in a second copy
            _check_format(repr(path), file.read(_HEAD_BYTES), status.st_size)
            file.seek(0)
            return file.read()
    except OSError as error:
        raise ModelError(f"cannot read {path!r}: {error.strerror}") from None
    except ValueError as error:
        raise ModelError(f"cannot read {path!r}: {error}") from None


def _check_format(subject: str, head: bytes, size: int) -> None:
    if head[4:8] == _IDENTIFIER:
        check_limit(subject, size, "bytes", MAX_FILE_BYTES)
        return
    if not head:
        raise ModelError(f"{subject} is empty")
    for pattern, description in _FOREIGN_FORMATS:
        if re.match(pattern, head, re.DOTALL):
            raise ModelError(f"{subject} is not a TFLite model: it is {description}")
    if len(head) < 8:
        raise ModelError(f"{subject} is truncated or not a TFLite model: it has only {len(head)} bytes")
    raise ModelError(f"{subject} is not a TFLite model: it lacks the identifier {_IDENTIFIER.decode()}")
