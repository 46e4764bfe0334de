"""LiteRT's class and ours, driven through the same random calls, give the same results and exception types."""

import random
from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from relay_qext.interpreter import Interpreter
from tests.interpreter import models
from tests.interpreter.models import assert_same

SEQUENCES, CALLS = 30, 60
MISSING = [-1, 999, 0.0, None]  # tensors that no file has


class Pair:
    """The two interpreters. Memory that nothing has written since an allocation may hold anything, so is not read."""

    def __init__(self, content, resolver, rng, outcomes):
        arguments = {"model_content": content, "experimental_op_resolver_type": resolver}
        self.ours, self.theirs = Interpreter(**arguments), litert.Interpreter(**arguments)
        self.rng, self.outcomes = rng, outcomes
        self.inputs = [tensor["index"] for tensor in self.theirs.get_input_details()]
        self.outputs = [tensor["index"] for tensor in self.theirs.get_output_details()]
        self.written = set()
        self.may_move = False  # whether the next allocation may move the tensors
        self.views = []

    def both(self, name, call):
        """Whether the call succeeded."""
        results = []
        for interpreter in self.ours, self.theirs:
            try:
                results.append(("returned", call(interpreter)))
            except Exception as error:
                results.append(("raised", type(error)))
        assert results[0][0] == results[1][0], (name, results)
        assert_same(*results)
        self.outcomes[name, results[0][0]] += 1
        return results[0][0] == "returned"

    def value_for(self, tensor, shape=None):
        low, high = (0, 5) if tensor["dtype"] is np.int32 else (-128, 128)  # 4 is out of range, as an index
        generator = np.random.default_rng(self.rng.getrandbits(32))
        return generator.integers(low, high, tensor["shape"] if shape is None else shape, tensor["dtype"])

    def shape_for(self, tensor):
        """Another batch, where that is free."""
        return [self.rng.choice([1, 2, 3]) if size == -1 else size for size in tensor["shape_signature"]]

    def allocate(self):
        is_allocated = self.both("allocate", lambda it: it.allocate_tensors())
        if self.may_move:
            self.written, self.may_move = set(), not is_allocated

    def details(self):
        self.both("details", lambda it: (it.get_input_details(), it.get_signature_list(), it.num_subgraphs()))
        if not self.may_move:  # a failed allocation leaves LiteRT's shapes half updated
            self.both("details", lambda it: it.get_output_details())

    def set_input(self, tensor=None):
        tensor = tensor or self.rng.choice(self.theirs.get_input_details())
        value = self.value_for(tensor)
        value = self.rng.choice([value, value, np.asfortranarray(value), value[..., ::-1], list(value)])
        index = self.rng.choice([int, np.int64])(tensor["index"])
        if self.both("set", lambda it: it.set_tensor(index, value)):
            self.written.add(index)

    def set_wrongly(self):
        tensor = self.rng.choice(self.theirs.get_input_details())
        index, value = tensor["index"], self.value_for(tensor)
        values = [value.astype("float32"), value[None], value[..., 1:], value.tolist(), None, "text"]
        mistake = self.rng.choice([*((index, wrong) for wrong in values), *((wrong, value) for wrong in MISSING)])
        assert not self.both("set", lambda it: it.set_tensor(*mistake))

    def invoke(self):
        for tensor in self.theirs.get_input_details():
            if tensor["index"] not in self.written:
                self.set_input(tensor)
        self.written -= set(self.outputs) - set(self.inputs)
        if self.both("invoke", lambda it: it.invoke()):
            self.written |= set(self.outputs)
            self.both("get", lambda it: [it.get_tensor(index) for index in self.outputs])

    def get(self):
        index, subgraph = self.rng.choice([*self.written, *MISSING]), self.rng.choice([0, 0, 0, 9, -1])
        self.both("get", lambda it: it.get_tensor(index, subgraph))

    def resize(self):
        tensor = self.rng.choice(self.theirs.get_input_details())
        index, shape, strict = tensor["index"], self.shape_for(tensor), self.rng.random() < 0.5
        is_resized = self.both("resize", lambda it: it.resize_tensor_input(index, shape, strict))
        if is_resized and shape != list(tensor["shape"]):
            self.written, self.may_move = set(), True

    def resize_wrongly(self):
        tensor = self.rng.choice(self.theirs.get_input_details())
        index, shape = tensor["index"], list(tensor["shape"])
        mistakes = [(index, [*shape, 1], True), (index, [*shape[:-1], 7], True), (index, [shape]), (999, shape)]
        mistake = self.rng.choice(mistakes)
        assert not self.both("resize", lambda it: it.resize_tensor_input(*mistake))

    def write_through_a_view(self):
        tensor = self.rng.choice(self.theirs.get_input_details())
        value = self.value_for(tensor)
        if self.both("view", lambda it: np.copyto(it.tensor(tensor["index"])(), value)):
            self.written.add(tensor["index"])

    def hold_a_view(self):
        """Keep a slice of a view over one other call. It follows what `set_tensor` writes."""
        index = self.rng.choice(self.inputs)
        if self.both("view", lambda it: self.views.append(it.tensor(index)()[..., 1:])):
            self.rng.choice([self.allocate, self.invoke, self.resize, self.set_input, self.get])()
            if index in self.written:
                assert_same(*self.views)
        self.views.clear()

    def reset(self):
        self.both("reset", lambda it: it.reset_all_variables())

    def call_a_signature(self):
        key = self.rng.choice([*self.theirs.get_signature_list(), None, "other"])
        if not self.both("signature", lambda it: it.get_signature_runner(key).get_input_details()):
            return
        tensors = self.theirs.get_signature_runner(key).get_input_details()
        inputs = {name: self.value_for(tensor, self.shape_for(tensor)) for name, tensor in tensors.items()}
        as_floats = {name: value.astype("float32") for name, value in inputs.items()}
        inputs = self.rng.choice([inputs, inputs, inputs, {}, inputs | {"other": np.zeros(1)}, as_floats])
        if self.both("signature", lambda it: it.get_signature_runner(key)(**inputs)):
            self.both("signature", lambda it: it.get_signature_runner(key).get_output_details())
        self.written, self.may_move = set(), True


ACTIONS = [
    *[Pair.allocate, Pair.invoke] * 3,
    *[Pair.set_input, Pair.get, Pair.call_a_signature] * 2,
    *[Pair.details, Pair.set_wrongly, Pair.resize, Pair.resize_wrongly, Pair.reset],
    *[Pair.write_through_a_view, Pair.hold_a_view],
]


@pytest.mark.parametrize("resolver", ["BUILTIN_REF", "AUTO"])
@pytest.mark.parametrize("build", [models.batched, models.keyword_spotter, models.shared_variable, models.lookup])
def test_random_calls_agree(build, resolver):
    content, outcomes = build(), Counter()
    for seed in range(SEQUENCES):
        rng = random.Random(seed)
        pair = Pair(content, litert.OpResolverType[resolver], rng, outcomes)
        for action in rng.choices(ACTIONS, k=CALLS):
            action(pair)
    for name in "allocate", "set", "invoke", "get", "resize", "view":
        assert outcomes[name, "returned"] and outcomes[name, "raised"], name
