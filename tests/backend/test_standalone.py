"""`tvmc compile -f standalone`, built into C programs for this machine."""

import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.driver.cli import main
from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.standalone import compile_standalone
from relay_qext.runtime import tvm_runtime
from tests.support import tiny_models
from tests.support.cross import Platform, execute
from tests.support.exactness import assert_runs_like_interpreter
from tests.support.model_builder import Op, Tensor, serialize

HERE = Platform("llvm -mcpu=native", linking="")
STRICT = "cc -std=c11 -Wall -Wextra -Wpedantic -Werror"
# Each thread adds its own number to its own total, a hundred times over and again after each reset.
TWO_ARENAS = """
#include <pthread.h>
#include "net.h"
static _Alignas(64) char arenas[2][NET_ARENA_BYTES];
static void *count(void *arena) {
    int8_t step = arena == arenas[0] ? 1 : -1, x[8] = {step}, before[8];
    for (int round = 0; round < 100000; round++) {
        if (round % 100 == 0) net_reset(arena);
        if (net_run(arena, (const void *[]){x}, (void *[]){before}) || before[0] != round % 100 * step) return arena;
    }
    return 0;
}
int main(void) {
    pthread_t other;
    void *failed;
    if (pthread_create(&other, 0, count, arenas[1]) || count(arenas[0]) || pthread_join(other, &failed)) return 1;
    return failed || net_run(arenas[0] + 16, 0, 0) != 1 || net_run(0, 0, 0) != 1;
}
"""


def unpack(content, folder, *flags):
    (folder / "net.tflite").write_bytes(content)
    command = ["compile", str(folder / "net.tflite"), "-f", "standalone", "--module-name", "net", *flags]
    assert main([*command, "-o", str(folder / "net.tar")]) == 0
    with tarfile.open(folder / "net.tar") as tar:
        for member in tar:
            (folder / member.name).write_bytes(tar.extractfile(member).read())
        return tar.getnames()


def test_the_example_prints_the_interpreters_scores(tmp_path):
    assert unpack(tiny_models.chain(), tmp_path) == ["net.h", "net.o"]
    execute(f"{STRICT} -I. {Path(__file__).parents[2] / 'examples/classify.c'} net.o -lm -o classify", tmp_path)
    image = tiny_models.noise()
    printed = subprocess.run([tmp_path / "classify"], input=image.tobytes(), capture_output=True, check=True).stdout
    (scores,) = tiny_models.expected(tiny_models.chain(), image)
    assert [float(line.split()[-1]) for line in printed.splitlines()] == ((scores[0] + 2.0) * 0.5).tolist()


def test_several_models_link_into_one_program():
    names = "pair", "convolution", "accumulator", "branching"
    HERE.assert_exact({name: getattr(tiny_models, name)() for name in names})


@pytest.mark.parametrize("target", ["llvm -mcpu=native", "c"])
def test_all_that_changes_is_in_the_arena(tmp_path, target):
    unpack(tiny_models.accumulator(), tmp_path, "--target", target)
    symbols = {line.split()[-1]: line.split()[-2] for line in execute("nm net.o", tmp_path).splitlines()}
    assert {name for name, kind in symbols.items() if kind not in "trU"} == {"net_reset", "net_invoke", "net_run"}
    assert {name for name, kind in symbols.items() if kind == "U"} <= {"memcpy", "memset", "memmove"}
    (tmp_path / "main.c").write_text(TWO_ARENAS)
    execute(f"{STRICT} main.c net.o -pthread -o main", tmp_path)
    execute("./main", tmp_path)


