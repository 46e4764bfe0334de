import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tvm.ir.transform import PassContext

import relay_qext as qext
from relay_qext.driver import compiler
from relay_qext.driver.cli import run
from relay_qext.driver.verify import child, comparison
from tests.support.hosts import only_relax
from tests.support.tiny_models import CHAIN_INPUT, chain, convolution, expected, noise, pair


@pytest.fixture
def request_of(tvmc, monkeypatch, chain_model):
    """What a compile command asks of the compiler, which is not run."""
    seen = SimpleNamespace()

    def record(source, options):
        seen.__dict__.update(vars(options), source=source, context=PassContext.current())
        return chain_model

    def run_command(line):
        result = tvmc(f"compile {line}")
        assert (result.status, result.err) == (0, "")
        return seen

    monkeypatch.setattr(compiler, "compile_with", record)
    return run_command


def test_compile_and_run_are_exact_and_silent_in_a_pipe(tvmc):
    assert vars(tvmc("compile chain.tflite --dump-code relay,tir,ll,asm")) == {"status": 0, "out": "", "err": ""}
    assert vars(tvmc("run module.tar -i x.npz --output y.npz")) == {"status": 0, "out": "", "err": ""}
    assert list(np.load("y.npz")) == ["output_0"]
    assert_array_equal(np.load("y.npz")["output_0"], expected(chain(), noise())[0], strict=True)
    dumps = [f"module.tar.{suffix}" for suffix in ("asm", "ll", "relay", "tir")]
    assert sorted(os.listdir()) == ["chain.tar", "chain.tflite", "module.tar", *dumps, "x.npz", "y.npz"]
    assert all(os.path.getsize(dump) for dump in dumps)


def test_progress_is_drawn_on_a_terminal_and_then_erased(tvmc, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    drawn = tvmc("compile chain.tflite").err
    assert "\rlinking" in drawn and drawn.endswith("\r\x1b[K") and "\n" not in drawn


def test_opt_level_0_is_canonical_and_the_profile_marks_it(tvmc):
    assert tvmc("compile -O 0 chain.tflite").status == 0
    header, *layers, total, note = tvmc("run module.tar --profile --repeat 1 --number 1").out.splitlines()
    assert header.split() == ["time", "(us)", "share", "GMAC/s", "kernel", "layer"]
    assert [line.split()[-1] for line in layers if " * " in line] == ["first", "second", "third"]
    assert "100.0%" in total and note.startswith("* canonical")


def test_a_desired_layout_keeps_the_inputs_and_the_bytes(tvmc, tmp_path):
    (tmp_path / "conv.tflite").write_bytes(convolution())
    assert tvmc("compile --desired-layout NCHW conv.tflite").status == 0
    image = noise((1, 5, 4, 3))
    assert_array_equal(qext.load("module.tar").run(image), expected(convolution(), image))


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("chain.tflite --model-format tflite -f so", "target", "llvm -mcpu=native"),
        ("chain.tflite --target llvm --target-llvm-mcpu haswell", "target", "llvm -mcpu=haswell"),
        (
            """chain.tflite --target '{"kind": "llvm"}' --target-llvm-mattr +avx2,+fma""",
            "target",
            {"kind": "llvm", "mattr": ["+avx2", "+fma"]},
        ),
        (
            "chain.tflite --input-shapes 'a:0:[8, 16] b/c:[] d:[1]'",
            "shape_dict",
            {"a:0": (8, 16), "b/c": (), "d": (1,)},
        ),
        ("chain.tflite --signature encode", "signature", "encode"),
        ("--desired-layout NCHW chain.tflite", "source", "chain.tflite"),
        ("--desired-layout NCHW chain.tflite --desired-layout-ops qnn.conv2d", "source", "chain.tflite"),
        (
            "--desired-layout NCHW NHWC:HWIO --desired-layout-ops qnn.conv2d nn.conv2d chain.tflite",
            "desired_layouts",
            {"qext.conv2d": ["NCHW", "default"], "nn.conv2d": ["NHWC", "HWIO"]},
        ),
    ],
)
def test_flags_reach_the_compiler(request_of, line, field, value):
    assert getattr(request_of(line), field) == value


