"""Reading a signal operator's options and operands."""

from relay_qext.errors import ModelError
from relay_qext.frontend.layer import Layer
from relay_qext.op.signal.checks import check_between

MOST = 2**31 - 1


def integer_option(layer: Layer, name: str, least: int = -MOST, greatest: int = MOST) -> int:
    """The runtime finds options by their position in the map, so none has a default."""
    if name not in layer.options:
        raise ModelError(f"it lacks the option {name}")
    value = layer.options[name]
    if not isinstance(value, int):
        raise ModelError(f"its option {name} must be an integer, got {value!r:.40}")
    check_between(value, least, greatest, f"its option {name}")
    return int(value)
