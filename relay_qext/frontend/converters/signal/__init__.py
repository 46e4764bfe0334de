"""The custom operators with which TFLite Micro processes a stream of samples."""
