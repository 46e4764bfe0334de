"""Compiling for CUDA needs no GPU."""

import re
import shutil
import subprocess
import sys
import tarfile

import pytest

import relay_qext as qext
from relay_qext.driver.cli import main
from relay_qext.runtime.manifest import TENSOR_CORES
from tests.backend.cuda.subjects import MODELS, SUBJECTS
from tests.support import tiny_models
from tests.support.cases import CASES, draw
from tests.support.exactness import kernel_names
from tests.support.hosts import only_relax
from tests.support.real_models import needs_real_models, real_model

pytestmark = only_relax

FOR_NVCC = (
    "tile_2_4_1",
    "staged",
    "awkward_1",
    "wide_elementwise",
    "case_control_flow__state_in_a_branch_in_a_loop",
    "case_lstm__step_plain",
)


def assert_has_source_for_every_step(model):
    defined = set(re.findall(r"__global__ void __launch_bounds__\(\d+, \d+\) (\w+)\(", model.executor.source))
    assert defined == {launch.function for launch in model.manifest.launches}
    assert len(model.manifest.launches) == len(model.manifest.steps)


@pytest.mark.parametrize("name", list(CASES)[::7])
def test_a_case_generates_source(name):
    assert_has_source_for_every_step(qext.compile(draw(name), "cuda"))


@needs_real_models
@pytest.mark.parametrize("name", MODELS)
def test_a_model_generates_source_with_its_products_on_tuned_kernels(name):
    model = qext.compile(real_model(name), "cuda")
    assert_has_source_for_every_step(model)
    assert model.manifest.device_features == (TENSOR_CORES,)
    untuned = [step for step in model.manifest.steps if not step.tuned and not step.kernel.startswith("scan")]
    assert not [step for step in untuned if step.multiply_adds and not step.layer.startswith("AVERAGE_POOL")]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.parametrize("name", FOR_NVCC)
def test_nvcc_compiles_it_with_nothing_in_local_memory(name, tmp_path):
    (tmp_path / "model.cu").write_text(SUBJECTS[name]().model.executor.source)
    command = ["nvcc", "-w", "-cubin", "-arch=sm_80", "-Xptxas", "-v", "model.cu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert name.startswith("case") or set(re.findall(r"(\d+) bytes stack frame", result.stderr)) == {"0"}


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_no_flag_can_fuse_float_steps(tmp_path):
    (tmp_path / "model.cu").write_text(SUBJECTS["strict_floats"]().model.executor.source)
    subprocess.run(["nvcc", "-w", "-ptx", "-arch=sm_80", "--fmad=true", "model.cu"], cwd=tmp_path, check=True)
    steps = set(re.findall(r"\b(?:add|mul|div|fma)\S*\.f32", (tmp_path / "model.ptx").read_text()))
    assert steps == {"mul.rn.f32", "add.rn.f32", "div.rn.f32"}


def test_tables_and_residuals_are_fused():
    names = [name.partition(" cuda")[0] for name in kernel_names(SUBJECTS["tile_1_1_1"]().model)]
    assert names == ["convolution", "1x1 convolution", "convolution + table + add", "1x1 convolution"]


def test_equal_layers_share_no_function_if_their_operands_differ_in_alignment():
    first, second = SUBJECTS["alike_but_for_alignment"]().model.manifest.launches
    assert first.function != second.function


def test_an_older_gpu_gets_canonical_kernels():
    model = qext.compile(tiny_models.convolution(), "cuda -arch=sm_75")
    assert (set(kernel_names(model)), model.manifest.device_features) == ({"canonical"}, ())
    assert qext.compile(tiny_models.convolution(), "nvidia/nvidia-a100").manifest.device_features == (TENSOR_CORES,)
    with pytest.raises(qext.TargetError, match="unknown CUDA architecture 'hopper'"):
        qext.compile(tiny_models.convolution(), "cuda -arch=hopper")


def test_only_running_needs_a_gpu(chain_path, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "no-compiler-is-needed")
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["compile", str(chain_path), "--target", "cuda", "--dump-code", "cu"]) == 0
    with tarfile.open("module.tar") as tar:
        assert tar.getnames() == ["mod.cu", "mod.json", "mod.params"]
    loaded = qext.load("module.tar")
    assert loaded.executor.source == (tmp_path / "module.tar.cu").read_text()
    assert loaded.manifest == qext.compile(chain_path, "cuda").manifest
    assert main(["inspect", "module.tar"]) == 0
    for command in ["run", "module.tar"], ["verify", str(chain_path), "--target", "cuda"]:
        assert main(command) == 4
        assert "needs an NVIDIA GPU" in capfd.readouterr().err
    assert main(["run", "module.tar", "--device", "cl"]) == 4
    assert main(["compile", str(chain_path), "--target", "cuda", "-f", "standalone"]) == 4


def test_cupy_without_a_driver_is_a_clear_error():
    if pytest.importorskip("cupy", reason="it needs the extra 'cuda'").is_available():
        pytest.skip("this machine has a GPU")
    with pytest.raises(qext.TargetError, match="cannot open a CUDA device"):
        qext.compile(tiny_models.chain(), "cuda").run(tiny_models.noise())
