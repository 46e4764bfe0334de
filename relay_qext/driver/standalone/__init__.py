"""A model as a C header and an object file, which need no TVM library."""

from relay_qext.driver.standalone.library import Library, compile_standalone

__all__ = ["Library", "compile_standalone"]
