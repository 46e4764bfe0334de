"""`compile`: the converter, a sequence of the public passes, and TVM's code generator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm

from relay_qext import transform
from relay_qext.errors import InputError
from relay_qext.frontend.converter import Shapes, convert_file
from relay_qext.frontend.reader import read_model
from relay_qext.host import cuda, opencl
from relay_qext.host.c_source import generate_packed
from relay_qext.host.code_generation import generate_code
from relay_qext.host.dialect import statements
from relay_qext.host.interruption import interruptible
from relay_qext.host.target import Target, parse_target
from relay_qext.host.writer import write_module
from relay_qext.runtime import Model
from relay_qext.runtime.manifest import EXACT_DIVISION, TENSOR_CORES
from relay_qext.runtime.model import DeviceModel
from relay_qext.transform.link import linked_data
from relay_qext.transform.passes import Module
from relay_qext.transform.select_kernels import Progress


@dataclass(frozen=True)
class CompileOptions:
    target: Any = None
    shape_dict: Shapes | None = None
    signature: str | None = None
    inner_tensors: bool = False  # every tensor that a layer computes follows the outputs
    desired_layouts: Mapping[str, Sequence[str]] | None = None
    progress: Progress | None = None
    dump: Callable[[str, str], None] | None = None  # takes one of `dump_formats` and the text
    dump_formats: tuple[str, ...] = ()


def compile(
    source: Any, target: Any = None, *, shape_dict: Shapes | None = None, signature: str | None = None
) -> Model:
    """Compile a TFLite model, as a path or bytes, or an IRModule of the host. The default target is this CPU.

    `shape_dict` gives inputs new shapes, and `signature` selects a subgraph by its signature's key.
    """
    return compile_with(source, CompileOptions(target, shape_dict, signature))


@interruptible()
def compile_with(source: Any, options: CompileOptions) -> Model:
    target, progress = parse_target(options.target), options.progress or (lambda stage, done, total: None)
    progress("converting", 0, 1)
    module = prepare_module(source, options)
    passes = [transform.SelectKernels(target, progress=progress), transform.Link(target)]
    linked = tvm.transform.Sequential(passes, name="qext.compile")(module)
    dump_code(options, ("tir",), lambda _: str(linked))
    progress("generating machine code", 0, 1)
    if target.is_device:
        return _device_model(linked, target, options)
    library = (generate_packed if target.kind == "c" else generate_code)(linked, target.native)
    dump_code(options, ("ll", "asm", "c"), lambda language: statements.source_of(library, language))
    manifest, constants = linked_data(linked)
    return Model(manifest, library, constants)


def prepare_module(source: Any, options: CompileOptions) -> Module:
    """The module from which kernels are selected."""
    module = transform.RemoveUnreachable(["main"])(_as_module(source, options))
    module = transform.CanonicalizeStockQnn()(transform.FromStockQnn()(module))
    if options.desired_layouts:
        module = transform.ConvertLayout(options.desired_layouts)(module)
    dump_code(options, ("relay", "relax"), lambda _: str(module))
    return module


def _device_model(linked: Module, target: Target, options: CompileOptions) -> Model:
    manifest, constants = linked_data(linked)
    if target.kind == "cuda":
        source, language = cuda.generate_source(linked), "cu"
        features = [TENSOR_CORES] * cuda.uses_tensor_cores(source)
    else:
        source, language = opencl.generate_source(linked, target.native), "cl"
        features = sorted(opencl.extensions_of(source)) + [EXACT_DIVISION] * opencl.divides_floats(source)
    dump_code(options, (language,), lambda _: source)
    return DeviceModel(replace(manifest, device_features=tuple(features)), source, constants)


def _as_module(source: Any, options: CompileOptions) -> Module:
    if not isinstance(source, tvm.IRModule):
        model = read_model(source)
        return write_module(convert_file(model, options.shape_dict, None, options.signature, options.inner_tensors))
    if options.shape_dict or options.signature:
        raise InputError("shape_dict and signature apply to a TFLite file, not to an IRModule")
    return source


def dump_code(options: CompileOptions, formats: tuple[str, ...], text: Callable[[str], str]) -> None:
    for format in options.dump_formats:
        if options.dump and format in formats:
            options.dump(format, text(format))
