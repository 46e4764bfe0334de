"""The OpenCL kernels, launched through pyopencl on the device that it finds. PoCL provides one on any CPU."""

import json
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import relay_qext as qext
from relay_qext.driver.cli import main
from relay_qext.runtime.archive import VERSION
from relay_qext.runtime.executor import opencl
from tests.runtime.archives import archive_path, assert_gives_the_interpreters_results
from tests.support.cases import CASES, draw
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.hosts import module_of
from tests.support.model_builder import Op, Tensor, serialize
from tests.support.real_models import EXHAUSTIVE, needs_real_models, real_model
from tests.support.tiny_models import CHAIN_INPUT, accumulator, chain, expected, noise

REPRESENTATIVE = (
    "activation__logistic_int8",
    "binary__add_int8_broadcast_both",
    "concat__uint8_rescaled_ties",
    "conv__int8_3_to_17_stride2",
    "dense__int8_per_tensor",
    "lstm__step_plain",
    "matmul__int8_rank5_broadcast",
    "pad__int8",
    "pool__average_int8_same",
    "quantize__float32_to_int8",
    "reduce__mean_int8_spatial",
    "resize__bilinear_int8_half_pixel",
)
MODELS = ("mlperf_tiny_kws_int8", "mlperf_tiny_resnet8_int8", "mnist_lstm_int8", "dtln_lstm_int8")


@cache
def missing_tool():
    try:
        import pyopencl
    except ImportError:
        return "pyopencl is not installed"
    try:
        return None if any(platform.get_devices() for platform in pyopencl.get_platforms()) else "no OpenCL device"
    except pyopencl.Error:
        return "no OpenCL platform, such as PoCL, is installed"


@pytest.fixture
def device():
    if reason := missing_tool():
        pytest.skip(reason)


@pytest.mark.parametrize("name", CASES if EXHAUSTIVE else REPRESENTATIVE)
def test_case(device, name):
    assert_runs_like_interpreter(qext.compile(draw(name), "opencl").run, draw(name))


@needs_real_models
@pytest.mark.parametrize("name", MODELS if EXHAUSTIVE else ["mnist_lstm_int8"])
def test_model_with_its_inner_tensors(device, name):
    report = qext.verify(real_model(name), "opencl", runs=2)
    assert report.ok, report


@pytest.mark.parametrize(("dtype", "rounding"), [("uint8", None), ("int16", "DOUBLE"), ("int16", "FLOAT")])
def test_requantizing_concatenation_is_one_kernel_with_whole_scales(device, dtype, rounding):
    """Each ratio lies less than seven digits from one that makes ties of half the values."""
    values = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, dtype=dtype).reshape(-1, 2)
    scales = [np.nextafter(np.float32(0.5), np.float32(0)), np.float32(1), np.nextafter(np.float32(1.5), np.float32(0))]

    def join(*parts):
        return qext.op.concatenate(parts, scales, [0, 0, 0], 1.0, 0, axis=1, rounding=rounding)

    parts = values, values[::-1].copy(), values.copy()
    model = qext.compile(module_of(join, *parts), "opencl")
    assert len(model.manifest.launches) == model.executor.source.count("// Function:") == 1
    assert model.manifest.device_features == (("cl_khr_fp64",) if rounding == "FLOAT" else ())
    assert_array_equal(model.run(*parts)[0], join(*parts), strict=True)


def float_steps():
    """(x * k + y) / k, where k has no short decimal form."""
    x, y, product, total, quotient = (Tensor("float32", (4096,)) for _ in range(5))
    k = Tensor("float32", (1,), data=[1.0000001 * 1.2345678])
    layers = [Op("MUL", [x, k], product, {}), Op("ADD", [product, y], total, {}), Op("DIV", [total, k], quotient, {})]
    return serialize(layers)


def test_float_steps_round_one_by_one(device):
    x, y = np.random.default_rng(0).standard_normal((2, 4096), np.float32)
    model = qext.compile(float_steps(), "opencl")
    assert len(model.manifest.launches) == 1
    assert model.run(x, y)[0].tobytes() == expected(float_steps(), x, y)[0].tobytes()


def test_a_device_that_would_round_differently_is_refused(device, monkeypatch):
    monkeypatch.setattr(opencl, "_features", lambda device: set())
    with pytest.raises(qext.TargetError, match="needs correctly rounded float32 division"):
        qext.compile(float_steps(), "opencl").run(*np.zeros((2, 4096), np.float32))
    with pytest.raises(qext.TargetError, match="needs cl_khr_fp64"):
        qext.compile(chain(), "opencl").run(noise())


def test_state_carries_and_resets(device):
    model, step = qext.compile(accumulator(), "opencl"), np.arange(8, dtype="int8")
    assert [model.run(step)[0].tolist() for _ in range(3)] == [(step * count).tolist() for count in range(3)]
    assert [state.tolist() for state in model.read_state().values()] == [(step * 3).tolist()]
    model.reset()
    assert not model.run(step)[0].any()


def test_threads_share_a_model(device):
    model, feeds = qext.compile(chain(), "opencl"), [noise(seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(model.run, feeds)), [expected(chain(), feed) for feed in feeds])


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_an_archive_of_each_format_version_runs(device, version):
    assert_gives_the_interpreters_results(qext.load(archive_path(version, device="opencl")), version)


def test_command_line(device, chain_path, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "no-compiler-is-needed")
    np.savez("x.npz", **{CHAIN_INPUT: noise()})
    assert main(["compile", str(chain_path), "--target", "opencl", "--dump-code", "cl"]) == 0
    monkeypatch.delenv("CC")
    assert (
        main(["run", "module.tar", "-i", "x.npz", "-o", "y.npz", "--device", "cl", "--profile", "--number", "1"]) == 0
    )
    assert_array_equal(np.load("y.npz")["output_0"], expected(chain(), noise())[0], strict=True)
    assert "second" in capfd.readouterr().out
    assert (tmp_path / "module.tar.cl").read_text() == qext.load("module.tar").executor.source
    assert main(["run", "module.tar", "--device", "cpu"]) == 4
    assert main(["compile", str(chain_path), "--target", "opencl", "-f", "standalone"]) == 4
    assert main(["inspect", "module.tar"]) == 0


def test_source_that_does_not_build_is_an_error(device):
    model = qext.compile(chain(), "opencl")
    model.executor.source += "damaged"
    with pytest.raises(qext.TargetError, match="cannot build the kernels"):
        model.run(noise())


def test_only_running_needs_pyopencl(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    model, path = qext.compile(chain(), "opencl"), tmp_path / "chain.tar"
    model.save(path)
    with tarfile.open(path) as tar:
        assert tar.getnames() == ["mod.cl", "mod.json", "mod.params"]
        assert tar.extractfile("mod.cl").readline() == b"#pragma OPENCL FP_CONTRACT OFF\n"
        assert len(json.load(tar.extractfile("mod.json"))["launches"]) == 3
    assert qext.load(path).manifest == model.manifest
    with pytest.raises(qext.TargetError, match="needs pyopencl"):
        qext.load(path).run(noise())
    with pytest.raises(qext.TargetError, match="no cross compiler"):
        model.save(path, cross_compiler="cc")
