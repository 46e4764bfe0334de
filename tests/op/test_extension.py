"""A user's own operator, written with the names of `qext.op` alone."""

from dataclasses import FrozenInstanceError, dataclass
from enum import IntEnum

import numpy as np
import pytest

import relay_qext as qext
from relay_qext import op
from tests.support.hosts import module_of, stock_build, variable

DATA = np.int8([-128, -3, 5, 127])


def assert_computes(body, arrays, expected):
    module = module_of(body, *arrays)
    assert body(*arrays).tolist() == expected
    assert qext.compile(module).run(*arrays)[0].tolist() == expected
    assert stock_build(module)(*arrays)[0].tolist() == expected


class KeepsType(op.Operator):
    def result_type(self, data):
        return data


@pytest.mark.parametrize("decorate", [lambda cls: cls, dataclass(frozen=True)], ids=["plain", "decorated"])
def test_annotated_fields_are_the_parameters(decorate):
    @decorate
    class Negative(op.Operator, name="test_negative"):
        input: op.Quantization
        output: op.Quantization
        rounding: str = "DOUBLE"

        def result_type(self, data):
            op.check_dtype(data.dtype, op.QUANTIZED, "data")
            return op.TensorType(data.shape, data.dtype)

        def canonicalize(self, data):
            negated = op.rescale(-op.centred(data, self.input), self.input.scale / self.output.scale, self.rounding)
            return op.OutputStage.of(data.dtype.name, self.output)(negated)

    negative = Negative(op.read_quantization(1.0, 0), output=op.read_quantization(1.0, 1))
    assert_computes(negative, [DATA], [127, 4, -4, -126])
    assert Negative.decode(negative.encode()) == negative
    with pytest.raises(FrozenInstanceError):
        negative.rounding = "FLOAT"


def test_a_decorated_operator_inherits_the_fields_of_a_plain_one():
    class Shifted(KeepsType):
        shift: int

    @dataclass(frozen=True)
    class Masked(Shifted, name="test_masked"):
        mask: int

        def canonicalize(self, data):
            return (data >> self.shift) & self.mask

    assert Masked(1, 3)(DATA).tolist() == [0, 2, 2, 3]


def test_the_type_rule_gives_the_number_of_operands():
    class Larger(op.Operator, name="test_larger"):
        def result_type(self, left, right):
            return left

        def canonicalize(self, left, right):
            return np.maximum(left, right)

    class Last(op.Operator, name="test_last"):
        def result_type(self, *operands):
            return operands[-1]

        def canonicalize(self, *operands):
            return operands[-1] >> 1

    assert_computes(Larger(), [DATA, DATA[::-1].copy()], [127, 5, 5, 127])
    assert_computes(Last(), [DATA, DATA, DATA[::-1].copy()], [63, 2, -2, -64])
    with pytest.raises(qext.OperatorError, match=r"qext\.test_larger: the number of operands must be 2, got 1"):
        Larger()(variable((4,), "int8"))


def test_defining_a_name_again_replaces_the_operator():
    def define(shift):
        class Shift(KeepsType, name="test_shift"):
            def canonicalize(self, data):
                return data >> shift

        return Shift()

    assert_computes(define(1), [DATA], [-64, -2, 2, 63])
    assert_computes(define(2), [DATA], [-32, -1, 1, 31])
    with pytest.raises(qext.OperatorError, match="test_shift is already defined with another number of operands"):

        class Binary(op.Operator, name="test_shift"):
            def result_type(self, left, right):
                return left


@pytest.mark.parametrize("name", ["softmax", "svdf", "kernel"])
def test_a_built_in_name_is_refused(name):
    with pytest.raises(qext.OperatorError, match=f"qext.{name} is a built-in operator"):

        class Clash(KeepsType, name=name):
            pass


class Holder(KeepsType, name="test_holder"):
    value: object


@pytest.mark.parametrize("value", [None, True, 2**63 + 1, 0.1, -np.inf, 'a "b"', ((1, 2.0), ())], ids=repr)
def test_a_field_is_stored_without_loss(value):
    call = Holder(value)(variable((4,), "int8"))
    assert repr(Holder.decode(call.attrs).value) == repr(value)


@pytest.mark.parametrize("value", [DATA, np.float32(1), {"a": 1}, (1, {2}), np.tanh, IntEnum("Mode", "A").A], ids=repr)
def test_a_field_that_cannot_be_stored_is_refused(value):
    with pytest.raises(qext.OperatorError, match=r"qext\.test_holder: the field 'value' holds a value of type"):
        Holder(value)(variable((4,), "int8"))
