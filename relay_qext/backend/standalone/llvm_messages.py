"""Takes lines out of what LLVM and TVM print to standard error, for which neither has a callback."""

import os
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from relay_qext.runtime.files import scratch_folder

_STANDARD_ERROR, _LOCK = 2, threading.Lock()
# LLVM ends the process on a fatal error. This script outlives it, and shows the reason unless it is sent a line.
_SHOW_LAST_WORDS = 'read line || grep -v "^warning: " "$0" >&2'


@contextmanager
def intercepted(line: str) -> Iterator[list[re.Match[str]]]:
    """Yields a list that receives, when the block ends, the lines that match a pattern. All others are passed on."""
    pattern = re.compile(f"^{line}\n", re.MULTILINE)
    matches: list[re.Match[str]] = []
    with _LOCK, scratch_folder() as folder, open(os.dup(_STANDARD_ERROR), "w") as original:
        log = folder / "messages"
        watcher = subprocess.Popen(["/bin/sh", "-c", _SHOW_LAST_WORDS, log], stdin=subprocess.PIPE)
        try:
            with log.open("w") as file:
                os.dup2(file.fileno(), _STANDARD_ERROR)
            yield matches
        finally:
            os.dup2(original.fileno(), _STANDARD_ERROR)
            watcher.communicate(b"\n")
            printed = log.read_text(errors="replace")
            matches += pattern.finditer(printed)
            original.write(pattern.sub("", printed))
