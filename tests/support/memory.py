"""Measuring what a call allocates."""

import tracemalloc


def with_peak_bytes(call):
    """The call's result, and the most bytes that Python and NumPy held for it at once."""
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
