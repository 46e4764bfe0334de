"""The C that is linked into every shared library beside a model's code, so that running it needs no TVM.

support.h   what the files share
calls.c     the entry for this package, which runs the model on a stack of its own
threads.c   the thread pool
board.c     the entries for TVM's RPC servers
"""

from importlib import resources

SOURCE = "".join(
    resources.files(__name__).joinpath(name).read_text() for name in ("support.h", "calls.c", "threads.c", "board.c")
)
