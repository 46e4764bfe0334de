"""TVM 0.19's entry points for a TFLite model: the converter, and `tvmc`, whose `load` calls it."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import tvm
from tvm import relay

from relay_qext.graph.registered import PREFIX, REGISTERED
from relay_qext.host.relay.expressions import tensor

_DEFAULT_LAYOUT_OPERATORS = ("nn.conv2d", "nn.conv2d_transpose", "qnn.conv2d")


def replacements(convert: Callable[..., Any], output_names: Callable[[Any], list[str]]) -> list[tuple[Any, str, Any]]:
    package = import_module("tvm.relay.frontend")
    source = import_module("tvm.relay.frontend.tflite")
    stock = source.from_tflite

    @functools.wraps(stock)
    def from_tflite(model: Any, shape_dict: Any = None, dtype_dict: Any = None, op_converter: Any = None) -> Any:
        if op_converter not in (None, source.OperatorConverter):  # a subclass extends the stock converter
            return stock(model, shape_dict, dtype_dict, op_converter)
        module, states = convert(model, shape_dict, dtype_dict)
        names = [source.sanitize_name(name) for name in output_names(module)]
        module["main"] = module["main"].with_attr("output_tensor_names", names)
        return module, {name: tensor(value) for name, value in states.items()}

    found: list[tuple[Any, str, Any]] = [(package, "from_tflite", from_tflite), (source, "from_tflite", from_tflite)]
    with suppress(ImportError):  # tvmc has dependencies that the converter does without
        transform = import_module("tvm.driver.tvmc.transform")
        found.append((transform, "convert_graph_layout", _including_our_operators(transform.convert_graph_layout)))
    return found


def build_replacements(partition: Callable[[Any, Any], Any]) -> list[tuple[Any, str, Any]]:
    """These methods lie below `relay.build` and `relay.vm.compile`, under whichever name a program calls those."""
    builder = import_module("tvm.relay.build_module").BuildModule
    compiler = import_module("tvm.relay.backend.vm").VMCompiler
    stock_build, stock_lower, stock_set_params = builder.build, compiler.lower, compiler.set_params

    def partitioned(module: Any, target: Any, target_host: Any, params: Any) -> Any:
        """Kernels need constant weights, so the parameters are bound now, as the build would bind them later."""
        targets = tvm.target.Target.canon_multi_target_and_host(
            tvm.target.Target.target_or_current(target), target_host
        )
        if len(targets) > 1 or tvm.transform.PassContext.current().config.get("tir.usmp.enable"):
            return module
        bound = module.clone()
        if params:
            bound["main"] = relay.build_module.bind_params_by_name(module["main"], params)
        result = partition(bound, targets[0])
        return module if result.same_as(bound) else result

    @functools.wraps(stock_build)
    def build(self: Any, mod: Any, target: Any = None, target_host: Any = None, *rest: Any, **options: Any) -> Any:
        runtime = options.get("runtime") or relay.backend.Runtime("cpp")
        if runtime.name == "cpp" and not dict(runtime._attrs).get("system-lib"):
            mod = partitioned(mod, target, target_host, options.get("params"))
        return stock_build(self, mod, target, target_host, *rest, **options)

    @functools.wraps(stock_set_params)
    def set_params(self: Any, params: Any) -> None:
        self.qext_params = getattr(self, "qext_params", {}) | dict(params)
        stock_set_params(self, params)

    @functools.wraps(stock_lower)
    def lower(self: Any, mod: Any, target: Any = None, target_host: Any = None) -> None:
        stock_lower(self, partitioned(mod, target, target_host, getattr(self, "qext_params", {})), target, target_host)

    return [(builder, "build", build), (compiler, "set_params", set_params), (compiler, "lower", lower)]


def run_stock_driver(argv: Sequence[str]) -> int:
    """TVM's own command line. Returns its exit code."""
    return int(import_module("tvm.driver.tvmc.main")._main(list(argv)) or 0)


def _including_our_operators(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Extend tvmc's layout conversion, so that a request for a `qnn` operator also applies to ours of that name."""

    @functools.wraps(stock)
    def convert_graph_layout(mod: Any, desired_layouts: Any, ops: Sequence[str] | None = None) -> Any:
        names = list(_DEFAULT_LAYOUT_OPERATORS if ops is None else ops)
        layouts = [desired_layouts] if isinstance(desired_layouts, str) else list(desired_layouts)
        if len(layouts) == 1:
            layouts *= len(names)
        if len(layouts) != len(names):
            return stock(mod, desired_layouts, ops)  # it raises the error that tvmc's users know
        asked = dict(zip(names, layouts, strict=True))
        ours = {name.replace("qnn.", PREFIX): layout for name, layout in asked.items()}
        asked = {name: layout for name, layout in ours.items() if name in REGISTERED} | asked
        return stock(mod, list(asked.values()), list(asked))

    return convert_graph_layout
