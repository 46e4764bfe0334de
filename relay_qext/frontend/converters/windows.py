"""The geometry of sliding windows."""

from collections.abc import Sequence

from relay_qext.frontend.layer import Layer
from relay_qext.host.graph import Pair
from relay_qext.op.arguments import read_pair


def strides_of(layer: Layer) -> Pair:
    return read_pair((layer.options["stride_h"], layer.options["stride_w"]), "the stride")


def padding_of(
    layer: Layer, extent: Sequence[int], window: Sequence[int], dilation: Pair = (1, 1)
) -> tuple[int, int, int, int]:
    """Top, left, bottom and right. SAME gives ceil(extent / stride) outputs, and puts an odd pixel at the end."""
    if layer.options["padding"] == "VALID":
        return 0, 0, 0, 0
    rows, columns = (
        max(0, (-(-size // stride) - 1) * stride + (taps - 1) * spacing + 1 - size)
        for size, taps, stride, spacing in zip(extent, window, strides_of(layer), dilation, strict=True)
    )
    return rows // 2, columns // 2, rows - rows // 2, columns - columns // 2
