"""The oracle of each arithmetic. A runtime is an optional extra, and runs in a child process."""

import importlib.util
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.driver.verify.child import start_child
from relay_qext.driver.verify.copies import with_inputs, with_outputs, with_subgraph_at, without_memory_plan
from relay_qext.driver.verify.oracle import NoReferenceError, Oracle, Runner, Tensors
from relay_qext.errors import Error
from relay_qext.frontend.arithmetic import arithmetic_named
from relay_qext.frontend.exposure import initializing_operators
from relay_qext.frontend.reader.constants import as_real
from relay_qext.frontend.reader.records import ModelFile, SubgraphRecord, TensorRecord
from relay_qext.frontend.reader.validation import called_subgraphs

__all__ = ["ORACLES", "oracle_for"]


class _Runtime(ABC):
    module: str
    installation: str  # what is needed, and how to get it
    shows_a_copy = False

    def require(self) -> None:
        if importlib.util.find_spec(self.module) is None:
            raise Error(f"verify needs {self.installation}")

    @abstractmethod
    def session(self, file: ModelFile, subgraph: SubgraphRecord, wanted: list[TensorRecord]) -> tuple[Any, ...]:
        """The name of a class in `interpreter.py`, and its arguments."""

    @contextmanager
    def start(self, file: ModelFile, subgraph: SubgraphRecord, wanted: Iterable[TensorRecord]) -> Iterator[Runner]:
        def run(inputs: Sequence[NDArray[Any]]) -> Tensors:
            pairs = zip(subgraph.inputs, inputs, strict=True)
            answer = ask({tensor.index: np.array(array, order="C") for tensor, array in pairs})
            for output in subgraph.outputs:
                if all(output.shape) and output.index not in answer:
                    raise NoReferenceError(f"the interpreter gives no value for the output {output.name!r}")
            tensors = {subgraph.tensors[index]: as_real(array) for index, array in answer.items()}
            for queries in _scaled_in_place(subgraph):
                tensors.pop(queries, None)
            return _with_unused_slots_cleared(tensors, subgraph)

        with start_child() as ask:
            ask(self.session(file, subgraph, list(wanted)))
            yield run


class _ReferenceKernels(_Runtime):
    module = "ai_edge_litert"
    installation = "the LiteRT interpreter, which is the extra 'verify': pip install ai-edge-litert==2.4.1"

    def session(self, file: ModelFile, subgraph: SubgraphRecord, wanted: list[TensorRecord]) -> tuple[Any, ...]:
        resolver = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if _needs_optimized_kernels(file) else "BUILTIN_REF"
        return "LiteRT", file.content, resolver, subgraph.index, _initializers(file, subgraph), _indices(wanted)


class _DefaultInterpreter(_ReferenceKernels):
    """XNNPACK keeps inner tensors to itself, and asking LiteRT to preserve them may change what XNNPACK takes.

    So they become outputs of a copy of the file.
    """

    shows_a_copy = True

    def session(self, file: ModelFile, subgraph: SubgraphRecord, wanted: list[TensorRecord]) -> tuple[Any, ...]:
        # Unpacked weights, such as float16 ones, stay hidden: XNNPACK must still see them as constants.
        varying = _varying_tensors(subgraph)
        added = [tensor for tensor in wanted if tensor in varying and tensor not in subgraph.outputs]
        shown = [*subgraph.outputs, *added, *(tensor for tensor in wanted if tensor.is_variable)]
        content, initializers = with_outputs(file.content, subgraph, added), _initializers(file, subgraph)
        if not _is_signature(file, subgraph):  # its callers would not take the added outputs
            kept = _reached(file, [subgraph.index, *initializers])
            content = with_subgraph_at(content, subgraph, set(range(len(file.subgraphs))) - kept)
        return "LiteRT", content, "AUTO", subgraph.index, initializers, _indices(shown)


class _Micro(_Runtime):
    """It runs only the first subgraph, so any other takes that place in a copy of the file."""

    module = "tflite_micro"
    installation = "TFLite Micro, which is the extra 'micro': pip install tflite-micro==0.dev20261023182759"

    def session(self, file: ModelFile, subgraph: SubgraphRecord, wanted: list[TensorRecord]) -> tuple[Any, ...]:
        cleared = _partly_written(subgraph)
        content = with_inputs(without_memory_plan(file.content), subgraph, cleared)
        if subgraph.index != 0:
            reached = _reached(file, [subgraph.index])
            has_variables = any(tensor.dtype == "resource" for tensor in subgraph.tensors)
            if 0 in reached or (has_variables and _initializers(file, subgraph)):
                raise NoReferenceError(f"TFLite Micro cannot run subgraph {subgraph.index} without the first")
            content = with_subgraph_at(content, subgraph, set(range(len(file.subgraphs))) - reached)
        tensors = subgraph.inputs, cleared, subgraph.outputs, wanted
        return "Micro", content, _arena_bytes(file), *map(_indices, tensors)


