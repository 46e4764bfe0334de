"""RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR."""

from functools import partial

from tests.support.model_builder import Op, constant
from tests.support.random_tensors import operand, random_shape


def resize(rng, code, source, *, shape=None, output_size=None, shrink=False, align_corners=False, half_pixel=False):
    small, large = random_shape(rng, 2, 4, 9), random_shape(rng, 2, 11, 23)
    x = operand(rng, source, shape, (2, *(large if shrink else small), int(rng.integers(3, 6))))
    output_size = output_size or (small if shrink else large)
    y = x.like((x.shape[0], *output_size, x.shape[3]))
    return Op(code, [x, constant(output_size)], y, {"align_corners": align_corners, "half_pixel_centers": half_pixel})


CASES = {
    f"{method}_{dtype}_{mode}": partial(resize, code=f"RESIZE_{method.upper()}", source=dtype, **{mode: True})
    for method in ("bilinear", "nearest_neighbor")
    for dtype, mode in [("int8", "half_pixel"), ("int8", "shrink"), ("uint8", "half_pixel"), ("int16", "align_corners")]
}
