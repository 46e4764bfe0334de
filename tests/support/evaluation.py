"""Running a model's canonical form in NumPy, which takes no compile and so suits wide sweeps."""

import numpy as np

from relay_qext.frontend.arithmetic import ARITHMETICS
from relay_qext.frontend.converter import convert_file
from relay_qext.frontend.reader import read_model
from relay_qext.transform.interface import Interface


def evaluator(content, arithmetic="reference"):
    """A function like `Model.run`, which carries the state from call to call."""
    graph = convert_file(read_model(content), arithmetic=ARITHMETICS[arithmetic])
    state = list(Interface.of(graph).initial_values)

    def run(*feed):
        with np.errstate(all="ignore"):
            results = [np.asarray(value) for value in graph.apply([*feed, *state])]
        count = len(results) - len(state)
        state[:] = results[count:]
        return results[:count]

    return run
