"""The loaded model and its archive. Nothing here needs TVM's compiler library."""

from relay_qext.runtime.manifest import TensorInfo
from relay_qext.runtime.model import Model, load

__all__ = ["Model", "TensorInfo", "load"]
