"""TVM 0.19's entry points for a TFLite model: the converter, and `tvmc`, whose `load` calls it."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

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
