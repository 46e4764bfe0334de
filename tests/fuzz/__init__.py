"""Feeds damaged models to the reader, the converter and the generated code."""