def test_pass_flags_reach_the_pass_context(request_of):
    key = next(str(name) for name in PassContext.list_configs() if name.endswith(".disable_vectorize"))
    context = request_of(
        "chain.tflite -O 2 --pass-config tir.disable_vectorize=true --disabled-pass FoldConstant"
    ).context
    assert (context.opt_level, bool(context.config[key]), list(context.disabled_pass)) == (2, True, ["FoldConstant"])


def test_run_reads_an_npy_file_and_prints_the_top_values(tvmc):
    np.save("x.npy", noise())
    scores = expected(chain(), noise())[0][0]
    best = sorted(range(8), key=lambda index: -int(scores[index]))[:3]
    assert tvmc("run chain.tar -i x.npy --print-top 3").out == f"{np.array([best, scores[best]])}\n"


def test_the_timing_table_keeps_the_stock_layout(tvmc, monkeypatch):
    monkeypatch.setattr(run, "time_runs", lambda *_, repeat, number, end_to_end: [0.001, 0.002, 0.006][:repeat])
    assert tvmc("run chain.tar -i x.npz --print-time --repeat 3 --number 2").out.splitlines() == [
        "Execution time summary:",
        " mean (ms)   median (ms)    max (ms)     min (ms)     std (ms)  ",
        "   3.0000       2.0000       6.0000       1.0000       2.1602   ",
    ]


def test_run_fills_missing_inputs_and_says_so(tvmc):
    assert "random values from -128 to 127" in tvmc("run chain.tar --end-to-end --number 1").err
    assert f"'{CHAIN_INPUT}' was not given" in tvmc("run chain.tar --fill-mode ones -o y.npz").err
    assert_array_equal(np.load("y.npz")["output_0"], expected(chain(), np.ones((1, 16), np.int8))[0])


def test_a_partial_file_of_inputs_needs_a_fill_mode(tvmc, pair_model):
    pair_model.save("pair.tar")
    a = noise((2, 5))
    np.savez("a.npz", **{"a:0": a})
    assert "no value was given for input 'self'" in tvmc("run pair.tar -i a.npz").err
    assert tvmc("run pair.tar -i a.npz --fill-mode zeros -o y.npz").status == 0
    assert_array_equal(list(np.load("y.npz").values()), expected(pair(), a, np.zeros_like(a)))


def test_verify_exits_with_0_1_or_4(tvmc, monkeypatch, tmp_path):
    result = tvmc("verify chain.tflite -i x.npz")
    assert (result.status, result.out[:3], result.err) == (0, "ok:", "")
    monkeypatch.setattr(comparison, "compile_with", lambda _, options: compiler.compile_with(chain(5), options))
    result = tvmc("verify chain.tflite --runs 2 --seed 7")
    assert result.status == 1 and "layer 'second'" in result.out
    monkeypatch.setattr(child, "_PROGRAM", tmp_path / "absent.py")
    result = tvmc("verify chain.tflite")
    assert result.status == 4 and "no reference" in result.err


