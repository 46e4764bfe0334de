"""The host's ConvertLayout, behind one spelling of the request."""

from collections.abc import Mapping, Sequence

from relay_qext.host.dialect import layout
from relay_qext.transform.passes import Pass, module_pass


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """Give the named operators these layouts, and let the others follow. Inputs and outputs keep theirs.

    Keys such as `qext.conv2d`, `nn.conv2d` and `vision.roi_align` need no prefix on either host.
    """
    return module_pass("ConvertLayout", lambda module: layout.convert_module(module, desired_layouts))
