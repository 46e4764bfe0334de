"""The host's ConvertLayout, behind one spelling of the request."""

import re
from collections.abc import Mapping, Sequence

from relay_qext.errors import Error, OperatorError
from relay_qext.host.dialect import layout
from relay_qext.transform.passes import Module, Pass, module_pass

_LAYOUT = re.compile(r"default|(?:[A-Z]|[1-9]\d*[a-z])+")
_STOCK_SPATIAL = re.compile(r"(?:relax\.)?(?:nn|image)\.\w+([123])d(?:_transpose)?")


def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    """Give the named operators these layouts, and let the others follow. Inputs and outputs keep theirs.

    Keys such as `qext.conv2d`, `nn.conv2d` and `vision.roi_align` need no prefix on either host.
    """
    for name, request in desired_layouts.items():
        _check_spelling(name, request)

    def convert(module: Module) -> Module:
        try:
            return layout.convert_module(module, desired_layouts)
        except Error:
            raise
        except Exception as error:  # each stock hook refuses in its own way
            requests = "; ".join(f"{name} to {list(request)}" for name, request in desired_layouts.items())
            reason = str(error).strip().rpartition("\n")[2]
            raise OperatorError(f"cannot convert the layouts of {requests}: {reason}") from error

    return module_pass("ConvertLayout", convert)


def _check_spelling(name: str, request: Sequence[str]) -> None:
    is_list = isinstance(request, Sequence) and not isinstance(request, str) and len(request) > 0
    if not (is_list and all(isinstance(word, str) and _LAYOUT.fullmatch(word) for word in request)):
        raise OperatorError(f'{name}: the layouts must be a list such as ["NHWC", "default"], got {request!r}')
    # Relax ignores some requests of the wrong rank. Our own operators check theirs against their operands.
    if spatial := _STOCK_SPATIAL.fullmatch(name):
        axes = "DHW"[-int(spatial[1]) :]
        for word, needed in zip(request, ("NC" + axes, "OI" + axes), strict=False):
            if word != "default" and sorted(filter(str.isupper, word)) != sorted(needed):
                raise OperatorError(f"{name}: {word!r} must name each axis of {needed} once, got {list(request)}")