def test_verify_reports_on_each_of_many_models(tvmc, monkeypatch, tmp_path):
    (tmp_path / "pair.tflite").write_bytes(pair())
    result = tvmc("verify absent.tflite pair.tflite")
    first, second, summary = result.out.splitlines()
    assert first.startswith("absent.tflite: not checked: ") and second.startswith("pair.tflite: ok: ")
    assert (result.status, summary) == (4, "1 passed, 0 differed, 1 not checked")
    monkeypatch.setattr(comparison, "compile_with", lambda _, options: compiler.compile_with(chain(5), options))
    result = tvmc("verify chain.tflite absent.tflite")
    assert (result.status, result.out.splitlines()[-1]) == (1, "0 passed, 1 differed, 1 not checked")


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("", 2, "COMMAND"),
        ("compile", 2, "FILE"),
        ("compile --frobnicate 3 chain.tflite", 2, "--frobnicate"),
        ("compile chain.tflite --input-shapes x:1,2", 2, "--input-shapes"),
        ("compile chain.tflite --dump-code pdf", 2, "'pdf'"),
        ("compile chain.tflite --desired-layout-ops nn.conv2d", 2, "needs --desired-layout"),
        ("compile chain.tflite --target c --target-llvm-mcpu haswell", 2, "needs an llvm target"),
        ("compile chain.tflite --target 'llvm -mcpu=znver3' --target-llvm-mcpu haswell", 2, "repeats"),
        ("run chain.tar --repeat 0", 2, "--repeat"),
        pytest.param("tune chain.tflite", 4, "tvmc tune", marks=only_relax),
        ("compile chain.tflite --executor aot --executor-aot-unpacked-api 1", 4, "-f standalone"),
        ("compile chain.tflite --target 'llvm, qext'", 4, "qext and then one target"),
        ("compile chain.tflite --executor jit", 2, "aot, graph or vm"),
        pytest.param("compile chain.tflite --executor vm", 4, "tvm.compile", marks=only_relax),
        ("compile chain.tflite --runtime crt", 4, "--runtime"),
        ("compile chain.tflite --tuning-records absent.json", 4, "--tuning-records"),
        ("compile chain.tflite -f mlf", 4, "mlf"),
        pytest.param("compile chain.tflite --model-format onnx", 4, "onnx", marks=only_relax),
        ("compile chain.tflite --target 'llvm -mcpu=haswel'", 4, "haswel"),
        ("compile chain.tflite --input-shapes nameless:[1,16]", 4, "nameless"),
        ("compile chain.tflite --pass-config no.such=1", 4, "no.such"),
        ("compile chain.tflite --disabled-pass FoldConstnt", 4, "did you mean 'FoldConstant'"),
        ("compile chain.tflite --cross-compiler no-such-gcc", 4, "no-such-gcc"),
        ("compile chain.tflite -o absent/model.tar", 4, "absent/model.tar"),
        ("compile chain.tflite -o chain.tflite", 4, "the model itself"),
        ("compile absent.tflite", 4, "absent.tflite"),
        ("run absent.tar", 4, "absent.tar"),
        ("run chain.tflite", 4, "compile it first"),
        ("run chain.tar --device cuda", 4, "cuda"),
        ("run chain.tar --rpc-key board", 2, "needs --rpc-tracker"),
        ("verify chain.tflite --rpc-tracker 127.0.0.1:1", 2, "needs --rpc-key"),
        ("verify chain.tflite --rpc-tracker 127.0.0.1:70000", 2, "expected HOST:PORT"),
        ("verify chain.tflite --cross-compiler gcc", 2, "needs --rpc-tracker"),
        ("run chain.tar -i floats.npz", 4, "must be int8, got float32"),
        ("run chain.tar -i misnamed.npz --fill-mode zeros", 4, "no input 'wrong'"),
        ("run chain.tar -i chain.tflite", 4, "neither an .npz nor an .npy"),
        ("run chain.tar -i x.npz -o absent/y.npz", 4, "absent/y.npz"),
    ],
)
def test_a_mistake_gets_a_short_error_and_writes_nothing(tvmc, line, status, cause):
    np.savez("floats.npz", **{CHAIN_INPUT: noise().astype(np.float32)})
    np.savez("misnamed.npz", wrong=noise())
    files = sorted(os.listdir())
    result = tvmc(line)
    assert (result.status, result.out) == (status, "")
    assert cause in result.err and "unexpected" not in result.err and len(result.err.splitlines()) <= 4
    assert sorted(os.listdir()) == files
