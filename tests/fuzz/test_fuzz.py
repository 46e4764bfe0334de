"""A short, seeded run of what `make fuzz` does at length."""

from collections import Counter

from tests.fuzz.checks import outcome
from tests.fuzz.mutations import mutant
from tests.support.cases.control_flow import body, counting, scalar, vector, while_layer
from tests.support.model_builder import Op, Tensor, constant, serialize


def test_mutants_are_refused_in_one_line_or_run():
    results = Counter(outcome(mutant(0, number, families=40)[2], runs=number % 40 == 0) for number in range(400))
    assert min(results["refused"], results["converted"]) > 50, results
    assert results["ran"], results


def test_a_state_may_be_empty():
    state = Tensor("float32", (0, 5), variable=True)
    assert outcome(serialize(Op("ADD", [Tensor("float32", (5,)), state], Tensor("float32", (0, 5)), {})), True) == "ran"


def test_a_variable_tensor_may_first_appear_as_a_result_inside_a_loop():
    x, total = vector(), vector()
    total.variable = True
    step = body([Op("ADD", [x, x], total, {})], [x], [total])
    content = serialize([while_layer([constant(0), scalar(), vector()], 1, 2)], counting(vector()), step)
    assert outcome(content, runs=True) == "compiled"
