"""Small models with random shapes and scales, one module per operator family.

Each module has a table `CASES`, and may have a table `REFUSED` of models on which the interpreter raises or
aborts. `MICRO_CASES` holds those that only TFLite Micro runs.
A table maps a name to a function from a NumPy generator to a model: an operator, a list of them, a Graph,
or a tuple of subgraphs. The tables are collected here under the keys "module__name".

The builders behind the tables take `source`, which is a type name or an earlier layer's output, and draw
whichever sizes they are not given:

    first = conv(rng, "int8", 3, 8, size=(9, 9), activation="RELU6")
    second = pool(rng, "MAX_POOL_2D", first.output, kernel=(2, 2), stride=(2, 2))
    content = serialize([first, second, dense(rng, second.output, units=10)])
"""

import importlib
import pkgutil
import zlib
from functools import cache

import numpy as np

from tests.support.model_builder import serialize
from tests.support.oracle import random_inputs, run_reference

_ATTEMPTS = 20
_INVOCATIONS = 8
_MIN_DISTINCT_VALUES = 32
_MAX_COMMONEST_SHARE = 0.75
_MAX_SATURATED_SHARE = 0.25


def _collect(table_name):
    return {
        f"{module.name}__{name}": make
        for module in pkgutil.iter_modules(__path__)
        for name, make in getattr(importlib.import_module(f"{__name__}.{module.name}"), table_name, {}).items()
    }


CASES = _collect("CASES")
REFUSED = _collect("REFUSED")
MICRO_CASES = _collect("MICRO_CASES")


@cache
def draw(name, seed=0):
    """The file of a case, drawn again while its output is flat or saturated. Only those of `CASES` are run."""
    make = (CASES | MICRO_CASES | REFUSED)[name]
    for attempt in range(_ATTEMPTS):
        model = make(np.random.default_rng([seed, zlib.crc32(name.encode()), attempt]))
        content = serialize(*model) if isinstance(model, tuple) else serialize(model)
        if name in REFUSED or name in MICRO_CASES or _is_lively(content):
            return content
    raise RuntimeError(f"{name} gave a flat or saturated output in each of {_ATTEMPTS} draws")


def _is_lively(content):
    rng = np.random.default_rng(0)
    results = run_reference(content, [random_inputs(content, rng) for _ in range(_INVOCATIONS)])
    return all(_is_varied(np.stack(outputs)) for outputs in zip(*results, strict=True))


def _is_varied(values):
    """Only 8 and 16-bit outputs are judged, since truth values, indices and shapes take few values by nature."""
    if values.dtype.name not in ("int8", "uint8", "int16") or values.size == 0:
        return True
    counts, limits = np.unique(values, return_counts=True)[1], np.iinfo(values.dtype)
    return (
        len(counts) >= min(_MIN_DISTINCT_VALUES, values.size // 4)
        and counts.max() / values.size <= _MAX_COMMONEST_SHARE
        and np.isin(values, (limits.min, limits.max)).mean() <= _MAX_SATURATED_SHARE
    )
