"""TVM 0.19's entry points for a TFLite model: the converter, the builds, and `tvmc`, which calls both."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

import tvm
from tvm import relay

from relay_qext.host.build_limits import check_is_unpartitioned
from relay_qext.host.relay import regions, stock_driver
from relay_qext.host.relay.expressions import tensor

run_stock_driver = stock_driver.run
driver_replacements = stock_driver.replacements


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

    return [(package, "from_tflite", from_tflite), (source, "from_tflite", from_tflite)]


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
        if tvm.transform.PassContext.current().config.get("tir.usmp.enable"):
            check_is_unpartitioned(regions.symbols(module), "USMP")
            return module
        if len(targets) > 1:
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
        else:
            check_is_unpartitioned(regions.symbols(mod), "a system library or the crt runtime")
        return stock_build(self, mod, target, target_host, *rest, **options)

    @functools.wraps(stock_set_params)
    def set_params(self: Any, params: Any) -> None:
        self.qext_params = getattr(self, "qext_params", {}) | dict(params)
        stock_set_params(self, params)

    @functools.wraps(stock_lower)
    def lower(self: Any, mod: Any, target: Any = None, target_host: Any = None) -> None:
        stock_lower(self, partitioned(mod, target, target_host, getattr(self, "qext_params", {})), target, target_host)

    return [(builder, "build", build), (compiler, "set_params", set_params), (compiler, "lower", lower)]
