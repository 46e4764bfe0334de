"""The TFLite converter."""

from relay_qext.frontend.converter import from_tflite

__all__ = ["from_tflite"]
