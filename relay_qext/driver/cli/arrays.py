"""Reading inputs from `.npz` and `.npy` files, and writing outputs."""

import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import InputError
from relay_qext.runtime.files import write_atomically


def read_inputs(path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """The one array of an `.npy` file, or those of an `.npz` file by name. The content decides, not the suffix."""
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"\x93NUMPY", b"PK")):
                raise InputError(f"{path!r} is neither an .npz nor an .npy file")
            file.seek(0)
            content = np.load(file, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except OSError as error:
        raise InputError(f"cannot read {path!r}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path!r}: {error}") from None


def write_outputs(path: str, outputs: Sequence[NDArray[Any]]) -> None:
    """Write `output_0`, `output_1`, ... As with `numpy.savez`, a missing `.npz` is added to the name."""
    named: dict[str, Any] = {f"output_{index}": output for index, output in enumerate(outputs)}
    with write_atomically(path if path.endswith(".npz") else f"{path}.npz") as file:
        np.savez(file, **named)
