"""Tests that need cross compilers, emulators or other back ends, and skip without them."""
