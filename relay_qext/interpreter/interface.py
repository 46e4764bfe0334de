"""LiteRT's `Interpreter`: the same methods, arguments, results and exception types."""

import operator
import os
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike, NDArray

from relay_qext.errors import Error, ModelError, RunError, UnsupportedError
from relay_qext.interpreter.options import OpResolverType, arithmetic_of, refuse, thread_count
from relay_qext.interpreter.program import Resources
from relay_qext.interpreter.signature import SignatureRunner
from relay_qext.interpreter.source import Source, read_file
from relay_qext.interpreter.subgraph import Subgraph


class Interpreter:
    """Runs a TFLite model as compiled code. One thread at a time may use it.

    `allocate_tensors` compiles the model for the current input shapes, or finds that code in the cache.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Any = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        """The options about a delegate's clustering, fusion and profiling have no effect."""
        arithmetic, threads = arithmetic_of(experimental_op_resolver_type), thread_count(num_threads)
        if experimental_delegates:
            refuse("experimental_delegates", "the whole model is compiled for this CPU")
        if experimental_default_delegate_latest_features:
            refuse("experimental_default_delegate_latest_features", "no arithmetic gives its bytes")
        try:
            source = Source(_content(model_path, model_content), arithmetic, bool(experimental_preserve_all_tensors))
        except (ModelError, UnsupportedError) as error:
            raise ValueError(str(error)) from error
        except Error as error:
            raise RuntimeError(str(error)) from error
        self._compresses_zero_points = experimental_compress_quantization_zero_points
        resources = Resources()
        self._subgraphs = [
            Subgraph(source, index, threads, resources, self._compresses_zero_points)
            for index in range(len(source.description.subgraphs))
        ]
        self._main = self._subgraphs[0]
        self._signatures = source.description.signatures
        self._bases: dict[int, NDArray[Any]] = {}  # of the views that `tensor` has given, by the identity of the memory

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compresses_zero_points

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [*map(self._main.details, self._main.description.inputs)]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [*map(self._main.details, self._main.description.outputs)]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(index) for index, tensor in enumerate(subgraph.description.tensors) if tensor.dtype]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the file has exactly one signature."""
        if signature_key is None and len(self._signatures) == 1:
            (signature_key,) = self._signatures
        if signature_key is None or signature_key not in self._signatures:
            raise ValueError(f"signature_key must be one of {list(self._signatures)}, got {signature_key!r}")
        signature = self._signatures[signature_key]
        return SignatureRunner(self._subgraphs[signature.subgraph], signature)

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """With `strict`, only the dimensions that are -1 in the `shape_signature` may change."""
        self._check_no_views()
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ValueError(f"tensor_size must be a list of integers, got {tensor_size!r}")
        self._main.resize(input_index, tuple(shape.tolist()), strict)

    def allocate_tensors(self) -> None:
        self._check_no_views()
        self._bases.clear()
        self._main.allocate()

    def reset_all_variables(self) -> None:
        """Reset the variable tensors, such as an LSTM's state. As in LiteRT, resource variables keep their values."""
        self._main.reset_variables()

    # A small model runs in the time of a few Python calls, so the next three methods do the usual case themselves.

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        """Copy `value`, which must have exactly the tensor's dtype and shape."""
        if type(tensor_index) is int and type(value) is ndarray and (known := self._main.inputs.get(tensor_index)):
            dtype, shape, memory = known
            if value.dtype is dtype and value.shape == shape:
                try:
                    memory[:] = value  # type: ignore[call-overload, unused-ignore]
                    return
                except ValueError:  # it is not contiguous
                    pass
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        if self._bases:
            self._check_no_views()
        try:
            self._main.run(())
        except RunError as error:
            raise RuntimeError(str(error)) from error

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of an input, output, variable or constant; with `experimental_preserve_all_tensors`, of any result."""
        if type(tensor_index) is int and subgraph_index == 0 and (copy := self._main.copiers.get(tensor_index)):
            return copy()
        index = operator.index(tensor_index)
        return self._subgraph(subgraph_index).get(index)

    def tensor(self, tensor_index: int) -> Callable[[], Any]:
        """A function that gives a view of the tensor. No view may be alive during an invoke, resize or allocation."""

        def view() -> Any:
            array = self._main.array(tensor_index)
            if array.dtype.hasobject:
                return array.copy()
            if id(array) not in self._bases:
                # NumPy gives every view of a view the first array of the chain as its base, and a memoryview starts a
                # new chain. So this array's reference count counts the views and all their slices.
                self._bases[id(array)] = np.asarray(array.data)
            return self._bases[id(array)][()]

        return view

    def _check_no_views(self) -> None:
        for key in self._bases:
            if getrefcount(self._bases[key]) > 2:  # the table's reference, and the argument's
                raise RuntimeError(
                    "an array from tensor(), or a slice of one, still refers to the interpreter's memory; "
                    "keep the function that tensor() returns, and not its result"
                )

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= operator.index(index) < len(self._subgraphs):
            raise ValueError(f"there is no subgraph {index}; the model has {len(self._subgraphs)}")
        return self._subgraphs[index]


class InterpreterWithCustomOps(Interpreter):
    """An `Interpreter`, as long as it is given no registerers."""

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **arguments: Any) -> None:
        if custom_op_registerers:
            refuse("custom_op_registerers", "they add kernels to LiteRT; write a converter, and use qext.compile")
        super().__init__(**arguments)


def _content(path: str | os.PathLike[str] | None, content: bytes | None) -> bytes:
    if path and not content:
        return read_file(os.fspath(path))
    if path or not content:
        raise ValueError("give exactly one of model_path and model_content")
    if not isinstance(content, bytes):
        raise TypeError(f"model_content must be bytes, got {type(content).__name__}")
    return content
