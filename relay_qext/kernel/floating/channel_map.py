"""An activation with constants for each channel, as a pass of its own."""

import math
from collections.abc import Sequence
from dataclasses import replace

from relay_qext.codegen import Builder, Index, Kernel, Pointer
from relay_qext.graph import Array, Graph, TensorType
from relay_qext.kernel.epilogue import Cell
from relay_qext.kernel.floating.activation import Activation
from relay_qext.kernel.loops import tiles, vectors, widest_vector
from relay_qext.kernel.machine import Machine


class ChannelMap(Kernel):
    """It takes a few pixels at a time, as many as fill whole vectors, with the constants repeated for each."""

    tuned = True

    def __init__(self, machine: Machine, function: Graph) -> None:
        self.machine, self.name, self.result = machine, f"activation {machine.name}", TensorType.of(function.outputs[0])
        self.channels = self.result.shape[-1]
        self.pixels = min(math.lcm(self.channels, machine.lanes), self.result.size) // self.channels
        lanes = widest_vector(self.pixels * self.channels, machine.lanes)
        activation = Activation.of(function, lanes, self.channels, rounds_products=True)
        self.activation = replace(activation, repeats=self.pixels, pitch=self.pixels * self.channels)

    def infer(self, *operands: TensorType) -> TensorType:
        return self.result

    def apply(self, data: Array) -> Array:
        return self(data, self.activation.table())

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        data, table = operands
        work = len(self.activation.function.nodes()) * self.result.size / self.machine.lanes
        parallel = work > self.machine.parallel_instructions
        with tiles(builder, self.result.size // self.channels, self.pixels, parallel) as (_, pixel):
            for offset, lanes in vectors(builder, self.activation.pitch, self.activation.lanes):
                position = pixel * self.channels + offset
                values = builder.bind((data + position).load(lanes))
                cell = Cell(values, None, Index.of(offset), lanes)
                (results[0] + position).store(self.activation.finish(builder, values, [cell], table))
