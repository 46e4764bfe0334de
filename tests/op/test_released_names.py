"""Version 0.1.0 documented an operator that takes its pieces from these modules. Such programs keep working."""

from dataclasses import dataclass

import numpy as np

from relay_qext.op.arguments import QUANTIZED, centred, check_dtype, read_quantization
from relay_qext.op.operator import Operator, constructor
from relay_qext.quant.output_stage import OutputStage
from relay_qext.quant.parameters import Quantization
from relay_qext.quant.rescale import rescale


@dataclass(frozen=True)
class Negative(Operator, name="example_negative"):
    input: Quantization
    output: Quantization

    def result_type(self, data):
        check_dtype(data.dtype, QUANTIZED, "data")
        return data

    def canonicalize(self, data):
        negated = rescale(-centred(data, self.input), self.input.scale / self.output.scale)
        return OutputStage.of(data.dtype.name, self.output)(negated)


@constructor
def negative(data, scale, zero_point, output_scale, output_zero_point):
    return Negative(read_quantization(scale, zero_point), read_quantization(output_scale, output_zero_point))(data)


def test_it_computes():
    assert negative(np.int8([-128, 5]), 1.0, 0, 2.0, 1).tolist() == [65, -1]
