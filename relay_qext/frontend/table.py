"""The converter's table: one entry for each TFLite operator."""

from collections.abc import Callable
from dataclasses import dataclass

from relay_qext.frontend.layer import Layer
from relay_qext.graph import Array

Converter = Callable[[Layer], Array]


@dataclass(frozen=True)
class Entry:
    convert: Converter  # gives the output, or a list if there are several
    types: tuple[str, ...]  # that the data input may have; empty for any
    data_input: int
    least_inputs: int
    note: str  # for the list of operators in the docs


TABLE: dict[str, Entry] = {}


def converts(
    *names: str, types: str = "", inputs: int = 1, data_input: int = 0, note: str = ""
) -> Callable[[Converter], Converter]:
    """Enter a function in the table. `inputs` is how many leading inputs the operator cannot do without."""

    def enter(convert: Converter) -> Converter:
        TABLE.update(dict.fromkeys(names, Entry(convert, tuple(types.split()), data_input, inputs, note)))
        return convert

    return enter
