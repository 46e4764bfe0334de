"""Several signatures in one model, and caches that are carried as state."""

import pickle
import runpy

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import relay_qext as qext
from relay_qext.driver.cli import main
from tests.support.decoder import CACHE_LENGTH, VOCABULARY, WIDTH, tiny_decoder
from tests.support.documentation import ROOT
from tests.support.exactness import kernel_names
from tests.support.model_builder import Graph, Op, Tensor, constant, serialize

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "generate.py"))
PROMPT = [5, 40, 7, 7, 21, 2, 33]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("decoder") / "decoder.tflite"
    path.write_bytes(tiny_decoder())
    return path


@pytest.fixture(scope="module")
def archive(path):
    words = ["--signature", "prefill", "--signature", "decode", "--carry", "-o", str(path.with_suffix(".tar"))]
    assert main(["compile", *words, str(path)]) == 0
    return path.with_suffix(".tar")


def step(token, position):
    mask = np.where(np.arange(CACHE_LENGTH) <= position, 0, -np.inf).astype("float32").reshape(1, 1, 1, -1)
    return {"tokens": np.array([[token]], "int32"), "input_pos": np.array([position], "int32"), "mask": mask}


def expected(path, count):
    """The new tokens and the last cache, from the interpreter's `decode` alone."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    decode, tokens = interpreter.get_signature_runner("decode"), list(PROMPT)
    cache = {name: np.zeros(x["shape"], "float32") for name, x in decode.get_input_details().items() if "kv" in name}
    for position in range(len(PROMPT) - 1 + count):
        cache = decode(**step(tokens[position], position), **cache)
        likeliest = int(cache.pop("logits").argmax())
        tokens += [likeliest] if position == len(tokens) - 1 else []
    return tokens[len(PROMPT) :], cache


def assert_state(model, state):
    assert model.read_state().keys() == state.keys()
    for name, value in model.read_state().items():
        np.testing.assert_allclose(value, state[name], atol=1e-5)


def test_the_example_generates_the_interpreters_tokens(path, capsys):
    EXAMPLE["main"]([str(path), "--prefill", "prefill", "--count", "12", *map(str, PROMPT)])
    tokens = expected(path, 12)[0]
    assert len(set(tokens)) > 3
    assert capsys.readouterr().out.split() == list(map(str, tokens))


def test_signatures_share_one_cache_which_can_be_read_written_reset_and_pickled(path, archive):
    prefill, decode = qext.load(archive).signatures.values()
    tokens, cache = expected(path, 6)
    assert list(EXAMPLE["generate"](prefill, decode, PROMPT, 6)) == tokens
    copy = pickle.loads(pickle.dumps(decode))
    for model in prefill, decode, copy, copy.signatures["prefill"]:
        assert_state(model, cache)
    decode.reset()
    prefill.write_state({"kv_cache_v": cache["kv_cache_v"]})
    assert_state(decode, cache | {"kv_cache_k": 0})
    assert_state(copy, cache)
    with pytest.raises(qext.InputError, match="no state 'k'; its states are 'kv_cache_k', 'kv_cache_v'"):
        decode.write_state({"k": 0})
    with pytest.raises(qext.InputError, match="must be a dict"):
        decode.write_state(None)
    with pytest.raises(qext.InputError, match="'kv_cache_k' must have shape"):
        decode.write_state({"kv_cache_k": cache["kv_cache_v"]})


def test_a_carried_cache_is_updated_in_place_and_survives_a_failed_run(archive):
    decode = qext.load(archive).signatures["decode"]
    kernels = [step.kernel for step in decode.manifest.steps]
    assert kernels.count("slice update in place") == 2 and "copy" not in kernels
    assert decode.manifest.arena_bytes < 3 * 4 * CACHE_LENGTH * WIDTH  # there is no room for a third cache
    decode.run(*step(3, 0).values())
    before = decode.read_state()
    with pytest.raises(qext.RunError, match="out of range"):
        decode.run(*step(VOCABULARY, 0).values())
    assert_state(decode, before)


def test_without_carry_the_callers_cache_is_left_alone_and_the_weights_are_stored_once(path, archive):
    alone = qext.compile(path, signature="decode")
    caches = [np.ones(tensor.shape, "float32") for tensor in alone.inputs[2:4]]
    tokens, positions, mask = step(3, 5).values()
    results = alone.run(tokens, positions, *caches, mask)[1:]
    assert all((cache == 1).all() for cache in caches)
    assert [np.count_nonzero(result != 1) for result in results] == [WIDTH, WIDTH]
    assert [slot.offset for slot in alone.manifest.inputs[2:4]] == [slot.offset for slot in alone.manifest.outputs[1:]]
    one_layer, initial_cache = 4 * WIDTH * WIDTH, 4 * CACHE_LENGTH * WIDTH
    assert qext.load(archive).executor.constants.size < alone.executor.constants.size + initial_cache + one_layer


def test_the_command_line_runs_and_lists_each_signature(archive, tmp_path, capsys):
    command = ["run", str(archive), "--fill-mode", "ones", "-o", str(tmp_path / "out.npz"), "--signature"]
    assert main([*command, "decode"]) == 0
    assert np.load(tmp_path / "out.npz")["output_0"].shape == (1, 1, 1, VOCABULARY)
    assert main([*command, "encode"]) != 0
    assert "no signature 'encode'; it has 'prefill', 'decode'" in capsys.readouterr().err
    assert qext.inspect(archive).signatures == {"prefill": 0, "decode": 1}
    assert "subgraph 1 of the archive" in str(qext.inspect(archive))
    assert qext.inspect(archive, signature="decode").signatures == {"decode": 0}


def accumulator(size=3):
    total, x = Tensor("int32", (size,), name="total"), Tensor("int32", (size,), name="x")
    return Graph([Op("ADD", [total, x], Tensor("int32", (size,), name="sum"), {})], signature=f"add_{size}")


def test_a_named_pair_is_carried_and_a_signature_may_only_read_it():
    negate = Op("NEG", [Tensor("int32", (3,), name="total")], Tensor("int32", (3,)))
    content = serialize(accumulator(), Graph([negate], signature="get"))
    add, get = qext.compile(content, signature=["add_3", "get"], carry={"total": "sum"}).signatures.values()
    assert add.run([1, 2, 3]) == add.run([10, 20, 30]) == []
    assert get.run()[0].tolist() == [-11, -22, -33]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"carry": True}, "nothing to carry"),
        ({"carry": ["total"]}, "carry must be True, False or a dict"),
        ({"carry": {"total": "x"}}, "no signature has both the input 'total' and the output 'x'"),
        ({"signature": ["add_3", "add_4"], "carry": {"total": "sum"}}, "'total' has another type"),
        ({"signature": ["add_3", "add_5"]}, "no signature 'add_5'"),
        ({"signature": ["add_3", "add_3"]}, "list of different keys"),
        ({"signature": []}, "list of different keys"),
        ({"signature": ["add_3", "add_4"], "target": "opencl"}, "only an archive for a CPU"),
    ],
)
def test_a_wrong_request_is_refused(options, message):
    with pytest.raises(qext.Error, match=message):
        qext.compile(serialize(accumulator(3), accumulator(4)), **options)


@pytest.mark.parametrize("function", [qext.verify, qext.inspect, qext.frontend.from_tflite])
def test_only_compile_takes_several_signatures(function):
    with pytest.raises(qext.InputError, match="signature must be one key"):
        function(serialize(accumulator(3), accumulator(4)), signature=["add_3", "add_4"])


def update(data, value, start):
    return Op("DYNAMIC_UPDATE_SLICE", [data, constant([value], "float32"), start], data.like())


@pytest.mark.parametrize("old_value", ["read before", "read after", "returned", "updated twice"])
def test_an_update_copies_only_if_the_old_value_is_needed_afterwards(old_value):
    x, start = Tensor("float32", (4,)), Tensor("int32", (1,))
    first = update(x, 9, start)
    second, other, in_place = {
        "read before": (Op("NEG", [x], x.like()), [0, -1, -2, -3], 1),
        "read after": (Op("SUB", [first.output, x], x.like(), {}), [0, 0, 7, 0], 0),
        "returned": (Op("RESHAPE", [x, constant([4])], x.like()), [0, 1, 2, 3], 0),
        "updated twice": (update(x, 5, start), [0, 1, 5, 3], 1),
    }[old_value]
    model = qext.compile(serialize(Graph([first, second], [x, start], [first.output, second.output])))
    assert [result.tolist() for result in model.run([0, 1, 2, 3], [2])] == [[0, 1, 9, 3], other]
    assert str(kernel_names(model)).count("in place") == in_place


def test_a_failure_that_follows_the_update_leaves_the_state_as_it_was():
    x, start = Tensor("int32", (4,), name="x"), Tensor("int32", (1,))
    new = Op("DYNAMIC_UPDATE_SLICE", [x, start, start], x.like())
    gather = Op("GATHER", [constant([10, 11, 12]), new.output], x.like(), {})
    model = qext.compile(serialize(Graph([new, gather], [x, start], [new.output, gather.output])), carry=True)
    assert model.run([2])[0].tolist() == [10, 10, 12, 10]
    with pytest.raises(qext.RunError):
        model.run([3])
    assert model.read_state()["x"].tolist() == [0, 0, 2, 0]
