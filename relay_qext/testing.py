"""Regression tests in one line, for pytest or any other runner that takes an AssertionError for a failure."""

import os
from typing import Any

from relay_qext.driver.verify import Report, verify
from relay_qext.frontend.reader.source import ModelSource

__all__ = ["assert_matches"]


def assert_matches(source: ModelSource, target: Any = None, *, arithmetic: str | None = None, **options: Any) -> Report:
    """Fail unless the compiled model equals the runtime of `arithmetic`, naming the first layer that differs.

    `options` are those of `verify`. A model that the runtime cannot run fails too, since nothing was compared.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = verify(source, target, arithmetic=arithmetic, **options)
    if not report.ok:
        name = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the model"
        raise AssertionError(f"{name} does not match the arithmetic {report.arithmetic!r}: {report}")
    return report
