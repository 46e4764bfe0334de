"""`compile`: the converter, the public passes in order, and TVM's code generator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm

from relay_qext import transform
from relay_qext.backend import Capability, backend_for
from relay_qext.backend.base import Linked
from relay_qext.driver.disabled_passes import check_required_passes
from relay_qext.errors import InputError, TargetError
from relay_qext.frontend.arithmetic import REFERENCE, arithmetic_for, arithmetic_named
from relay_qext.frontend.carrying import Carry, with_carried_state
from relay_qext.frontend.converter import Shapes, convert_file
from relay_qext.frontend.exposure import Exposure
from relay_qext.frontend.reader import read_model
from relay_qext.frontend.signatures import convert_signatures
from relay_qext.graph.large import free_dead_graphs
from relay_qext.host.dialect import expressions
from relay_qext.host.interruption import interruptible
from relay_qext.host.writer import write_module
from relay_qext.runtime import Model
from relay_qext.runtime.model import checked_thread_count, from_executors
from relay_qext.transform.interface import recorded_arithmetic
from relay_qext.transform.link import link_signatures, read_linked
from relay_qext.transform.passes import Module, is_enabled
from relay_qext.transform.select_kernels import Progress

_ONLY_FOR_FILES = "carry, shape_dict and signature apply to a TFLite file, not to an IRModule"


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
    carry: Carry = False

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
    signature: str | Sequence[str] | None = None,
    carry: Carry = False,
    arithmetic: str | None = None,
    num_threads: int | None = None,
) -> Model:
    """Compile a TFLite model, as a path or bytes, or an IRModule of the host. The default target is this CPU.

    `shape_dict` gives inputs new shapes, and `signature` selects a subgraph by its signature's key. With a list
    of keys, the model runs the first, and its `signatures` has them all, over one copy of the weights.
    `carry=True` makes state of each input that an output updates, such as a decoder's cache, and a dict from inputs'
    names to outputs' names gives the pairs. The signatures share that state.
    `arithmetic` says whose bytes to give: "reference", "xnnpack" or "micro". The default is "reference", or "micro" for
    a file that only TFLite Micro runs. An IRModule keeps the one that it was converted with. `num_threads` is as for
    `load`.
    """
    threads = checked_thread_count(num_threads)
    keys = [signature] if signature is None or isinstance(signature, str) else signature
    model = compile_signatures(source, keys, CompileOptions(target, shape_dict, arithmetic=arithmetic, carry=carry))
    for each in model, *model.signatures.values():
        each.executor.num_threads = threads
    return model


@interruptible()
def compile_with(source: Any, options: CompileOptions) -> Model:
    backend = backend_for(options.target)
    module = prepare_module(source, options)
    # A Sequential would keep its argument, and so the unpacked weights, to the end.
    for step in transform.SelectKernels(backend, progress=options.progress), transform.Link(backend):
        module = step(module)
    options.offer_code(("tir",), lambda _: str(module))
    options.announce("generating machine code")
    return Model(backend.generate(_named(read_linked(module), options.signature), options.offer_code))


def compile_signatures(source: Any, keys: Sequence[str | None], options: CompileOptions) -> Model:
    """`keys` take the place of `options.signature`. None stands for the first subgraph, and must be alone."""
    is_list = isinstance(keys, list | tuple)
    if is_list and len(keys) == 1 and isinstance(keys[0], str | None):
        return compile_with(source, replace(options, signature=keys[0]))
    if not is_list or not keys or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise InputError(f"signature must be a key or a list of different keys, got {keys!r}")
    return _compile_together(source, list(map(str, keys)), options)


@interruptible()
def _compile_together(source: Any, keys: list[str], options: CompileOptions) -> Model:
    backend = backend_for(options.target)
    if Capability.CPU not in backend.capabilities:
        raise TargetError(f"only an archive for a CPU holds several signatures; for {backend.target.kind}, give one")
    if isinstance(source, tvm.IRModule):
        raise InputError(_ONLY_FOR_FILES)
    if options.dump_formats:
        raise InputError("code is dumped for one signature at a time")
    select_kernels = transform.SelectKernels(backend, progress=options.progress)
    for_modules = replace(options, shape_dict=None, signature=None, carry=False)
    options.announce("converting")
    modules = _as_modules(source, keys, options)
    # Popping lets go of the unpacked weights with the last module.
    lowered = (select_kernels(prepare_module(modules.pop(0), for_modules)) for _ in keys)
    linked = map(_named, link_signatures(lowered, backend), keys)
    options.announce("generating machine code")
    return from_executors([backend.generate(each, options.offer_code) for each in linked])


def _named(linked: Linked, signature: str | None) -> Linked:
    return replace(linked, manifest=replace(linked.manifest, signature=signature))


def prepare_module(source: Any, options: CompileOptions) -> Module:
    """Convert the source, and run the passes that come before `SelectKernels`."""
    check_required_passes()
    # TVM 0.19's PassContext keeps the first module that any pass is given, and with it the weights.
    expressions.with_types(tvm.IRModule())
    options.announce("converting")
    module = _as_module(source, options)
    free_dead_graphs()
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
        graph = convert_file(model, shapes, None, options.signature, options.inner_tensors, arithmetic)
        (graph,) = with_carried_state(model, {options.signature: graph}, options.carry)
        return write_module(graph, borrows=True)
    if options.shape_dict or options.signature or options.carry:
        raise InputError(_ONLY_FOR_FILES)
    if options.arithmetic is not None:
        _check_arithmetic(source, arithmetic_named(options.arithmetic).name)
    return source


def _as_modules(source: Any, keys: Sequence[str], options: CompileOptions) -> list[Module]:
    model = read_model(source)
    arithmetic = arithmetic_for(model, options.arithmetic)
    graphs = convert_signatures(model, keys, options.shape_dict or {}, options.carry, arithmetic)
    return [write_module(graph, borrows=True) for graph in graphs]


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
