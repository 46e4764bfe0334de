"""Where two arithmetics part on one model. Both sides are our own builds, so no runtime needs to be installed."""

from relay_qext.driver.compare.findings import Comparison
from relay_qext.driver.compare.runs import compare

__all__ = ["Comparison", "compare"]
