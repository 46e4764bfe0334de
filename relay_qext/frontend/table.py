"""The converters of TFLite operators, by name. Builtin operators and custom ones each have a table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from relay_qext.frontend.layer import Layer
from relay_qext.frontend.reader.records import OperatorRecord
from relay_qext.frontend.reader.schema import builtin_names
from relay_qext.frontend.reader.versions import newest_version
from relay_qext.graph import Array

# Returns the layer's output, or a list if it has several.
Converter = Callable[[Layer], Array]


@dataclass(frozen=True)
class Entry:
    """A converter, and what is checked before it is called. `converts` explains the fields."""

    convert: Converter
    types: tuple[str, ...]
    data_input: int
    required_inputs: int
    note: str
    formats: Mapping[int, str]
    version: int
    deferred_input: int | None


BUILTIN_TABLE: dict[str, Entry] = {}
CUSTOM_TABLE: dict[str, Entry] = {}


def converts(
    *names: str,
    custom: bool = False,
    types: str = "",
    inputs: int = 1,
    data_input: int = 0,
    note: str = "",
    formats: Mapping[int, str] | None = None,
    version: int | None = None,
    deferred_input: int | None = None,
) -> Callable[[Converter], Converter]:
    """Register a function as the converter of these TFLite operators, in place of any that they had.

    `names` are the schema's names of builtin operators, or with `custom` the codes of custom operators.
    `inputs` is how many leading inputs a layer must have. `types` lists, with spaces between them, the types that
    input number `data_input` may have; by default it may have any. `note` goes into the docs' list of operators.
    `formats` lists, by input number, which of "blockwise", "int2" and "uint4" it takes, besides any in `types`.
    `version` is the newest version of the operator that the converter knows. By default that is LiteRT 2.4.1's for a
    builtin operator, and 1 for a custom one.
    Input number `deferred_input` may be a `Deferred`, if it is a large constant, in place of an array.
    """
    _check_names(names, custom)
    table = CUSTOM_TABLE if custom else BUILTIN_TABLE

    def register(convert: Converter) -> Converter:
        for name in names:
            newest = version or (1 if custom else newest_version(name))
            table[name] = Entry(
                convert, tuple(types.split()), data_input, inputs, note, formats or {}, newest, deferred_input
            )
        return convert

    return register


def find_entry(operator: OperatorRecord) -> Entry | None:
    table = CUSTOM_TABLE if operator.is_custom else BUILTIN_TABLE
    return table.get(operator.name)


def _check_names(names: tuple[str, ...], custom: bool) -> None:
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError('converts needs the name of an operator, as in @converts("MySwish", custom=True)')
    for name in names:
        if not custom and (name == "CUSTOM" or name not in builtin_names()):
            raise ValueError(
                f"{name!r} is not a builtin TFLite operator; for a custom operator, give its code and custom=True"
            )