# Runs the model in place on a stack of its own, and prints the outputs and how much of that stack has changed.
IN_PLACE = """
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include "net.h"
static _Alignas(64) char arena[NET_ARENA_BYTES], stack[1 << 20];
static int status;
static void invoke(void) { status = net_invoke(arena); }
int main(void) {
    ucontext_t caller, callee;
    size_t untouched = 0;
    if (!fread(arena + NET_INPUT_0_OFFSET, NET_INPUT_0_BYTES, 1, fopen("input", "rb")) || getcontext(&callee)) return 1;
    callee.uc_stack = (stack_t){.ss_sp = memset(stack, 'x', sizeof stack), .ss_size = sizeof stack};
    callee.uc_link = &caller;
    makecontext(&callee, invoke, 0);
    swapcontext(&caller, &callee);
    while (stack[untouched] == 'x') untouched++;
    printf("%zu %d", sizeof stack - untouched, NET_STACK_BYTES);
    for (int i = 0; i < NET_OUTPUT_0_SIZE; i++) printf(" %d", (NET_OUTPUT_0_TYPE)arena[NET_OUTPUT_0_OFFSET + i]);
    return status || net_invoke(arena + 8) != 1;
}
"""


@pytest.mark.parametrize("target", ["llvm -mcpu=native", "c"])
def test_invoke_works_in_the_arena_and_within_its_stack(tmp_path, target):
    content, image = tiny_models.convolution(), tiny_models.noise((1, 5, 4, 3))
    unpack(content, tmp_path, "--target", target)
    image.tofile(tmp_path / "input")
    (tmp_path / "main.c").write_text(IN_PLACE)
    execute("cc main.c net.o -lm -o main", tmp_path)
    used, bound, *outputs = map(int, execute("./main", tmp_path).split())
    assert outputs == tiny_models.expected(content, image)[0].ravel().tolist()
    assert 0 < used <= bound


def test_no_size_is_claimed_for_code_that_link_time_optimization_has_yet_to_make(tmp_path, capsys):
    unpack(tiny_models.pair(), tmp_path, "--target", "c", "--cross-compiler-options=-flto")
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == ["arena"]
    assert "STACK_BYTES" not in (tmp_path / "net.h").read_text()


def test_the_header_describes_each_tensor(tmp_path):
    x = Tensor("int16", (2, 3), 1 / 3, name='a "b"\\??/\né')
    unpack(serialize(Op("QUANTIZE", [x], Tensor("int8", (2, 3), 0.7, -5))), tmp_path)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net.h"\nint main(void) { int shape[NET_INPUT_0_RANK] = NET_INPUT_0_SHAPE;'
        'printf("%d %d %d %d %a %d|%s", shape[0], shape[1], NET_INPUT_0_BYTES, NET_OUTPUT_0_BYTES, NET_INPUT_0_SCALE,'
        "1-NET_OUTPUT_0_ZERO_POINT, NET_INPUT_0_NAME); }"
    )
    execute(f"{STRICT} main.c -o main", tmp_path)
    assert execute("./main", tmp_path) == f"2 3 12 6 0x1.555556p-2 6|{x.name}"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("-f standalone --module-name 2-net", "C identifier"),
        ("-f standalone --module-name qext", "reserved"),
        ("--module-name net", "needs -f standalone"),
    ],
)
def test_mistaken_names_are_refused(chain_path, tmp_path, capsys, flags, complaint):
    assert main(["compile", str(chain_path), "-o", str(tmp_path / "net.tar"), *flags.split()]) == 4
    assert complaint in capsys.readouterr().err


def stock_softmax(shape):
    if tvm_runtime.NAME == "relay":
        from tvm import IRModule, relay

        return IRModule.from_expr(relay.nn.softmax(relay.var("x", shape=shape)))
    from tvm import relax

    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType(shape, "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.nn.softmax(x)))
    return builder.get()


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_stock_operator_that_allocates_is_refused_by_name(target):
    with pytest.raises(qext.Error, match=r"softmax allocates a workspace"):
        compile_standalone(stock_softmax((600, 600)), "net", CompileOptions(target))


def test_the_c_target_runs_stock_operators():
    (shares,) = qext.compile(stock_softmax((600, 4)), "c").run(np.ones((600, 4), np.float32))
    assert (shares == 0.25).all()


def test_the_c_target_runs_and_saves(tmp_path):
    content = tiny_models.accumulator(bump=1)
    model = qext.compile(content, "c")
    model.save(tmp_path / "model.tar")
    for each in model, qext.load(tmp_path / "model.tar"):
        assert_runs_like_interpreter(each.run, content)
