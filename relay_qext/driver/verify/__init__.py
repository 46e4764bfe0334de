"""Checking a compiled model against the runtime whose arithmetic it has."""

from relay_qext.driver.verify.comparison import verify
from relay_qext.driver.verify.report import Difference, Report

__all__ = ["Difference", "Report", "verify"]
