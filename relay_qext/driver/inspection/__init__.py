"""Seeing inside a model: what it holds, and the values of one tensor."""

from relay_qext.driver.inspection.summary import Summary, inspect
from relay_qext.driver.inspection.values import format_tensor

__all__ = ["Summary", "format_tensor", "inspect"]
