"""Reads a TFLite flatbuffer into checked records. It knows the file format, and nothing of graphs or converters."""

from relay_qext.frontend.reader.model import read_model
from relay_qext.frontend.reader.source import ModelSource, read_content

__all__ = ["ModelSource", "read_content", "read_model"]
