"""A decoder of one layer, laid out and named as LiteRT's generative converter does it."""

import numpy as np

from tests.support.model_builder import Graph, Op, Tensor, build_model, constant, pack

VOCABULARY, WIDTH, CACHE_LENGTH, PREFILL_LENGTH = 48, 32, 24, 4


def tiny_decoder():
    """Its signatures are `prefill` and `decode`. The keys are stored by token, and the values transposed."""
    rng = np.random.default_rng(0)
    shapes = {"table": (VOCABULARY, WIDTH), "head": (VOCABULARY, WIDTH)} | dict.fromkeys("qkv", (WIDTH, WIDTH))
    weights = {name: constant(rng.normal(0, 0.5, shape), "float32") for name, shape in shapes.items()}
    model = build_model(_signature("prefill", PREFILL_LENGTH, weights), _signature("decode", 1, weights))
    for signature in model.signatureDefs:
        for entry in *signature.inputs, *signature.outputs:
            entry.name = entry.name.removeprefix(f"{signature.signatureKey}_").removesuffix("_output")
    return pack(model)


def _signature(key, count, weights):
    operators = []

    def add(code, inputs, shape, options=None, dtype="float32", name=None):
        operators.append(Op(code, inputs, Tensor(dtype, shape, name=name and f"{key}_{name}_output"), options))
        return operators[-1].output

    def reshape(x, *shape):
        return add("RESHAPE", [x, constant(shape)], shape, dtype=x.dtype)

    def dense(x, role, name=None):
        shape = (*x.shape[:-1], weights[role].shape[0])
        return add("FULLY_CONNECTED", [x, weights[role], None], shape, {"keep_num_dims": True}, name=name)

    def updated(cache, update, axis, name):
        parts = [first if position == axis else constant([0]) for position in range(4)]
        start = add("CONCATENATION", parts, (4,), {"axis": 0}, "int32")
        return add("DYNAMIC_UPDATE_SLICE", [cache, update, start], cache.shape, name=name)

    inputs = tokens, positions, old_keys, old_values, mask = [
        Tensor("int32", (1, count), name=f"{key}_tokens"),
        Tensor("int32", (count,), name=f"{key}_input_pos"),
        Tensor("float32", (1, 1, CACHE_LENGTH, WIDTH), name=f"{key}_kv_cache_k"),
        Tensor("float32", (1, 1, WIDTH, CACHE_LENGTH), name=f"{key}_kv_cache_v"),
        Tensor("float32", (1, 1, count, CACHE_LENGTH), name=f"{key}_mask"),
    ]
    first = add("SLICE", [positions, constant([0]), constant([1])], (1,), dtype="int32")
    x = reshape(add("EMBEDDING_LOOKUP", [reshape(tokens, count), weights["table"]], (count, WIDTH)), 1, 1, count, WIDTH)
    keys = updated(old_keys, dense(x, "k"), 2, "kv_cache_k")
    turned = add("TRANSPOSE", [dense(x, "v"), constant([0, 1, 3, 2])], (1, 1, WIDTH, count))
    values = updated(old_values, turned, 3, "kv_cache_v")
    outputs = [keys, values]
    if key == "decode":
        scores = add("BATCH_MATMUL", [dense(x, "q"), keys], mask.shape, {"adj_y": True})
        attention = add("SOFTMAX", [add("ADD", [scores, mask], mask.shape, {})], mask.shape, {"beta": 0.05})
        mixed = add("BATCH_MATMUL", [attention, values], x.shape, {"adj_y": True})
        outputs.insert(0, dense(add("ADD", [mixed, x], x.shape, {}), "head", "logits"))
    return Graph(operators, inputs, outputs, signature=key)
