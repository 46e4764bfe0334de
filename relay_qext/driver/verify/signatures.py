"""Which signatures a check covers, and which of the user's shapes belong to each."""

from collections.abc import Sequence
from dataclasses import replace

from relay_qext.driver.compiler import CompileOptions
from relay_qext.errors import InputError
from relay_qext.frontend.converter import select_subgraph
from relay_qext.frontend.reader.records import ModelFile, TensorRecord
from relay_qext.frontend.reader.validation import quoted

__all__ = ["options_by_signature"]


def options_by_signature(file: ModelFile, options: CompileOptions) -> list[CompileOptions]:
    """The options for the signature that was picked, or else for each subgraph that users can run.

    A shape goes to each input of its name whose open dimensions allow it, or to the first if none does.
    """
    keys: dict[int, str | None] = {0: None} | {index: key for key, index in file.signatures.items()}
    if options.signature is not None or len(keys) == 1:
        return [options]
    inputs = [(key, tensor) for key in keys.values() for tensor in select_subgraph(file, key).inputs]
    shapes: dict[str | None, dict[str, Sequence[int]]] = {key: {} for key in keys.values()}
    for name, shape in (options.shape_dict or {}).items():
        named = [(key, tensor) for key, tensor in inputs if tensor.name == name]
        if not named:
            known = ", ".join(dict.fromkeys(quoted(tensor.name) for _, tensor in inputs))
            raise InputError(f"the model has no input {quoted(name)}; its inputs are {known}")
        for key, _ in [(key, tensor) for key, tensor in named if _allows(tensor, shape)] or named[:1]:
            shapes[key][name] = shape
    return [replace(options, signature=key, shape_dict=shapes[key]) for key in keys.values()]


def _allows(tensor: TensorRecord, shape: Sequence[int]) -> bool:
    declared = tensor.shape_signature
    return len(declared) == len(shape) and all(size in (-1, given) for size, given in zip(declared, shape, strict=True))
