"""The C that is linked into every shared library beside a model's code, so that running it needs no TVM.

support.h   what the files share
threads.c   the thread pool
trials.c    whether a small model gains from it
calls.c     the entry for this package, which runs the model on a stack of its own
board.c     the entries for TVM's RPC servers
"""

from importlib import resources

_FILES = "support.h", "threads.c", "trials.c", "calls.c", "board.c"
SOURCE = "".join(resources.files(__name__).joinpath(name).read_text() for name in _FILES)
