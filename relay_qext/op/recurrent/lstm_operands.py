"""An LSTM's operands, numbered as in TFLite, and the rules for their shapes and types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from relay_qext.errors import OperatorError
from relay_qext.graph import TensorType
from relay_qext.op.arguments import require
from relay_qext.op.recurrent.sequence import batch_size, check_operand

GATES = ("input", "forget", "cell", "output")
INPUT, FORGET, CELL, OUTPUT = range(4)

DATA, PROJECTION_WEIGHTS, PROJECTION_BIAS, OUTPUT_STATE, CELL_STATE = 0, 16, 17, 18, 19
# By gate. The cell gate has no peephole.
INPUT_WEIGHTS = {gate: 1 + gate for gate in range(4)}
RECURRENT_WEIGHTS = {gate: 5 + gate for gate in range(4)}
PEEPHOLE_WEIGHTS = {INPUT: 9, FORGET: 10, OUTPUT: 11}
BIASES = {gate: 12 + gate for gate in range(4)}
NORM_WEIGHTS = {gate: 20 + gate for gate in range(4)}

_GROUPS = {
    "input weights": INPUT_WEIGHTS,
    "recurrent weights": RECURRENT_WEIGHTS,
    "peephole weights": PEEPHOLE_WEIGHTS,
    "bias": BIASES,
    "layer-norm weights": NORM_WEIGHTS,
}
ROLES = {
    DATA: "the input",
    PROJECTION_WEIGHTS: "the projection weights",
    PROJECTION_BIAS: "the projection bias",
    OUTPUT_STATE: "the output state",
    CELL_STATE: "the cell state",
    **{slot: f"the {GATES[gate]} gate's {noun}" for noun, group in _GROUPS.items() for gate, slot in group.items()},
}


@dataclass(frozen=True)
class LstmTypes:
    data: str  # also of the output state
    matrix: str
    peephole: str
    bias: str
    cell: str  # also of the layer-norm weights


INTEGER_TYPES = LstmTypes("int8", "int8", "int16", "int32", "int16")


@dataclass(frozen=True)
class LstmSizes:
    batch: int
    depth: int
    units: int
    width: int  # of the output, which differs from the units only with a projection

    @classmethod
    def of(
        cls, operands: Mapping[int, TensorType], time_major: bool, name: Callable[[int], str] = ROLES.__getitem__
    ) -> "LstmSizes":
        """Read the sizes from the data and the output gate's weights. `name` names an operand in an error."""
        ranks = {DATA: (2, 3), INPUT_WEIGHTS[OUTPUT]: (2,), RECURRENT_WEIGHTS[OUTPUT]: (1, 2)}
        for slot, allowed in ranks.items():
            require(slot in operands, f"it lacks {ROLES[slot]}")
            require(
                operands[slot].rank in allowed and operands[slot].size,
                f"{name(slot)} must have rank {' or '.join(map(str, allowed))} and not be empty, got {operands[slot]}",
            )
        data, weights, recurrent = (operands[slot].shape for slot in ranks)
        width = recurrent[-1] if PROJECTION_WEIGHTS in operands else weights[0]
        return cls(batch_size(data, time_major), data[-1], weights[0], width)

    def check(
        self,
        operands: Mapping[int, TensorType],
        types: LstmTypes,
        name: Callable[[int], str] = ROLES.__getitem__,
        diagonal: bool = False,
    ) -> None:
        """Every operand that the variant needs is there, with its shape. `diagonal` weights are float vectors."""
        batch, units, width = self.batch, self.units, self.width
        require(not diagonal or width == units, f"diagonal weights need {units} outputs, got {width}")
        expected = {
            DATA: (types.data, operands[DATA].shape),
            OUTPUT_STATE: (types.data, (batch, width)),
            CELL_STATE: (types.cell, (batch, units)),
        }
        groups = [
            (INPUT_WEIGHTS, types.matrix, (units, self.depth)),
            (RECURRENT_WEIGHTS, "float32", (units,)) if diagonal else (RECURRENT_WEIGHTS, types.matrix, (units, width)),
            (BIASES, types.bias, (units,)),
        ]
        for group, dtype in (PEEPHOLE_WEIGHTS, types.peephole), (NORM_WEIGHTS, types.cell):
            if any(slot in operands for slot in group.values()):
                groups.append((group, dtype, (units,)))
        for group, dtype, shape in groups:
            expected |= {group[gate]: (dtype, shape) for gate in gates_of(operands) if gate in group}
        if PROJECTION_WEIGHTS in operands or PROJECTION_BIAS in operands:
            expected[PROJECTION_WEIGHTS] = types.matrix, (width, units)
        if PROJECTION_BIAS in operands:
            expected[PROJECTION_BIAS] = types.bias, (width,)
        for slot, (dtype, sizes) in expected.items():
            require(slot in operands, f"it lacks {ROLES[slot]}")
            check_operand(operands[slot], [dtype], sizes, name(slot))
        # The interpreter overlooks a peephole for a coupled input gate.
        for slot in operands.keys() - expected.keys() - {PEEPHOLE_WEIGHTS[INPUT]}:
            raise OperatorError(f"it has {name(slot)}, but lacks {ROLES[INPUT_WEIGHTS[INPUT]]}")


def gates_of(operands: Mapping[int, object]) -> range:
    """Without weights of its own, the input gate is coupled to the forget gate (CIFG)."""
    return range(INPUT if INPUT_WEIGHTS[INPUT] in operands else FORGET, len(GATES))
