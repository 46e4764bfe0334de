"""Reading inputs from `.npz` and `.npy` files, and writing outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import InputError
from relay_qext.runtime.files import write_atomically


def read_inputs(path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """The one array of an `.npy` file, or those of an `.npz` file by name. The content decides, not the suffix."""
    try:
        return _load(path)
    except Exception as error:  # NumPy passes on whatever its header's parser, zipfile and each decompressor raise
        raise InputError(f"cannot read {path!r}: {getattr(error, 'strerror', None) or error}") from None


def _load(path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    with open(path, "rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
            raise ValueError("it is neither an .npz nor an .npy file")
        file.seek(0)
        content = np.load(file, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        # Look up by the zip's member names: NumPy would answer for an array named "x.npy" with the one named "x".
        arrays = {member.removesuffix(".npy"): content[member] for member in content.zip.namelist()}
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise ValueError(f"its member {name!r} is not an array")
    return arrays


def write_outputs(path: str, outputs: Sequence[NDArray[Any]]) -> None:
    """Write `output_0`, `output_1`, ... As with `numpy.savez`, a missing `.npz` is added to the name."""
    named: dict[str, Any] = {f"output_{index}": output for index, output in enumerate(outputs)}
    with write_atomically(path if path.endswith(".npz") else f"{path}.npz") as file:
        np.savez(file, **named)