ORACLES: dict[str, Oracle] = {"reference": _ReferenceKernels(), "xnnpack": _DefaultInterpreter(), "micro": _Micro()}


def oracle_for(arithmetic: str) -> Oracle:
    return ORACLES[arithmetic_named(arithmetic).name]


def _needs_optimized_kernels(file: ModelFile) -> bool:
    """The reference kernels refuse a dense layer whose blockwise weights have a block size, but no block shape."""
    operators = (operator for subgraph in file.subgraphs for operator in subgraph.operators)
    operands = (tensor for operator in operators if operator.builtin == "FULLY_CONNECTED" for tensor in operator.inputs)
    return any(tensor and tensor.blocks and not tensor.blocks.has_block_shape for tensor in operands)


def _indices(tensors: Iterable[TensorRecord]) -> list[int]:
    return [tensor.index for tensor in tensors]


def _is_signature(file: ModelFile, subgraph: SubgraphRecord) -> bool:
    return subgraph.index in (0, *file.signatures.values())


def _initializers(file: ModelFile, subgraph: SubgraphRecord) -> list[int]:
    """The subgraphs to run first. A signature runs its own, and a called subgraph relies on its caller's."""
    operators = [] if _is_signature(file, subgraph) else initializing_operators(file)
    return sorted({operator.options["init_subgraph_index"] for operator in operators})


def _reached(file: ModelFile, roots: Sequence[int]) -> set[int]:
    """These subgraphs, and all that they call."""
    reached = list(roots)
    for index in reached:  # the list grows as it is walked
        callees = {callee for operator in file.subgraphs[index].operators for callee in called_subgraphs(operator)}
        reached += callees.difference(reached)
    return set(reached)


def _varying_tensors(subgraph: SubgraphRecord) -> set[TensorRecord]:
    """The layers' results, without those that only unpack constants."""
    constants = {tensor for tensor in subgraph.tensors if tensor.data is not None}
    for operator in subgraph.operators:
        if operator.builtin in ("DENSIFY", "DEQUANTIZE") and constants.issuperset(operator.inputs):
            constants.update(operator.outputs)
    results = {tensor for operator in subgraph.operators for tensor in operator.outputs if not tensor.is_variable}
    return results - constants


def _partly_written(subgraph: SubgraphRecord) -> list[TensorRecord]:
    """The results of which TFLite Micro may leave some or all as it finds them. Ours start at 0."""
    names = "CIRCULAR_BUFFER", "SignalEnergy", "SignalFramer", "SignalStacker"
    operators = [operator for operator in subgraph.operators if operator.name in names]
    results = [operator.outputs[0] for operator in operators]
    if any(operator.name == "CIRCULAR_BUFFER" for operator in operators):  # it may end a run early
        results += [
            tensor for operator in subgraph.operators for tensor in operator.outputs if tensor in subgraph.outputs
        ]
    return [tensor for tensor in dict.fromkeys(results) if not tensor.is_variable]


def _scaled_in_place(subgraph: SubgraphRecord) -> set[TensorRecord]:
    """The inner tensors that LiteRT's attention kernel takes as queries, and overwrites."""
    operators = [operator for operator in subgraph.operators if operator.name == "odml.scaled_dot_product_attention"]
    return {tensor for operator in operators for tensor in operator.inputs[:1] if tensor} - set(subgraph.outputs)


def _arena_bytes(file: ModelFile) -> int:
    """Room for every tensor at once, and for the kernels' scratch. Pages that stay untouched cost nothing."""
    elements = sum(math.prod(tensor.shape) + 64 for subgraph in file.subgraphs for tensor in subgraph.tensors)
    return min(32 * elements + 2**24, 2**31 - 1)  # its offsets are int32


def _with_unused_slots_cleared(tensors: Tensors, subgraph: SubgraphRecord) -> Tensors:
    """Zero the detection slots that no detection fills, as we do. The interpreter leaves them uninitialized."""
    for operator in subgraph.operators:
        if operator.name == "TFLite_Detection_PostProcess" and all(output in tensors for output in operator.outputs):
            *results, count = operator.outputs
            options = operator.options
            slots = np.arange(tensors[results[0]].shape[1])
            width = 1 if options.get("use_regular_nms") else int(options["max_classes_per_detection"])
            unused = (slots // width >= tensors[count][0]) | (slots % width >= options["num_classes"])
            for result in results:
                tensors[result] = tensors[result].copy()
                tensors[result][:, unused] = 0
    return tensors
