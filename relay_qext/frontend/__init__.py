"""The TFLite converter."""

from relay_qext.frontend.converter import from_tflite
from relay_qext.frontend.installation import install, installed, uninstall

__all__ = ["from_tflite", "install", "installed", "uninstall"]
