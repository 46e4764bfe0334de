"""TVM 0.27's entry point for a TFLite model: the converter. It has no command line."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import Any

import tvm

from relay_qext.host.build_limits import check_is_unpartitioned
from relay_qext.host.relax import regions
from relay_qext.host.relax.expressions import tensor

run_stock_driver = None


def replacements(convert: Callable[..., Any], output_names: Callable[[Any], list[str]]) -> list[tuple[Any, str, Any]]:
    package = import_module("tvm.relax.frontend.tflite")
    source = import_module("tvm.relax.frontend.tflite.tflite_frontend")
    stock = source.from_tflite

    @functools.wraps(stock)
    def from_tflite(model: Any, shape_dict: Any = None, dtype_dict: Any = None, op_converter: Any = None) -> Any:
        if op_converter not in (None, source.OperatorConverter):  # a subclass extends the stock converter
            return stock(model, shape_dict, dtype_dict, op_converter)
        module, states = convert(model, shape_dict, dtype_dict)
        main = module["main"]
        values = [tensor(value) for value in states.values()]
        module["main"] = main.with_attrs({"num_input": len(main.params) - len(values), "params": values})
        return module

    return [(package, "from_tflite", from_tflite), (source, "from_tflite", from_tflite)]


def build_replacements(partition: Callable[[Any, Any], Any]) -> list[tuple[Any, str, Any]]:
    """`tvm.compile` looks `relax.build` up at each call, so it needs no stand-in of its own."""
    package = import_module("tvm.relax")
    stock = package.build

    @functools.wraps(stock)
    def build(mod: Any, target: Any = None, *arguments: Any, **options: Any) -> Any:
        if not options.get("system_lib") and options.get("exec_mode") != "compiled":  # neither finds external code
            mod = partition(mod, target or tvm.target.Target.current())
        else:
            check_is_unpartitioned(regions.symbols(mod), 'system_lib or exec_mode="compiled"')
        return stock(mod, target, *arguments, **options)

    return [(package, "build", build)]


def driver_replacements(check_target: Callable[[Any], None]) -> list[tuple[Any, str, Any]]:
    return []
