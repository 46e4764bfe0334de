"""The ways to call TVM's own builds after `install`, and what becomes of their libraries."""

import shutil
import subprocess

import pytest
import tvm
from numpy.testing import assert_array_equal
from tvm import rpc

import relay_qext as qext
from relay_qext.target.parsing import parse_target
from tests.support.hosts import IS_RELAY, ir, module_of, only_relax, only_relay
from tests.transform.test_partition import BACKEND, EXECUTORS, TARGET, X, build_for, layer, two_regions

pytestmark = pytest.mark.skipif(not BACKEND.links_regions, reason="this CPU has no tuned kernels")


@pytest.fixture(autouse=True)
def installed():
    with qext.installed():
        yield


def run_on(library, executor, device):
    """The result for X, and the mean time of a run by `time_evaluator`."""
    x = (tvm.nd.array if IS_RELAY else tvm.runtime.tensor)(X, device)  # a VM borrows it, so it must outlive the run
    if executor == "relax":
        machine = ir.VirtualMachine(library, device)
        machine.set_input("main", x)
        seconds = machine.time_evaluator("invoke_stateful", device, number=2)("main").mean
        return machine.get_outputs("main").numpy(), seconds
    if executor == "vm":
        machine = tvm.runtime.vm.VirtualMachine(library, device)
        machine.set_input("main", x)
        seconds = machine.module.time_evaluator("invoke_stateful", device, number=2)("main").mean
        return machine.get_outputs()[0].numpy(), seconds
    instance = library["default"](device)
    instance["set_input"]("x0", x)
    seconds = instance.time_evaluator("run", device, number=2)().mean
    return instance["get_output"](0).numpy(), seconds


@pytest.fixture(scope="module")
def server():
    for package in ("tornado", "psutil", "cloudpickle"):
        pytest.importorskip(package, reason=f"TVM's RPC server needs {package}, from the extra 'rpc'")
    started = rpc.Server("127.0.0.1", port=19091, port_end=19999)
    yield started
    started.terminate()


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_library_runs_and_is_timed_over_rpc(executor, server, tmp_path):
    build_for(executor, module_of(two_regions, X), TARGET).export_library(str(path := tmp_path / "model.so"))
    assert b"qext_region" in path.read_bytes()
    session = rpc.connect("127.0.0.1", server.port)
    session.upload(str(path))
    result, seconds = run_on(session.load_module(path.name), executor, session.cpu())
    assert_array_equal(result, two_regions(X), strict=True)
    assert seconds > 0


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a cross compiler for AArch64")
@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_library_for_aarch64_has_the_tuned_instructions(executor, tmp_path):
    target = parse_target("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76").tvm_target
    path = str(tmp_path / "model.so")
    build_for(executor, module_of(two_regions, X), target).export_library(path, cc="aarch64-linux-gnu-gcc")
    assembly = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", path], text=True)
    assert "<qext_region" in assembly and "sdot" in assembly


@only_relay
@pytest.mark.parametrize(
    "arguments", [([TARGET],), ({"cpu": TARGET},), (TARGET, "llvm"), (str(TARGET),), ()], ids=lambda given: len(given)
)
@pytest.mark.filterwarnings("ignore:target_host")
def test_each_way_to_give_relay_a_target(arguments):
    with tvm.target.Target("llvm") if arguments else TARGET:
        built = ir.build(module_of(layer, X), *arguments)
    assert "qext_region" in built.get_graph_json()
    assert_array_equal(run_on(built, "graph", tvm.cpu())[0], layer(X), strict=True)


@only_relay
@pytest.mark.parametrize("kind", ["graph", "aot", "vm", "debug"])
def test_create_executor(kind):
    run = ir.create_executor(kind, module_of(two_regions, X), tvm.cpu(), TARGET).evaluate()
    assert_array_equal(run(X).numpy(), two_regions(X), strict=True)


@only_relay
def test_usmp_takes_canonical_forms(tmp_path):
    with tvm.transform.PassContext(opt_level=3, config={"tir.usmp.enable": True}):
        build_for("aot", module_of(layer, X), TARGET).export_library(str(path := tmp_path / "model.so"))
    assert b"qext_region" not in path.read_bytes()
    assert_array_equal(run_on(tvm.runtime.load_module(str(path)), "aot", tvm.cpu())[0], layer(X), strict=True)


@only_relay
@pytest.mark.parametrize("name", ["cpp", "crt"])
def test_relays_system_library_takes_canonical_forms(name):
    built = ir.build(module_of(layer, X), TARGET, runtime=ir.backend.Runtime(name, {"system-lib": True}))
    assert "tvmgen_default_fused" in built.get_graph_json() and "qext_region" not in built.get_graph_json()


@only_relax
@pytest.mark.parametrize(
    ("build", "is_tuned"),
    [
        (lambda module: tvm.compile(module, TARGET, relax_pipeline=ir.get_default_pipeline(TARGET)), True),
        (lambda module: tvm.compile(module), True),
        (lambda module: ir.build(module, TARGET, exec_mode="compiled"), False),
    ],
    ids=["fusing", "current_target", "compiled"],
)
def test_each_way_to_build_on_relax(build, is_tuned, tmp_path):
    with TARGET:
        built = build(module_of(two_regions, X))
    built.export_library(str(path := tmp_path / "model.so"))
    assert (b"qext_region" in path.read_bytes()) == is_tuned
    assert_array_equal(run_on(tvm.runtime.load_module(str(path)), "relax", tvm.cpu())[0], two_regions(X), strict=True)


@only_relax
def test_relaxs_system_library_takes_canonical_forms():
    assert "qext_region" not in ir.build(module_of(layer, X), TARGET, system_lib=True).as_text()


def test_a_build_that_cannot_link_regions_says_what_to_do():
    module = qext.transform.Partition(TARGET)(module_of(layer, X))
    options = {"runtime": ir.backend.Runtime("crt", {"system-lib": True})} if IS_RELAY else {"exec_mode": "compiled"}
    with pytest.raises(qext.UnsupportedError, match="without Partition"):
        ir.build(module, TARGET, **options)
