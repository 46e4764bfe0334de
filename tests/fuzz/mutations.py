"""Damage to a model file: to its bytes, or to one field at a time, which gets past the flatbuffer's own checks."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support.cases import CASES, MICRO_CASES, draw
from tests.support.model_builder import pack

_NAMES = sorted(CASES | MICRO_CASES)
_INTEGERS = [-(2**31), -129, -2, -1, 0, 0, 1, 1, 2, 3, 4, 7, 9, 17, 127, 255, 1000, 2**16, 2**30, 2**31 - 1]
_REALS = [np.nan, np.inf, -1.0, 0.0, 1e-42, 1e-30, 1e-9, 1.0, 300.0, 1e9, 3e38]
_PARAMETER_BYTES = 64  # a constant this short is probably a shape, an axis or a list of widths
_BYTE_SHARE = 0.15


def mutant(seed, number, families=None):
    """The name of a case, what was done to it, and the file. `families` limits how many cases are ever drawn."""
    rng = np.random.default_rng([seed, number])
    names = _NAMES[:: len(_NAMES) // families] if families else _NAMES
    name = names[rng.integers(len(names))]
    if rng.random() < _BYTE_SHARE:
        return name, "bytes", _damage_bytes(rng, draw(name))
    while True:
        model = schema.ModelT.InitFromPackedBuf(bytearray(draw(name)), 0)
        changes = [_change_a_field(rng, model) for _ in range(rng.choice([1, 1, 1, 2, 3]))]
        try:
            return name, "; ".join(changes), pack(model)
        except (TypeError, OverflowError):  # the value does not fit the field
            continue


def _damage_bytes(rng, content):
    if rng.random() < 0.1:
        return content[: rng.integers(len(content))]
    damaged = np.frombuffer(content, np.uint8).copy()
    damaged[rng.integers(8, len(content), 2)] = rng.integers(0, 256), rng.choice([0, 1, 4, 127, 255])
    return damaged.tobytes()


def _change_a_field(rng, model):
    """Each kind of field is as likely as any other, however many of it the model has."""
    by_name = {}
    for table, name in _fields(model):
        by_name.setdefault(name, []).append(table)
    name = rng.choice([*by_name, *(name for name in ("shape", "data", "scale") * 3 if name in by_name)])
    table = by_name[name][rng.integers(len(by_name[name]))]
    value = getattr(table, name)
    if name == "data" and len(value) <= _PARAMETER_BYTES and len(value) % 4 == 0:
        changed = _changed(rng, np.array(value, np.uint8).view(np.int32)).view(np.uint8)
    else:
        changed = _changed(rng, value)
    setattr(table, name, changed)
    return f"{type(table).__name__}.{name} = {str(changed)[:60]!r}"


def _fields(table):
    for name, value in vars(table).items():
        if value is not None and not isinstance(value, str | bytes):
            yield table, name
        for member in value if isinstance(value, list) else [value]:
            if hasattr(member, "Pack"):
                yield from _fields(member)


def _changed(rng, value):
    if isinstance(value, bool | np.bool_):
        return not value
    if isinstance(value, int | np.integer):
        return int(value) + int(rng.choice([-1, 1])) if rng.random() < 0.4 else int(rng.choice(_INTEGERS))
    if isinstance(value, float | np.floating):
        return float(rng.choice(_REALS))
    if not isinstance(value, list | np.ndarray):
        return None
    members = list(value)
    if members:
        position, action = rng.integers(len(members)), rng.random()
        if action < 0.65 and isinstance(value, np.ndarray):
            members[position] = np.array(_changed(rng, members[position])).astype(value.dtype)
        elif action < 0.75:
            members.insert(rng.integers(len(members)), members.pop(position))
        elif action < 0.85:
            members.insert(position, members[position])
        else:
            members = members[:position] + members[position + 1 :] if action < 0.95 else []
    return np.array(members, value.dtype) if isinstance(value, np.ndarray) else members
