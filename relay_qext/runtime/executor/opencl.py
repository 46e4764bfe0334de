"""Runs a model's OpenCL kernels through pyopencl, since TVM's usual builds have no OpenCL runtime."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import TargetError
from relay_qext.runtime.executor.arena import CpuWorkspace
from relay_qext.runtime.executor.base import DeviceExecutor, Workspace
from relay_qext.runtime.manifest import EXACT_DIVISION, SUBNORMALS, Manifest, Slot

__all__ = ["OpenclExecutor"]


class OpenclExecutor(DeviceExecutor):
    code_member = "mod.cl"
    device_name = "cl"
    _program: "OpenclProgram | None" = None

    def new_workspace(self) -> Workspace:
        with self._lock:
            self._program = self._program or OpenclProgram(self.manifest, self.source, self.constants)
            return OpenclWorkspace(self.manifest, self._program, self.constants)


class OpenclProgram:
    """A model's kernels and constants on the device, which all its workspaces share."""

    def __init__(self, manifest: Manifest, source: str, constants: NDArray[np.uint8]) -> None:
        with _opencl("open an OpenCL device") as cl:
            self.context = _context()
            self.device = self.context.devices[0]
            if missing := sorted(set(manifest.device_features) - _features(self.device)):
                raise TargetError(f"the model needs {', '.join(missing)}, which {self.device.name!r} does not offer")
        options = ["-w"]
        if EXACT_DIVISION in manifest.device_features:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with _opencl(f"build the kernels for {self.device.name!r}") as cl:
            self.program = cl.Program(self.context, source).build(options, [self.device])
            self.constants = cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, 0, constants)


class OpenclWorkspace(CpuWorkspace):
    """An arena on the device, mirrored in this process's memory. Only inputs, outputs and state are copied over."""

    _library: OpenclProgram

    def bind_steps(self) -> list[Callable[[], object]]:
        """The first step also sends the inputs."""
        sent = (*self._manifest.inputs, *self._manifest.states)
        return [
            partial(self._transfer_and_launch, sent if index == 0 else (), [launch], fetched=())
            for index, launch in enumerate(self._launches)
        ]

    def _bind_run(self, memory: NDArray[np.uint8]) -> Callable[[], object]:
        manifest, program = self._manifest, self._library
        self._memory = memory
        self._launches: list[Callable[[], object]] = []
        with _opencl("prepare the kernels") as cl:
            self._queue = cl.CommandQueue(program.context, program.device)
            self._buffer = cl.Buffer(program.context, cl.mem_flags.READ_WRITE, memory.size)
            for launch in manifest.launches:
                kernel = cl.Kernel(program.program, launch.function)
                kernel.set_args(self._buffer, program.constants, np.int32(launch.table))
                global_size, local_size = (launch.groups * launch.group_size,), (launch.group_size,)
                self._launches.append(partial(cl.enqueue_nd_range_kernel, self._queue, kernel, global_size, local_size))
        sent = (*manifest.inputs, *manifest.states)
        fetched = (*manifest.outputs, *manifest.states, *([manifest.status] if manifest.status else []))
        return partial(self._transfer_and_launch, sent, self._launches, fetched)

    def _transfer_and_launch(
        self, sent: Sequence[Slot], launches: Sequence[Callable[[], object]], fetched: Sequence[Slot]
    ) -> None:
        with _opencl("run the kernels") as cl:
            for offset, content in self._regions(sent):
                cl.enqueue_copy(self._queue, self._buffer, content, dst_offset=offset)
            for launch in launches:
                launch()
            for offset, content in self._regions(fetched):
                cl.enqueue_copy(self._queue, content, self._buffer, src_offset=offset)
            self._queue.finish()

    def _regions(self, slots: Sequence[Slot]) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        for slot in slots:
            if size := math.prod(slot.tensor.shape) * np.dtype(slot.tensor.dtype).itemsize:
                yield slot.offset, self._memory[slot.offset : slot.offset + size]


@contextmanager
def _opencl(action: str) -> Iterator[Any]:
    """Yields pyopencl, and turns its errors into ours."""
    try:
        import pyopencl
    except ImportError:
        raise TargetError("running an OpenCL model needs pyopencl: pip install 'relay_qext[opencl]'") from None
    try:
        yield pyopencl
    except pyopencl.Error as error:
        lines = str(error).strip().splitlines()
        reason = next((line for line in lines if "error:" in line), lines[0])
        raise TargetError(f"cannot {action}: {reason}") from error


@cache
def _context() -> Any:
    """On the device that PYOPENCL_CTX names, and otherwise on the first."""
    import pyopencl

    return pyopencl.create_some_context(interactive=False)


def _features(device: Any) -> set[str]:
    import pyopencl

    features = set(device.extensions.split())
    if device.single_fp_config & pyopencl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        features.add(EXACT_DIVISION)
    if device.single_fp_config & pyopencl.device_fp_config.DENORM:
        features.add(SUBNORMALS)
    return features
