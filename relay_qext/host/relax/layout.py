"""Hooks for Relax's ConvertLayout, which spells a layout as a permutation of ABCD, the tensor's original axes."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from tvm import relax, s_tir
from tvm.ir import make_node, register_op_attr

from relay_qext.graph import TensorType, layouts
from relay_qext.graph.layouts import Order, Relayout, permutation, permuted, unmoved
from relay_qext.graph.registered import PREFIX, RegisteredOperation, decode
from relay_qext.host import forms
from relay_qext.host.relax.expressions import constant, dissect, from_host_type

_HOOK = "FRelaxInferLayout"
_ROI_ALIGN = "relax.vision.roi_align"
_ABOVE_STOCK = 11  # a priority; TVM registers its own hooks at 10


def register_rules(operation_type: type[RegisteredOperation]) -> None:
    name = operation_type.name
    takes_tuple = operation_type.arity is None

    def infer_layout(call: Any, desired: Any, known: Any) -> Any:
        """`desired` holds the user's requests, and `known` the layouts that the pass has chosen for variables."""
        operation = decode(name, call.attrs)
        declared = call.args[0].ty.fields if takes_tuple else [argument.ty for argument in call.args]
        types = [type for type in map(from_host_type, declared) if isinstance(type, TensorType)]
        arriving = [order for argument in call.args for order in _arriving_orders(argument, known)]
        result = operation.infer(*types)
        chosen = layouts.choose(operation, types, arriving, _requested_layouts(desired, name))
        widened = _widened_operands(chosen, call, types, arriving, takes_tuple) if chosen else None
        if chosen is None or widened is None:  # keep the original layouts
            operand_orders = tuple(unmoved(type.rank) for type in types)
            result_orders = tuple(unmoved(type.rank) for type in layouts.result_types(result))
            chosen = Relayout(operation, operand_orders, result_orders)
            widened = {}
        inputs = [
            _decision(unmoved(types[index].rank) if index in widened else order)
            for index, order in enumerate(chosen.operands)
        ]
        outputs = list(map(_decision, chosen.results))
        attributes = make_node("ir.DictAttrs", **chosen.operation.encode())
        return _answer(
            [inputs] if takes_tuple else inputs,
            [outputs] if isinstance(result, tuple) else outputs,
            attributes,
            widened,
        )

    register_op_attr(name, _HOOK, infer_layout)


def convert_module(module: Any, desired: Mapping[str, Sequence[str]]) -> Any:
    """Also accepts Relay's spelling: operator names without a prefix, and "default" for a kernel's layout."""
    spelled = {}
    for key, (data, *others) in desired.items():
        name = key.removeprefix("relax.")
        if name.startswith("nn.conv") and others in ([], ["default"]):
            others = [_default_kernel_layout(data, is_transposed=name.endswith("transpose"))]
        spelled[name if name.startswith(PREFIX) else f"relax.{name}"] = [data, *others]
    return relax.transform.ConvertLayout(spelled)(module)


def _default_kernel_layout(data_layout: str, is_transposed: bool) -> str:
    """OHWI for NHWC, and OIHW for NCHW. A transposed convolution swaps O and I."""
    return data_layout.translate(str.maketrans("NC", "IO" if is_transposed else "OI"))


def _infer_roi_align(call: Any, desired: Any, known: Any) -> Any:
    old = str(call.attrs.layout)
    request = _requested_layouts(desired, _ROI_ALIGN)
    new = layouts.roi_align_layout(_ROI_ALIGN, request) if request else old
    kept = {
        key: getattr(call.attrs, key) for key in ("pooled_size", "spatial_scale", "sample_ratio", "aligned", "mode")
    }
    image = _decision(permutation(old, new))
    attributes = make_node("relax.attrs.ROIAlignAttrs", layout=new, **kept)
    return _answer([image, _decision(unmoved(2))], [image], attributes, {})


def _requested_layouts(desired: Any, name: str) -> list[str]:
    keys = [key for key in (name, f"relax.{name}") if key in desired]
    return [str(layout) for layout in desired[keys[0]]] if keys else []


def _arriving_orders(argument: Any, known: Any) -> list[Order | None]:
    """The axis order in which each tensor of an argument arrives from its producer."""
    if isinstance(argument, relax.Tuple):
        return [order for field in argument.fields for order in _arriving_orders(field, known)]
    is_tuple = isinstance(argument.ty, relax.TupleType)
    ranks = [type.ndim for type in (argument.ty.fields if is_tuple else [argument.ty])]
    if not isinstance(argument, relax.Var) or argument not in known:
        return [unmoved(rank) for rank in ranks]
    decisions = known[argument] if is_tuple else [known[argument]]
    return [
        layouts.order_between(ascii_uppercase[:rank], str(decision.layout.name), rank) if rank else ()
        for rank, decision in zip(ranks, decisions, strict=True)
    ]


def _widened_operands(
    chosen: Relayout, call: Any, types: Sequence[TensorType], arriving: Sequence[Order | None], takes_tuple: bool
) -> dict[int, Any] | None:
    """Replacements, by index, for the broadcast operands that need more axes in the new layout.

    The pass itself can only transpose an operand. None if some operand cannot be replaced.
    """
    widened = {}
    for index, (order, type) in enumerate(zip(chosen.operands, types, strict=True)):
        if len(order) == type.rank:
            continue
        if takes_tuple or arriving[index] != unmoved(
            type.rank
        ):  # a moved operand has a new variable, unknown to a hook
            return None
        argument = call.args[index]
        shape = (1,) * (len(order) - type.rank) + type.shape
        if isinstance(form := dissect(argument), forms.Constant):
            widened[index] = constant(form.value.reshape(shape).transpose(order))
        else:
            widened[index] = relax.op.permute_dims(relax.op.reshape(argument, shape), list(order))
    return widened


def _decision(order: Order) -> Any:
    layout = s_tir.slayout(permuted(ascii_uppercase, order))
    return make_node("relax.transform.LayoutDecision", layout=layout, is_unknown_dim=False)


def _answer(inputs: list[Any], outputs: list[Any], attributes: Any, replaced: dict[int, Any]) -> Any:
    return make_node(
        "relax.transform.InferLayoutOutput",
        input_layouts=inputs,
        output_layouts=outputs,
        new_attrs=attributes,
        new_args=replaced,
    )


register_op_attr(_ROI_ALIGN, _HOOK, _infer_roi_align, _ABOVE_STOCK)
