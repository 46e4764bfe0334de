"""GELU's polynomial against the error function, far more tightly than the tolerance for floats."""

import math

import numpy as np
import pytest

import relay_qext as qext
from tests.support.exactness import CANONICAL
from tests.support.model_builder import Op, Tensor, serialize


@pytest.mark.parametrize("target", [None, CANONICAL])
def test_gelu_is_accurate_in_both_tails(target):
    far = np.geomspace(12, 1e38, 200)
    x = np.concatenate([np.linspace(-12, 12, 20_000), far, -far]).astype("float32")
    data = Tensor("float32", x.shape)
    (ours,) = qext.compile(serialize(Op("GELU", [data], data.like(), {"approximate": False})), target).run(x)
    exact = np.array([value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()])
    error = np.abs(ours - exact)
    assert (error <= 5e-7 * np.abs(x)).all()
    assert (error <= 1e-5 * np.abs(exact))[x > -4].all()
    assert not ours[x < -12].any()
