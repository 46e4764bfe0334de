"""One subgraph's tensors, through LiteRT's cycle of resizing, allocating and invoking, with its exception types."""

import copy
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from mmap import mmap
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from relay_qext.errors import Error
from relay_qext.interpreter.program import Program, Resources
from relay_qext.interpreter.records import Shape
from relay_qext.interpreter.source import Source
from relay_qext.runtime.executor.base import Inference

_LOADED_PROGRAMS = 16  # for each subgraph; code for other shapes is read from the cache again


class Subgraph:
    """`run` and the two tables below serve the calls that an application makes for every inference."""

    def __init__(self, source: Source, index: int, threads: int, resources: Resources, compresses: bool) -> None:
        self.description = source.description.subgraphs[index]
        self.run: Inference = _not_allocated
        self.copiers: dict[int, Callable[[], Any]] = {}  # by tensor, what `get` would do
        self.inputs: dict[int, tuple[np.dtype[Any], Shape, mmap]] = {}  # by tensor, what `set` would check and write
        self._source, self._index = source, index
        self._compresses_zero_points = compresses
        self._shapes: dict[int, Shape] = {}  # where they differ from the file's
        self._arrays: dict[int, NDArray[Any]] = {}
        self._program: Program | None = None
        self._load = lru_cache(_LOADED_PROGRAMS)(partial(_load_program, source, index, threads, resources))

    def shape(self, index: int) -> Shape:
        return self._shapes.get(index, self.description.tensors[index].shape)

    def details(self, index: int) -> dict[str, Any]:
        tensor, shape = self.description.tensors[index], self.shape(index)
        if tensor.dtype is None:
            raise ValueError(f"{self._label(index)} has a type that NumPy lacks")
        scales, zero_points = tensor.scales, tensor.zero_points
        is_affine = tensor.block_size is None and zero_points.size > 0
        if self._compresses_zero_points and is_affine and (zero_points == zero_points[0]).all():
            zero_points = zero_points[:1]
        return {
            "name": tensor.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
            "dtype": tensor.dtype,
            "quantization": (scales.item(), zero_points.item(0)) if is_affine and scales.size == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": scales.copy(),
                "zero_points": zero_points.copy(),
                "quantized_dimension": tensor.quantized_dimension,
                "block_size": tensor.block_size or 0,
            },
            "sparsity_parameters": copy.deepcopy(tensor.sparsity) if tensor.sparsity else {},
        }

    def resize(self, index: int, shape: Shape, strict: bool = False) -> None:
        """Only an input's new shape counts. `allocate` computes the others."""
        index = self._checked(index, RuntimeError)
        tensor, current = self.description.tensors[index], self.shape(index)
        if strict:
            signature = tensor.shape_signature or current
            if len(shape) != len(current) or any(
                fixed not in (-1, size) for fixed, size in zip(signature, shape, strict=False)
            ):
                raise RuntimeError(
                    f"a strict resize of {self._label(index)} may change only the -1s of {list(signature)}, "
                    f"got {list(shape)}"
                )
        if shape == current and (index in self._arrays or tensor.is_constant):
            return
        self.run = _not_allocated
        if tensor.is_constant or min(shape, default=0) < 0:
            raise RuntimeError(f"{self._label(index)} cannot take the shape {list(shape)}")
        self._shapes[index] = shape
        for table in self._arrays, self.copiers, self.inputs:
            table.pop(index, None)

    def allocate(self) -> None:
        if self.run is not _not_allocated:
            return
        try:
            program = self._load(tuple(map(self.shape, self.description.inputs)))
        except Error as error:
            raise RuntimeError(str(error)) from error
        program.reset_variables()
        for index in self.inputs:  # those that were not resized keep their values
            program.arrays[index][...] = self._arrays[index]
        self._program, self.run = program, program.run
        self._shapes, self._arrays = dict(program.shapes), dict(program.arrays)
        self.copiers = {index: array.copy for index, array in self._arrays.items() if array.ndim}
        self.inputs = {
            index: (array.dtype, array.shape, program.memories[index])
            for index, array in self._arrays.items()
            if index in program.memories and array.size
        }

    def reset_variables(self) -> None:
        if self._program:
            self._program.reset_variables()
        elif any(tensor.is_variable for tensor in self.description.tensors):
            raise RuntimeError("the variables have no memory yet; call allocate_tensors() first")

    def get(self, index: int) -> Any:
        """A copy of the tensor. As in LiteRT, one without axes is a NumPy scalar."""
        return self.array(index).copy()[()]

    def set(self, index: int, value: Any) -> None:
        index = self._checked(index, ValueError)
        tensor, shape, value = self.description.tensors[index], self.shape(index), np.asarray(value)
        if tensor.is_constant:
            raise ValueError(f"cannot set {self._label(index)}: it is a constant, which is compiled into the code")
        if value.dtype.newbyteorder("=") != tensor.dtype or value.shape != shape:
            expected = f"{np.dtype(tensor.dtype).name}{list(shape)}"
            raise ValueError(f"{self._label(index)} must be {expected}, got {value.dtype.name}{list(value.shape)}")
        self.array(index)[...] = value

    def array(self, index: int) -> NDArray[Any]:
        """The tensor's own memory."""
        index = self._checked(index, ValueError)
        if index in self._arrays:
            return self._arrays[index]
        if self.description.tensors[index].is_constant:
            try:
                return self._source.constants[self._index][index]
            except Error as error:
                raise RuntimeError(str(error)) from error
        if self.run is _not_allocated:
            raise ValueError(f"{self._label(index)} has no memory yet; call allocate_tensors() first")
        raise ValueError(
            f"{self._label(index)} is not kept by the compiled code; "
            "experimental_preserve_all_tensors=True keeps the result of every layer"
        )

    def _checked(self, index: int, error_type: type[Exception]) -> int:
        index, count = operator.index(index), len(self.description.tensors)
        if not 0 <= index < count:
            raise error_type(f"there is no tensor {index}; the subgraph has {count}")
        return index

    def _label(self, index: int) -> str:
        return f"tensor {index} ({self.description.tensors[index].name!r})"


def _load_program(source: Source, index: int, threads: int, resources: Resources, shapes: tuple[Shape, ...]) -> Program:
    return Program(source.description.subgraphs[index], *source.compiled(index, shapes), threads, resources)


def _not_allocated(arrays: Sequence[Any]) -> NoReturn:
    raise RuntimeError("the model is not ready to run; call allocate_tensors() first, and again after a resize")
