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


def _modes(rng, code, dtype):
    return [
        resize(rng, code, dtype),
        resize(rng, code, dtype, output_size=(1, 17), align_corners=True),
        resize(rng, code, dtype, shrink=True, half_pixel=True),
    ]


CASES = {
    f"{method}_{dtype}_{mode}": partial(resize, code=f"RESIZE_{method.upper()}", source=dtype, **{mode: True})
    for method in ("bilinear", "nearest_neighbor")
    for dtype, mode in [("int8", "half_pixel"), ("int8", "shrink"), ("uint8", "half_pixel"), ("int16", "align_corners")]
}
CASES |= {
    f"{method}_{dtype}_modes": partial(_modes, code=f"RESIZE_{method.upper()}", dtype=dtype)
    for method, dtypes in [("bilinear", ("float32", "uint8", "int8", "int16")), ("nearest_neighbor", ("float32",))]
    for dtype in dtypes
}
CASES["nearest_neighbor_both_modes"] = partial(
    resize, code="RESIZE_NEAREST_NEIGHBOR", source="int32", align_corners=True, half_pixel=True
)
CASES["empty_batch"] = lambda rng: [
    resize(rng, code, "int8", shape=(0, 4, 5, 3)) for code in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
]

REFUSED = {
    "bilinear_both_modes": partial(resize, code="RESIZE_BILINEAR", source="int8", align_corners=True, half_pixel=True),
    "bilinear_no_rows": partial(resize, code="RESIZE_BILINEAR", source="int8", output_size=(0, 3)),
}
