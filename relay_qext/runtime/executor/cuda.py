"""Runs a model's CUDA kernels through CuPy, which has what TVM's runtime lacks: graphs, and pooled DLPack arrays."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_void_p
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import InputError, TargetError
from relay_qext.runtime.executor.base import DeviceExecutor, Workspace
from relay_qext.runtime.executor.status import raise_failure
from relay_qext.runtime.inputs import check_type, conform, order_inputs
from relay_qext.runtime.manifest import CONSTANTS, TENSOR_CORES, Launch, Manifest, Slot, TensorInfo

__all__ = ["CudaExecutor"]

_GPU_DEVICE_TYPES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged
_FIRST_CAPABILITY_WITH_TENSOR_CORES = 80
_FIRST_CAPABILITY_WITH_DEPENDENT_LAUNCHES = 90


class CudaExecutor(DeviceExecutor):
    code_member = "mod.cu"
    device_name = "cuda"
    _program: "CudaProgram | None" = None

    def new_workspace(self) -> Workspace:
        with self._lock:
            self._program = self._program or CudaProgram(self.manifest, self.source, self.constants)
            return CudaWorkspace(self.manifest, self._program)


class CudaProgram:
    """A model's kernels and constants on the current GPU, which all its workspaces share."""

    def __init__(self, manifest: Manifest, source: str, constants: NDArray[np.uint8]) -> None:
        from relay_qext.runtime.executor.nvrtc import compile_for_gpu  # its imports would slow every other start

        with _cuda("open a CUDA device") as cupy:
            self.device = cupy.cuda.Device()
            capability = int(self.device.compute_capability)
            self.constants = cupy.asarray(constants)
            self.device.synchronize()
        if TENSOR_CORES in manifest.device_features and capability < _FIRST_CAPABILITY_WITH_TENSOR_CORES:
            raise TargetError(
                f"the model needs {TENSOR_CORES}, and this GPU is sm_{capability}; "
                f"compile it for 'cuda -arch=sm_{capability}'"
            )
        with _cuda("build the kernels") as cupy:
            self._overlaps_kernels = capability >= _FIRST_CAPABILITY_WITH_DEPENDENT_LAUNCHES
            self.module = cupy.cuda.Module()
            self.module.load(compile_for_gpu(cupy, source, capability))

    def bind(self, launch: Launch, arena: int) -> Callable[..., None]:
        """A call that queues one kernel over the arena at this address. CuPy's own cannot let it start early."""
        from cuda.bindings import driver

        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.groups, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = launch.group_size, 1, 1
        if launch.may_start_early and self._overlaps_kernels:
            attribute = driver.CUlaunchAttribute()
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [attribute], 1
        constants = self.constants.data.ptr
        addresses = tuple((constants if buffer == CONSTANTS else arena) + offset for buffer, offset in launch.arguments)
        function = driver.CUfunction(self.module.get_function(launch.function).ptr)

        def queue(stream: Any) -> None:
            config.hStream = driver.CUstream(stream.ptr)
            (status,) = driver.cuLaunchKernelEx(config, function, (addresses, (c_void_p,) * len(addresses)), 0)
            if status != driver.CUresult.CUDA_SUCCESS:
                raise RuntimeError(f"{status.name} in {launch.function}")

        return queue


