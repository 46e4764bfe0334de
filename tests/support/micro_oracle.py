"""TFLite Micro's own wheel, which defines the right answer for `arithmetic="micro"`."""

from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro.runtime import Interpreter

_ARENA_BYTES = 1 << 25


def run_micro(model_bytes, feeds):
    """As `run_reference`. A model that it cannot run raises RuntimeError, or aborts the process."""
    interpreter = Interpreter.from_bytes(model_bytes, arena_size=_ARENA_BYTES)
    output_count = schema.Model.GetRootAs(model_bytes).Subgraphs(0).OutputsLength()
    results = []
    for feed in feeds:
        for index, array in enumerate(feed):
            interpreter.set_input(array, index)
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in range(output_count)])
    return results
