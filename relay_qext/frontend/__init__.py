"""Converts TFLite files to modules of the host. `converts` adds a converter for one more operator."""

from relay_qext.frontend.converter import from_tflite
from relay_qext.frontend.installation import install, installed, uninstall
from relay_qext.frontend.layer import Layer
from relay_qext.frontend.table import converts

__all__ = ["Layer", "converts", "from_tflite", "install", "installed", "uninstall"]
