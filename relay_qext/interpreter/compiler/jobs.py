"""The jobs that the compiler's process does. Each takes a checked file, and gives an entry for the cache."""

from collections.abc import Callable
from typing import Any

from relay_qext.frontend.reader import read_model
from relay_qext.interpreter.compiler.description import describe, read_constants
from relay_qext.interpreter.compiler.program import compile_subgraph
from relay_qext.runtime.cache import Entry
from relay_qext.transform.select_kernels import Progress

JOBS: dict[str, Callable[..., Entry]] = {
    "describe": lambda model, progress: Entry(describe(model)),
    "constants": lambda model, progress: Entry(read_constants(model)),
    "compile": compile_subgraph,
}


def do_job(content: bytes, name: str, *arguments: Any, progress: Progress | None = None) -> Entry:
    return JOBS[name](read_model(content), *arguments, progress=progress)
