"""Hooks for Relay's ConvertLayout.

The pass asks for a call's layouts twice: as they were, and, after the conversion hook, as they are to be. It inserts
the transposes between the two answers. A layout's letters are only labels, but the pass cancels two transposes only
where producer and consumer use the same ones, so a call adopts its producers' labels.
"""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from tvm import relay, tir
from tvm.ir import Op, make_node, register_op_attr
from tvm.relay.transform.infer_layout_utils import InferCorrectLayoutOutput

from relay_qext.graph import TensorType, layouts
from relay_qext.graph.layouts import LayoutRules, Order, order_between, permuted, unmoved
from relay_qext.graph.registered import PREFIX, RegisteredOperation, decode
from relay_qext.host.relay.expressions import from_host_type, with_types

_ROI_ALIGN = "vision.roi_align"
_DESIRED = f"{PREFIX}desired"
_ABOVE_STOCK = 11  # a priority; TVM registers its own hooks at 10
_SCALAR = "C"  # an empty layout would count as undefined


def register_rules(operation_type: type[RegisteredOperation]) -> None:
    name = operation_type.name

    def infer_layout(attributes: Any, new_layouts: Any, old_layouts: Any, argument_types: Any) -> Any:
        operation = decode(name, attributes)
        declared = argument_types[0].fields if operation.arity is None else argument_types
        types = [type for type in map(from_host_type, declared) if isinstance(type, TensorType)]
        if len(old_layouts) != len(types):  # a tuple that is not written out has no layouts
            return _declined(attributes)
        old = _names(old_layouts)
        widest = _widest_labels(operation, types, old)
        inputs = [
            labels if _labels_each_axis(labels, type.rank) else _labels(widest, type.rank)
            for labels, type in zip(old, types, strict=True)
        ]
        outputs = [_labels(widest, type.rank) for type in layouts.result_types(operation.infer(*types))]
        if not new_layouts:  # the first question
            return _answer(inputs, outputs, attributes)
        arriving = list(map(order_between, old, _names(new_layouts), [type.rank for type in types]))
        desired = list(map(str, attributes.get(_DESIRED, [])))
        chosen = layouts.choose(operation, types, arriving, desired)
        if chosen is None or all(order == unmoved(len(order)) for order in chosen.operands + chosen.results):
            return _declined(attributes)
        return _answer(
            list(map(_moved, inputs, chosen.operands)),
            list(map(_moved, outputs, chosen.results)),
            make_node("DictAttrs", **chosen.operation.encode()),
        )

    def note_request(attributes: Any, arguments: Any, tensors: Any, desired: Any) -> Any:
        """Only note the request in the call. The second question acts on it, as it knows the producers' layouts."""
        noted = make_node("DictAttrs", **dict(attributes.items()), **{_DESIRED: desired})
        return relay.Call(Op.get(name), arguments, noted)

    register_op_attr(name, "FInferCorrectLayout", infer_layout)
    if operation_type.convert is not LayoutRules.convert:  # the pass warns about each hook without a request
        register_op_attr(name, "FTVMConvertOpLayout", note_request)


def convert_module(module: Any, desired: Mapping[str, Sequence[str]]) -> Any:
    """Also accepts Relax's spelling: a prefix on operator names, and a convolution without its kernel's layout."""
    spelled = {}
    for key, request in desired.items():
        name = key.removeprefix("relax.")
        spelled[name] = [*request, "default"] if "conv" in name and len(request) == 1 else list(request)
    return with_types(relay.transform.ConvertLayout(spelled)(with_types(module)))


def _convert_roi_align(attributes: Any, arguments: Any, tensors: Any, desired: Any) -> Any:
    layout = layouts.roi_align_layout(_ROI_ALIGN, list(map(str, desired)))
    return relay.vision.roi_align(*arguments, **(dict(attributes) | {"layout": layout}))


def _names(host_layouts: Any) -> list[str]:
    return ["" if layout is None else str(layout.name) for layout in host_layouts]


def _labels_each_axis(labels: str, rank: int) -> bool:
    return order_between(labels, labels, rank) is not None


def _widest_labels(operation: LayoutRules, types: Sequence[TensorType], names: Sequence[str]) -> str:
    """Labels for the operand of highest rank: the operator's own, or else its producer's, or else ABCD."""
    rank = max(type.rank for type in types)
    given = [
        name for name, type in zip(names, types, strict=True) if type.rank == rank and _labels_each_axis(name, rank)
    ]
    return operation.axis_names() or (given[0] if given else ascii_uppercase[:rank])


def _labels(widest: str, rank: int) -> str:
    """`rank` labels that end as `widest` does, since broadcasting aligns the last axes."""
    spare = "".join(letter for letter in ascii_uppercase if letter not in widest)
    return (spare + widest)[-rank:] if rank else _SCALAR


def _moved(labels: str, order: Order) -> str:
    return permuted(_labels(labels, len(order)), order) if order else labels


def _answer(inputs: Sequence[str], outputs: Sequence[str], attributes: Any) -> Any:
    return InferCorrectLayoutOutput(list(map(tir.layout, inputs)), list(map(tir.layout, outputs)), attributes)


def _declined(attributes: Any) -> Any:
    """With an undefined layout, the pass restores the operands and keeps the original call."""
    return InferCorrectLayoutOutput([None], [None], attributes)


register_op_attr(_ROI_ALIGN, "FTVMConvertOpLayout", _convert_roi_align, _ABOVE_STOCK)
