"""What the random calls do not reach: details of unusual tensors, inner tensors, state, and the constructor."""

import multiprocessing

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from relay_qext import interpreter as ours
from relay_qext.interpreter import Interpreter, InterpreterWithCustomOps, OpResolverType, load_delegate
from tests.frontend.test_blockwise import dense, weighted
from tests.interpreter import models
from tests.interpreter.models import assert_same
from tests.support.cases import control_flow
from tests.support.model_builder import Graph, Op, Tensor, constant, pack, serialize
from tests.support.sparse_models import sparse_model
from tests.support.tiny_models import noise


def agree(content, use, resolver="BUILTIN_REF", **options):
    """Check that `use(interpreter)` gives the same with both classes, and return that."""
    options["model_content"] = content
    results = [
        use(module.Interpreter(experimental_op_resolver_type=module.OpResolverType[resolver], **options))
        for module in (ours, litert)
    ]
    assert_same(*results)
    return results[0]


def odd_tensors():
    """Tensors without names or with one name, per-channel scales, and every usual type."""
    kernel = Tensor("int4", (2, 4), [0.5, 0.25], data=[[1, -2, 3, -8], [7, 0, -1, 5]], name="")
    layer = Op("FULLY_CONNECTED", [Tensor("int8", (1, 4), 0.1, -3, name=""), kernel, None], models.rows(2, 1.0), {})
    dtypes = ["bool", "uint8", "int16", "uint32", "int64", "float16", "float64", "complex64"]
    constants = [Tensor(dtype, (2,), data=[0, 1], name="größe") for dtype in dtypes]
    uneven = Tensor("int8", (1, 2), [0.5, 0.25], [1, 2], data=[3, 4], axis=1)
    return serialize(Graph([layer], outputs=[layer.output, *constants, uneven, constant(7)]))


FILES = {
    "odd": odd_tensors,
    "sparse": lambda: pack(sparse_model(np.float32(np.eye(4) * 3), (0, 1, 2), {1: 2}, {1})),
    "blockwise": lambda: weighted(dense(), "int4", 32),
    "subgraphs": models.shared_variable,
}


@pytest.mark.parametrize("compresses", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_tensor_details_and_constants_agree(name, compresses):
    def everything(interpreter):
        details, constants = [], []
        for subgraph in range(interpreter.num_subgraphs()):
            details += interpreter.get_tensor_details(subgraph)
            for tensor in interpreter.get_tensor_details(subgraph):
                if tensor["dtype"] is np.object_:  # LiteRT crashes when it reads a resource
                    continue
                try:
                    constants.append(interpreter.get_tensor(tensor["index"], subgraph))
                except ValueError:
                    constants.append(None)
        return details, constants, interpreter.experimental_compress_quantization_zero_points

    _, constants, _ = agree(FILES[name](), everything, experimental_compress_quantization_zero_points=compresses)
    assert any(value is not None for value in constants)


@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
@pytest.mark.parametrize("resolver", ["BUILTIN_REF", "BUILTIN"])
def test_preserved_tensors_agree_after_a_resize(resolver):
    def every_tensor(interpreter):
        interpreter.resize_tensor_input(0, [3, 8, 8, 3])
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, noise((3, 8, 8, 3)))
        interpreter.invoke()
        details = interpreter.get_tensor_details()[:9]  # LiteRT adds its kernels' scratch tensors
        return [(tensor["shape"], interpreter.get_tensor(tensor["index"])) for tensor in details]

    agree(models.classifier(), every_tensor, resolver, experimental_preserve_all_tensors=True)


def test_inner_tensors_and_constants_say_why_they_are_closed():
    interpreter = Interpreter(model_content=models.batched())
    interpreter.allocate_tensors()
    with pytest.raises(ValueError, match=r"tensor 2 .* experimental_preserve_all_tensors"):
        interpreter.get_tensor(2)
    with pytest.raises(ValueError, match="it is a constant"):
        interpreter.set_tensor(1, interpreter.get_tensor(1))
    assert not interpreter.tensor(1)().flags.writeable


def test_a_variable_tensor_can_be_read_and_set():
    def steps(interpreter):
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, noise((1, 8)))
        interpreter.set_tensor(3, np.arange(30, dtype=np.int16)[None] * 99)
        interpreter.invoke()
        return interpreter.get_tensor(3), interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    assert agree(models.keyword_spotter(), steps)[0].any()