class CudaWorkspace:
    """An arena on the GPU, and the graph of launches over it. Work is queued on CuPy's current stream."""

    def __init__(self, manifest: Manifest, program: CudaProgram) -> None:
        self._manifest, self._program = manifest, program
        self._tensors = [slot.tensor for slot in manifest.inputs]
        # Inputs on the GPU whose copies are still queued, each list with the event that marks the copies' end.
        self._held_inputs: deque[tuple[Any, list[Any]]] = deque()
        with _cuda("prepare the model") as cupy, program.device:
            self._cupy = cupy
            self._memory = cupy.cuda.alloc(manifest.arena_bytes)
            self._inputs = [self._view(slot) for slot in manifest.inputs]
            self._outputs = [self._view(slot) for slot in manifest.outputs]
            self._states = [self._view(slot) for slot in manifest.states]
            self._status = self._view(manifest.status) if manifest.status else None
            self._launches = [program.bind(launch, self._memory.ptr) for launch in manifest.launches]
            recorder = cupy.cuda.Stream(non_blocking=True)
            recorder.begin_capture()
            for launch in self._launches:
                launch(stream=recorder)
            self._graph = recorder.end_capture()
            self._work_done = cupy.cuda.Event(disable_timing=True)
        # Wait for the queued work before the arena that it uses is freed.
        weakref.finalize(self, self._work_done.synchronize).atexit = False
        self.reset()

    @property
    def states(self) -> list[NDArray[Any]]:
        with self._queue("read the state"):
            return [state.get() for state in self._states]

    def reset(self) -> None:
        with self._queue("reset the state") as stream:
            for state, slot in zip(self._states, self._manifest.states, strict=True):
                assert slot.initial_offset is not None
                state.data.copy_from_device_async(
                    self._program.constants.data + slot.initial_offset, state.nbytes, stream
                )

    def write_states(self, values: Sequence[NDArray[Any]]) -> None:
        with self._queue("write the state"):
            for state, value in zip(self._states, values, strict=True):
                state.set(value)

    def infer(self, arrays: Sequence[Any]) -> list[Any]:
        """If any input lies on the GPU, the outputs stay there, and the call returns before they are computed.

        A model with checks waits for its status all the same.
        """
        arrays = order_inputs(self._tensors, arrays)
        with self._queue("run the model") as stream:
            has_gpu_input = self._send(arrays, stream)
            self._graph.launch(stream)
            if self._status is not None:
                raise_failure(self._manifest, int(self._status.get()))
            if not has_gpu_input:
                return [output.get() for output in self._outputs]
            copies = [self._cupy.ndarray(output.shape, output.dtype) for output in self._outputs]
            for copy, output in zip(copies, self._outputs, strict=True):
                copy.data.copy_from_device_async(output.data, output.nbytes, stream)
            return copies

    def store(self, arrays: Sequence[Any]) -> None:
        self._wait_for(partial(self._send, arrays))

    def execute(self) -> None:
        self._wait_for(self._graph.launch)

    def bind_steps(self) -> list[Callable[[], object]]:
        return [partial(self._wait_for, launch) for launch in self._launches]

    def _wait_for(self, work: Callable[..., object]) -> None:
        with self._queue("run the model") as stream:
            work(stream=stream)
            stream.synchronize()

    @contextmanager
    def _queue(self, action: str) -> Iterator[Any]:
        """Yields the current stream, ordered after this workspace's earlier work, which may be on another stream."""
        with _cuda(action) as cupy, self._program.device:
            stream = cupy.cuda.get_current_stream()
            stream.wait_event(self._work_done)
            try:
                yield stream
            finally:
                self._work_done.record(stream)

    def _send(self, arrays: Sequence[Any], stream: Any) -> bool:
        """Queue the copies of the inputs into the arena, and return whether any input lies on the GPU.

        We keep a reference to such an input until its copy is done, so that its memory is not reused before then.
        """
        sources = list(map(self._checked, self._tensors, arrays))
        for view, source in zip(self._inputs, sources, strict=True):
            if isinstance(source, np.ndarray):
                view.set(np.asarray(source, order="C"))
            elif source.flags.c_contiguous:
                view.data.copy_from_device_async(source.data, view.nbytes, stream)
            else:
                view[...] = source
        while self._held_inputs and self._held_inputs[0][0].done:
            self._held_inputs.popleft()
        if gpu_inputs := [source for source in sources if not isinstance(source, np.ndarray)]:
            self._held_inputs.append((stream.record(), gpu_inputs))
        return bool(gpu_inputs)

    def _checked(self, tensor: TensorInfo, value: Any) -> Any:
        device_type, device = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, None)
        if device_type not in _GPU_DEVICE_TYPES:
            return conform(tensor, value)
        if device != self._program.device.id:
            raise InputError(f"input {tensor.name!r} lies on GPU {device}, and the model on {self._program.device.id}")
        try:
            array = self._cupy.from_dlpack(value)
        except (BufferError, TypeError, ValueError) as error:
            raise InputError(f"input {tensor.name!r} cannot be read through DLPack: {error}") from None
        check_type(tensor, array)
        return array

    def _view(self, slot: Slot) -> Any:
        return self._cupy.ndarray(slot.tensor.shape, slot.tensor.dtype, self._memory + slot.offset)


@contextmanager
def _cuda(action: str) -> Iterator[Any]:
    """Yields CuPy, and turns its errors into ours."""
    try:
        import cuda.bindings  # noqa: F401 (it launches the kernels)
        import cupy
    except ImportError:
        raise TargetError(
            "running a CUDA model needs an NVIDIA GPU, its driver, CuPy and cuda-bindings: "
            "pip install 'relay_qext[cuda]'"
        ) from None
    try:
        yield cupy
    except (RuntimeError, MemoryError, cupy.cuda.compiler.CompileException) as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        reason = next((line for line in lines if "error" in line), lines[0])
        raise TargetError(f"cannot {action}: {reason}") from error
