import dataclasses
import inspect

import pytest
from numpy.testing import assert_array_equal
from tvm.ir.instrument import pass_instrument
from tvm.ir.transform import PassContext

import relay_qext as qext
from relay_qext.backend import Capability
from relay_qext.driver.compiler import CompileOptions, prepare_module
from relay_qext.driver.disabled_passes import PASS_NAMES
from relay_qext.transform.rewrite.table import REWRITES
from tests.support.tiny_models import chain, convolution, expected, noise

with_and_without_prefix = pytest.mark.parametrize("prefix", ["qext.", ""])


@with_and_without_prefix
def test_without_tuned_kernels_every_kernel_is_canonical(tvmc, prefix):
    assert tvmc(f"compile chain.tflite --disabled-pass {prefix}TunedKernels").status == 0
    model = qext.load("module.tar")
    assert {step.tuned for step in model.manifest.steps} == {False}
    assert_array_equal(model.run(noise()), expected(chain(), noise()))


@with_and_without_prefix
def test_a_disabled_rewrite_is_the_only_one_skipped(tvmc, monkeypatch, prefix):
    applied = set()
    for name, rewrite in REWRITES.items():

        def record(graph, *arguments, rewrite=rewrite):
            applied.add(rewrite.name)
            return rewrite.apply(graph, *arguments)

        monkeypatch.setitem(REWRITES, name, dataclasses.replace(rewrite, apply=record))
    target = "'llvm -mtriple=x86_64-linux-gnu -mcpu=haswell'"
    monkeypatch.setattr(qext.Model, "save", lambda *_: None)
    assert tvmc(f"compile chain.tflite --target {target} --disabled-pass {prefix}FuseEpilogues").status == 0
    for_small_cores = {name for name, rewrite in REWRITES.items() if Capability.SMALL_CORE in rewrite.needs}
    assert applied == REWRITES.keys() - for_small_cores - {"FuseEpilogues"}


@with_and_without_prefix
@pytest.mark.parametrize("name", ["RemoveUnreachable", "FromStockQnn", "ConvertLayout"])
def test_a_disabled_pass_before_kernel_selection_is_skipped(prefix, name):
    ran = set()

    @pass_instrument
    class Recorder:
        def run_before_pass(self, module, info):
            ran.add(str(info.name))

    with PassContext(disabled_pass=[prefix + name], instruments=[Recorder()]):
        prepare_module(convolution(), CompileOptions(desired_layouts={"qext.conv2d": ["NCHW", "default"]}))
    assert {"qext.RemoveUnreachable", "qext.FromStockQnn", "qext.ConvertLayout"} - ran == {f"qext.{name}"}


@with_and_without_prefix
@pytest.mark.parametrize("name", ["CanonicalizeStockQnn", "SelectKernels", "Link"])
def test_a_required_pass_is_refused_by_name(tvmc, prefix, name):
    message = f"qext.{name} cannot be disabled"
    for output_format in ("so", "standalone"):
        result = tvmc(f"compile chain.tflite -f {output_format} --disabled-pass {prefix}{name}")
        assert result.status == 4 and message in result.err
    with PassContext(disabled_pass=[prefix + name]), pytest.raises(qext.UnsupportedError, match=message):
        qext.compile(chain())


@pytest.mark.parametrize("name", ["qext.FoldConstant", "tir.TunedKernels", "qext.TunedKernel", "CallGraph"])
def test_a_name_that_would_disable_nothing_is_refused(tvmc, name):
    result = tvmc(f"compile chain.tflite --disabled-pass {name}")
    assert result.status == 4 and "does not know" in result.err


def test_every_public_pass_can_be_named():
    functions = [name for name, _ in inspect.getmembers(qext.transform, inspect.isfunction)]
    assert {name for name in functions if name[0].isupper()} == set(PASS_NAMES) - REWRITES.keys()
