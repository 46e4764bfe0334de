"""`compare`: build a model in two arithmetics with every layer exposed, and run both on the same inputs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.driver.compare.findings import Comparison, Divergence, Gap, TopClass
from relay_qext.driver.compiler import CompileOptions, compile_with
from relay_qext.driver.inspection.entries import LayerEntry
from relay_qext.driver.inspection.survey import Survey
from relay_qext.driver.names import counted
from relay_qext.driver.verify.inputs import Invocation, cautious_invocations, check_sampling, given_invocations
from relay_qext.driver.verify.mismatch import find_mismatch
from relay_qext.driver.verify.tolerance import EXACT
from relay_qext.errors import InputError, RunError
from relay_qext.frontend.arithmetic import Arithmetic, arithmetic_named
from relay_qext.frontend.converter import Shapes, select_subgraph
from relay_qext.frontend.exposure import Exposure
from relay_qext.frontend.reader import ModelSource, read_model
from relay_qext.frontend.reader.records import SubgraphRecord
from relay_qext.runtime import Model

__all__ = ["compare", "compare_with"]


def compare(
    source: ModelSource,
    first: str = "micro",
    second: str = "xnnpack",
    *,
    inputs: Any = None,
    seed: int = 0,
    runs: int = 16,
    shape_dict: Shapes | None = None,
    signature: str | None = None,
) -> Comparison:
    """Find the first layer in which two arithmetics differ on a TFLite model, and what that does to its outputs.

    The defaults compare a microcontroller with a laptop. `inputs`, `seed` and `runs` are as for `verify`.
    """
    options = CompileOptions(shape_dict=shape_dict, signature=signature)
    return compare_with(source, first, second, options, inputs=inputs, seed=seed, runs=runs)


def compare_with(
    source: ModelSource, first: str, second: str, options: CompileOptions, *, inputs: Any, seed: int, runs: int
) -> Comparison:
    check_sampling(seed, runs)
    arithmetics = arithmetic_named(first), arithmetic_named(second)
    file = read_model(source)
    subgraph = select_subgraph(file, options.signature)
    exposed = replace(options, inner_tensors=Exposure())
    models = [compile_with(file.content, replace(exposed, arithmetic=name)) for name in (first, second)]
    if inputs is None:
        tally = _run_on_made_up_inputs(models, subgraph, seed, runs)
    else:
        tally = _run(models, given_invocations(models[0], inputs, runs), len(subgraph.outputs))

    surveys = [Survey(file, options.shape_dict, options.signature, arithmetic) for arithmetic in arithmetics]
    layers = [next(each.layers for each in survey.subgraphs if each.index == subgraph.index) for survey in surveys]
    writers = {tensor.name: operator for operator in subgraph.operators for tensor in operator.outputs}
    differing = [name for name in writers if name in tally.first_runs]
    divergence = None
    if differing:
        # State carries a late layer's difference to the early layers of the next run.
        name = min(differing, key=tally.first_runs.__getitem__) if models[0].manifest.states else differing[0]
        operator = writers[name]
        roundings = layers[0][operator.index].rounding, layers[1][operator.index].rounding
        divergence = Divergence(operator.name, operator.index, roundings, tally.gaps[name])
    return Comparison(
        arithmetics=(first, second),
        runs=len(tally.classes),
        tensors=len(writers.keys() & tally.gaps.keys()),
        differing_tensors=len(differing),
        first=divergence,
        outputs=tuple(tally.gaps[tensor.name] for tensor in subgraph.outputs),
        top_classes=tuple(map(_top_class, zip(*tally.classes, strict=True))),
        notes=tuple(note for pair in zip(arithmetics, layers, strict=True) for note in _notes(*pair)),
    )


@dataclass
class _Tally:
    gaps: dict[str, Gap] = field(default_factory=dict)  # by the tensor's name
    first_runs: dict[str, int] = field(default_factory=dict)  # in which each tensor differs, if it does
    classes: list[list[NDArray[Any] | None]] = field(default_factory=list)  # by run and output


def _run_on_made_up_inputs(models: Sequence[Model], subgraph: SubgraphRecord, seed: int, runs: int) -> _Tally:
    for invocations in cautious_invocations(models[0], subgraph, seed, runs):
        with suppress(RunError):
            return _run(models, invocations, len(subgraph.outputs))
    raise InputError("the model stops on made-up inputs, so give your own")


def _run(models: Sequence[Model], invocations: Sequence[Invocation], output_count: int) -> _Tally:
    for model in models:
        model.reset()
    tally, names = _Tally(), [[tensor.name for tensor in model.outputs] for model in models]
    for run, inputs in enumerate(invocations):
        left, right = (
            dict(zip(each, model.run(*inputs), strict=True)) for each, model in zip(names, models, strict=True)
        )
        for name in left.keys() & right.keys():
            gap = tally.gaps.get(name, Gap(name, 0, 0, 0.0))
            if mismatch := find_mismatch(left[name], right[name], EXACT, None):
                gap = replace(gap, count=gap.count + mismatch.values, largest=max(gap.largest, mismatch.largest))
                tally.first_runs.setdefault(name, run)
            tally.gaps[name] = replace(gap, size=gap.size + left[name].size)
        tally.classes.append([_classes(left[name], right[name]) for name in names[0][:output_count]])
    return tally


def _classes(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any] | None:
    """The top class of each row in each arithmetic, with the shape [rows, 2]."""
    if not left.size or left.ndim == 0 or left.shape[-1] < 2 or left.dtype.kind not in "iuf":
        return None
    return np.stack([left.argmax(-1).ravel(), right.argmax(-1).ravel()], axis=-1)


def _top_class(by_run: Sequence[Any]) -> TopClass | None:
    if by_run[0] is None:
        return None
    classes = np.stack(by_run)
    changes = np.argwhere(classes[..., 0] != classes[..., 1])
    if not len(changes):
        return TopClass(0, classes[..., 0].size, None)
    run, row = changes[0].tolist()
    before, after = classes[run, row].tolist()
    return TopClass(len(changes), classes[..., 0].size, (run, before, after))


def _notes(arithmetic: Arithmetic, layers: Sequence[LayerEntry]) -> Iterator[str]:
    """Where our build is not what the runtime gives."""
    if missing := [layer.operator for layer in layers if not layer.in_runtime]:
        yield (
            f"{arithmetic.runtime} has no kernel for {counted(len(missing), 'layer')}, so the reference arithmetic "
            f"stands in: {', '.join(dict.fromkeys(missing))}"
        )
    for layer in layers:
        if layer.runtime_fault:
            place = f"operator {layer.index} ({layer.operator}) in {arithmetic.name}"
            yield f"{place} is computed as the file declares, but {layer.runtime_fault}"
