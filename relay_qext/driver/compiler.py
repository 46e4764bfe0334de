"""`compile`: the converter, a sequence of the public passes, and TVM's code generator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tvm

from relay_qext import transform
from relay_qext.backend import backend_for
from relay_qext.driver.disabled_passes import check_required_passes
from relay_qext.errors import InputError
from relay_qext.frontend.arithmetic import REFERENCE, arithmetic_for, arithmetic_named
from relay_qext.frontend.converter import Shapes, convert_file
from relay_qext.frontend.exposure import Exposure
from relay_qext.frontend.reader import read_model
from relay_qext.host.interruption import interruptible
from relay_qext.host.writer import write_module
from relay_qext.runtime import Model
from relay_qext.runtime.model import checked_thread_count
from relay_qext.transform.interface import recorded_arithmetic
from relay_qext.transform.link import read_linked
from relay_qext.transform.passes import Module, is_enabled
from relay_qext.transform.select_kernels import Progress


@dataclass(frozen=True)
class CompileOptions:
    target: Any = None
    shape_dict: Shapes | None = None
    signature: str | None = None
    inner_tensors: Exposure | None = None  # also return every tensor that a layer computes
    desired_layouts: Mapping[str, Sequence[str]] | None = None
    progress: Progress | None = None
    dump: Callable[[str, str], None] | None = None  # called with one of `dump_formats`, and the code in it
    dump_formats: tuple[str, ...] = ()
    arithmetic: str | None = None  # by default what `arithmetic_for` gives a file, and for an IRModule its own

    def offer_code(self, languages: Sequence[str], text: Callable[[str], str]) -> None:
        """Dump `text(language)` for each of `languages` that is among the `dump_formats`."""
        for language in self.dump_formats:
            if self.dump and language in languages:
                self.dump(language, text(language))

    def announce(self, stage: str) -> None:
        """Report the start of a stage that has no steps to count."""
        if self.progress:
            self.progress(stage, 0, 1)


def compile(
    source: Any,
    target: Any = None,
    *,
    shape_dict: Shapes | None = None,
    signature: str | None = None,
    arithmetic: str | None = None,
    num_threads: int | None = None,
) -> Model:
    """Compile a TFLite model, as a path or bytes, or an IRModule of the host. The default target is this CPU.

    `shape_dict` gives inputs new shapes, and `signature` selects a subgraph by its signature's key.
    `arithmetic` says whose bytes to give: "reference", "xnnpack" or "micro". The default is "reference", or "micro" for
    a file that only TFLite Micro runs. An IRModule keeps the one that it was converted with. `num_threads` is as for
    `load`.
    """
    threads = checked_thread_count(num_threads)
    model = compile_with(source, CompileOptions(target, shape_dict, signature, arithmetic=arithmetic))
    model.executor.num_threads = threads
    return model


@interruptible()
def compile_with(source: Any, options: CompileOptions) -> Model:
    backend = backend_for(options.target)
    passes = [transform.SelectKernels(backend, progress=options.progress), transform.Link(backend)]
    linked = tvm.transform.Sequential(passes, name="qext.compile")(prepare_module(source, options))
    options.offer_code(("tir",), lambda _: str(linked))
    options.announce("generating machine code")
    return Model(backend.generate(read_linked(linked), options.offer_code))


def prepare_module(source: Any, options: CompileOptions) -> Module:
    """Convert the source, and run the passes that come before `SelectKernels`."""
    check_required_passes()
    options.announce("converting")
    module = _as_module(source, options)
    if is_enabled("RemoveUnreachable"):
        module = transform.RemoveUnreachable(["main"])(module)
    if is_enabled("FromStockQnn"):
        module = transform.FromStockQnn()(module)
    module = transform.CanonicalizeStockQnn()(module)
    if options.desired_layouts and is_enabled("ConvertLayout"):
        module = transform.ConvertLayout(options.desired_layouts)(module)
    options.offer_code(("relay", "relax"), lambda _: str(module))
    return module


def _as_module(source: Any, options: CompileOptions) -> Module:
    if not isinstance(source, tvm.IRModule):
        model = read_model(source)
        shapes, arithmetic = options.shape_dict, arithmetic_for(model, options.arithmetic)
        return write_module(convert_file(model, shapes, None, options.signature, options.inner_tensors, arithmetic))
    if options.shape_dict or options.signature:
        raise InputError("shape_dict and signature apply to a TFLite file, not to an IRModule")
    if options.arithmetic is not None:
        _check_arithmetic(source, arithmetic_named(options.arithmetic).name)
    return source


def _check_arithmetic(module: Module, wanted: str) -> None:
    """The converter has chosen each operator's rounding, so it is too late for another arithmetic."""
    recorded = recorded_arithmetic(module)
    if wanted == (recorded or REFERENCE.name):
        return
    if recorded is None:
        raise InputError(
            f"the arithmetic {wanted!r} applies when a TFLite file is converted; "
            "in an IRModule of your own, give each operator its rounding"
        )
    raise InputError(
        f"the IRModule was converted with the arithmetic {recorded!r}, and cannot be compiled with {wanted!r}; "
        f"pass arithmetic={wanted!r} to from_tflite"
    )
