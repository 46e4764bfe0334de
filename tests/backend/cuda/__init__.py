"""The CUDA target: its source anywhere, and its results on a GPU."""
