"""A subgraph's code for one set of input shapes, loaded, with the arrays that hold its tensors."""

import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import RunError
from relay_qext.interpreter.records import Compiled, Resource, SubgraphDescription
from relay_qext.runtime.executor.arena import CpuWorkspace
from relay_qext.runtime.executor.base import Inference
from relay_qext.runtime.executor.native import NativeExecutor


class Resources:
    """The resource variables of one file. A value stays in the arena that last used it, until another needs it."""

    def __init__(self) -> None:
        self.holder: object = None  # the views that all values were last moved to
        self._values: dict[Resource, NDArray[Any]] = {}

    def move_to(self, views: dict[Resource, NDArray[Any]], needs: frozenset[Resource]) -> None:
        if missing := needs - self._values.keys():
            raise RunError(f"the variable {min(missing)[1]!r} is read before anything has assigned it")
        for resource, view in views.items():
            value = self._values.get(resource, view)
            if (value.dtype, value.shape) != (view.dtype, view.shape):
                raise RunError(f"the variable {resource[1]!r} has another type in each of two signatures")
            view[...] = value
        self._values |= views
        self.holder = views


class Program:
    """`arrays` holds the tensors that can be read and written, by index, and `run(())` is one inference.

    Outputs and variables are views of the arena. Inputs have arrays of their own, which each run copies in: a run may
    overwrite its inputs, and their place may be an output's too, whereas LiteRT keeps both.
    """

    def __init__(
        self,
        subgraph: SubgraphDescription,
        compiled: Compiled,
        constants: NDArray[np.uint8],
        threads: int,
        resources: Resources,
    ) -> None:
        executor = NativeExecutor.load(compiled.manifest, constants, compiled.code, threads)
        workspace = CpuWorkspace(compiled.manifest, executor.library(), executor.constants)
        self.shapes = compiled.shapes
        self.arrays = {
            index: view.view(np.complex64)[..., 0] if subgraph.tensors[index].dtype is np.complex64 else view
            for index, view in zip(compiled.outputs, workspace.outputs, strict=True)
        }
        variables = {index: workspace.states[position] for index, position in compiled.variables.items()}
        inputs = list(zip(subgraph.inputs, workspace.inputs, strict=True))
        # A mapping takes an array's bytes in half the time of a NumPy assignment. It is private, as a fork expects.
        self.memories = {index: mmap.mmap(-1, view.nbytes or 1, mmap.MAP_PRIVATE) for index, view in inputs}
        self.arrays |= variables
        self.arrays |= {index: np.ndarray(view.shape, view.dtype, self.memories[index]) for index, view in inputs}

        shared = {resource: workspace.states[position] for resource, position in compiled.resources.items()}
        self._initial_values = [(view, view.copy()) for view in variables.values()]
        self.run = workspace.checked(_copy_and_run(workspace, [(view, self.arrays[index]) for index, view in inputs]))
        if shared:
            self.run = _with_resources(self.run, resources, shared, compiled.needs)

    def reset_variables(self) -> None:
        """Reset the subgraph's variable tensors. As in LiteRT, resource variables keep their values."""
        for view, initial in self._initial_values:
            view[...] = initial


def _raw_bytes(array: NDArray[Any]) -> memoryview:
    """Python copies between these in a third of the time that NumPy takes to begin."""
    return array.reshape(-1).view(np.uint8).data


def _copy_and_run(workspace: CpuWorkspace, inputs: Sequence[tuple[NDArray[Any], NDArray[Any]]]) -> Inference:
    copies = [(_raw_bytes(view), _raw_bytes(array)) for view, array in inputs]
    execute = workspace.execute

    def run(_: Sequence[Any]) -> list[NDArray[Any]]:
        for destination, source in copies:
            destination[:] = source
        execute()
        return []

    return run


def _with_resources(
    run: Inference, resources: Resources, views: dict[Resource, NDArray[Any]], needs: frozenset[Resource]
) -> Inference:
    def run_with_resources(arrays: Sequence[Any]) -> list[NDArray[Any]]:
        if resources.holder is not views:
            resources.move_to(views, needs)
        return run(arrays)

    return run_with_resources