def test_signatures_share_a_variable_that_has_no_initializer():
    first, second = control_flow.handle(), control_flow.handle()
    store = Op("ASSIGN_VARIABLE", [first.output, Tensor("int32", (4,), name="x")], [])
    read = Op("READ_VARIABLE", [second.output], control_flow.vector())
    content = serialize(Graph([first, store], signature="store"), Graph([second, read], signature="read"))

    def steps(interpreter):
        with pytest.raises(RuntimeError):
            interpreter.get_signature_runner("read")()
        interpreter.get_signature_runner("store")(x=np.int32([4, 3, 2, 1]))
        return interpreter.get_signature_runner("read")()

    agree(content, steps)


def test_a_loop_runs_again_on_the_same_inputs():
    def steps(interpreter):
        interpreter.allocate_tensors()
        for tensor in interpreter.get_input_details():
            interpreter.set_tensor(tensor["index"], np.full(tensor["shape"], 3, tensor["dtype"]))
        interpreter.invoke()
        interpreter.invoke()
        return [interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()]

    agree(serialize(*control_flow.run_time_rounds(np.random.default_rng(0))), steps)


def test_complex_outputs_are_complex():
    transform = Op("RFFT2D", [Tensor("float32", (2, 2)), constant([2, 2])], Tensor("complex64", (2, 2)))

    def steps(interpreter):
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, np.float32([[1, -2], [3, 8]]))
        interpreter.invoke()
        return interpreter.get_output_details(), interpreter.get_tensor(2).round(3), interpreter.tensor(2)().round(3)

    agree(serialize(transform), steps)


def test_a_forked_process_has_its_own_inputs():
    interpreter = Interpreter(model_content=models.lookup())
    interpreter.allocate_tensors()
    interpreter.set_tensor(1, np.int32([1, 2]))
    child = multiprocessing.get_context("fork").Process(target=interpreter.set_tensor, args=(1, np.int32([3, 3])))
    child.start()
    child.join()
    assert (child.exitcode, interpreter.get_tensor(1).tolist()) == (0, [1, 2])


def test_a_runner_compiles_each_length_once(jobs):
    runner = Interpreter(model_content=models.batched()).get_signature_runner()
    for length in 1, 2, 1, 2:
        assert runner(x=noise((length, 4)), offset=noise((1, 3)))["total"].shape == (length, 3)
    assert jobs == ["describe", "compile", "compile"]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"model_path": "missing.tflite"},
        {"model_path": "."},
        {"model_path": __file__},
        {"model_path": 3},
        {"model_content": models.lookup()[:100]},
        {"model_content": bytearray(models.lookup())},
        {"model_content": models.lookup(), "model_path": "both.tflite"},
        {"model_content": models.lookup(), "num_threads": 0},
        {"model_content": models.lookup(), "num_threads": 2.0},
        {"model_content": models.lookup(), "experimental_op_resolver_type": 2},
    ],
)
def test_bad_arguments_raise_the_same_type(arguments):
    with pytest.raises((ValueError, TypeError)) as theirs:
        litert.Interpreter(**arguments)
    with pytest.raises(theirs.type):
        Interpreter(**arguments)


def test_an_unknown_operator_is_named_by_the_allocation():
    x = Tensor("int8", (1,), 1.0)
    interpreter = Interpreter(model_content=serialize(Op("Mystery", [x], x.like(), custom=True)))
    with pytest.raises(RuntimeError, match="Mystery"):
        interpreter.allocate_tensors()


def test_what_cannot_be_offered_is_refused_by_name():
    refused = {
        "experimental_delegates": [object()],
        "experimental_default_delegate_latest_features": True,
        "custom_op_registerers": ["register"],
    }
    for name, value in refused.items():
        with pytest.raises(ValueError, match=name):
            InterpreterWithCustomOps(model_content=models.lookup(), **{name: value})
    with pytest.raises(ValueError, match="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
        Interpreter(model_content=models.lookup(), experimental_op_resolver_type=OpResolverType(3))
    with pytest.raises(ValueError, match=r"load_delegate\('libedgetpu.so.1'\)"):
        load_delegate("libedgetpu.so.1")
