"""Checking a compiled model against LiteRT's reference kernels."""

from relay_qext.driver.verify.comparison import verify
from relay_qext.driver.verify.report import Difference, Report

__all__ = ["Difference", "Report", "verify"]
