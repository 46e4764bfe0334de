"""`verify` for a microcontroller, and the emulated board's own checks."""

import re
from dataclasses import replace

import numpy as np
import pytest

import relay_qext as qext
from benchmarks import micro
from relay_qext.backend import backend_for
from relay_qext.backend.standalone.emulator import CrashError, EmulatedExecutor, TooLargeError
from relay_qext.backend.standalone.stack import allowance
from relay_qext.driver.cli import main
from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.standalone import compile_standalone
from relay_qext.driver.verify import comparison
from relay_qext.runtime import Model
from relay_qext.target.parsing import parse_target
from tests.support import tiny_models
from tests.support.cases import draw
from tests.support.cross import execute, required_board
from tests.support.real_models import EXHAUSTIVE

CORES = micro.CORES | {"m23": "llvm -mcpu=cortex-m23"}
M4 = CORES["m4"]
USUAL_CORES = CORES if EXHAUSTIVE else ("m0", "m4", "m55", "rv32")
IMPOSTOR = """
#include <math.h>
#include <string.h>
void net_reset(void *arena) {}
int net_invoke(volatile char *arena) { %s; return 0; }
int net_run(void *arena, const void *const inputs[], void *const outputs[]) { return net_invoke(arena); }
"""


def impostor(target, statements, folder):
    """The executor of a small model, whose object is replaced by one that does something else."""
    board, backend = required_board(target), backend_for(target)
    (folder / "net.c").write_text(IMPOSTOR % statements)
    flags = f"{board.compiler_flags} {board.toolchain.abi_flags(backend.target)}"
    execute(f"{board.toolchain.compiler} {flags} -O1 -fstack-usage -c net.c", folder)
    library = compile_standalone(tiny_models.pair(), "net", CompileOptions(target))
    library = replace(library, files={"net.o": (folder / "net.o").read_bytes()}, stack_bytes=256)
    return EmulatedExecutor(backend.describe(library.program), library, backend.target, board)


@pytest.mark.parametrize("core", USUAL_CORES)
def test_inner_tensors_are_compared_on_each_core(core):
    board = required_board(CORES[core])
    report = qext.verify(tiny_models.chain(), CORES[core], runs=2, arithmetic="micro")
    assert report.ok and report.tensors == 3, report
    assert board.name in str(report)


def test_state_is_carried_from_run_to_run():
    required_board(M4)
    report = qext.verify(tiny_models.accumulator(bump=1), M4, runs=3)
    assert report.ok and report.tensors == 3, report


def test_a_failed_run_agrees_with_the_interpreters_stop():
    required_board(M4)
    report = qext.verify(tiny_models.lookup(), M4, inputs=[np.int32([0, 7]), np.int32([2, 1])])
    assert report.ok and "run 0: the model and the interpreter both stop" in str(report)


@pytest.mark.parametrize("float_abi", ["soft", "softfp", "hard"] if EXHAUSTIVE else ["hard"])
def test_a_model_that_calls_libm_runs_within_its_stack(float_abi):
    required_board(M4)
    report = qext.verify(draw("elementwise__roots_and_log_float32"), f"{M4} -mfloat-abi={float_abi}", runs=1)
    assert report.ok, report


def test_the_wrong_layer_is_named(monkeypatch, chain_path, capsys):
    required_board(M4)
    build = comparison.compile_for_board
    monkeypatch.setattr(comparison, "compile_for_board", lambda _, *rest: build(tiny_models.chain(3), *rest))
    assert main(["verify", str(chain_path), "--target", M4, "--runs", "1"]) == 1
    assert "first difference in layer 'second'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("core", "statements", "complaint"),
    [
        ("m4", "arena[-1] ^= 1", "wrote to offset -1 of an arena"),
        ("m4", "arena[700] ^= 1", "wrote to offset 700 of an arena"),
        ("m4", "volatile char row[900]; row[0] = ~row[0]", r"used 9\d\d bytes of stack, and promised 256"),
        ("m0", '__asm__ volatile("ldr r3, [%0]" : : "l"(arena + 1) : "r3")', "took a fault"),
        ("rv32", '__asm__ volatile("unimp")', "took a fault"),
    ],
)
def test_a_broken_promise_is_noticed(tmp_path, core, statements, complaint):
    with pytest.raises(CrashError, match=complaint):
        Model(impostor(CORES[core], statements, tmp_path)).run(*[tiny_models.noise((2, 5))] * 2)


def test_verify_reports_a_crash_as_a_difference(monkeypatch, tmp_path):
    executor = impostor(M4, "arena[-1] ^= 1", tmp_path)
    monkeypatch.setattr(comparison, "compile_for_board", lambda *_: executor)
    assert "wrote to offset -1" in qext.verify(tiny_models.pair(), M4, runs=1).difference.detail


@pytest.mark.parametrize("core", USUAL_CORES)
def test_a_loop_of_two_instructions_is_counted(tmp_path, core):
    loop = "1: addi %0, %0, -1; bnez %0, 1b" if core == "rv32" else ".syntax unified; 1: subs %0, #1; bne 1b"
    statements = f'int left = 500000; __asm__ volatile("{loop}" : "+r"(left) : : "cc")'
    assert 0 <= impostor(CORES[core], statements, tmp_path).new_workspace().execute() - 1_000_000 < 40


DEEPEST_ROUTINES = {
    "memory": "volatile int n = 31; memcpy((char *)arena + 1, (char *)arena + 32, n); memset((char *)arena + 1, 0, n)",
    "helpers": "volatile long long n = -1234567890123456789, d = 98765432101; volatile double x = n;"
    "volatile float f = n; d = n / d + n % d; n = x / d * 0.3; n = f * 0.7f",
    "exp": "volatile double x = 1e-310; volatile float f = 200; f = logf(expf(f) + expf(-f / 2)); x = exp(log(x))",
    "libm": "volatile double x = 1e300; volatile float f = 1e30f; f = sinf(f) + cosf(f); x = pow(sin(x) + 2, f)",
}


@pytest.mark.parametrize("routines", DEEPEST_ROUTINES)
@pytest.mark.parametrize("core", USUAL_CORES if EXHAUSTIVE else ["m0"])
def test_library_routines_stay_within_their_allowance(tmp_path, core, routines):
    executor = impostor(CORES[core], DEEPEST_ROUTINES[routines], tmp_path)
    executor.library = replace(executor.library, stack_bytes=None)
    workspace = executor.new_workspace()
    workspace.execute()
    own_frame = int(re.search(r"net_invoke\t(\d+)", (tmp_path / "net.su").read_text())[1])
    assert workspace.used_stack_bytes - own_frame <= allowance(executor.library.object_file, is_microcontroller=True)


def with_arena(size):
    board, backend = required_board(M4), backend_for(M4)
    library = compile_standalone(tiny_models.chain(), "net", CompileOptions(M4))
    library = replace(library, program=replace(library.program, arena_bytes=size))
    return EmulatedExecutor(backend.describe(library.program), library, backend.target, board)


def test_a_model_that_is_too_large_for_its_board_runs_on_the_largest():
    executor, image = with_arena(2**24), tiny_models.noise()
    assert executor.board.name == "mps3-an547"
    assert Model(executor).run(image)[0].tolist() == tiny_models.expected(tiny_models.chain(), image)[0].tolist()


def test_a_model_that_fits_no_board_is_refused():
    with pytest.raises(TooLargeError, match=r"does not fit QEMU's mps3-an547 .* the board has 268,435,456"):
        with_arena(2**28).check_runs_here()


def test_missing_tools_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(qext.Error, match="needs arm-none-eabi-gcc and qemu-system-arm on the PATH"):
        qext.verify(tiny_models.pair(), M4)


def test_the_benchmarks_layers_add_up_to_its_total(chain_path, capsys):
    required_board(M4)
    assert micro.main([str(chain_path), "--core", "m4"]) == 0
    total = int(capsys.readouterr().out.splitlines()[-1].split()[2].replace(",", ""))
    assert micro.main([str(chain_path), "--core", "m4", "--layers"]) == 0
    layers = [int(line.split()[0].replace(",", "")) for line in capsys.readouterr().out.splitlines()[-3:]]
    assert total > 16 * 12 and sum(layers) == pytest.approx(total, abs=150)


@pytest.mark.parametrize(
    ("typed", "triple", "has_fpu"),
    [
        ("-mcpu=cortex-m0plus", "thumbv6m-unknown-none-eabi", False),
        ("-mcpu=cortex-m4", "thumbv7em-unknown-none-eabi", True),
        ("-mcpu=cortex-m4 -mfloat-abi=hard", "thumbv7em-unknown-none-eabihf", True),
        ("-mcpu=cortex-m4 -mfloat-abi=soft", "thumbv7em-unknown-none-eabi", False),
        ("-mtriple=thumbv7em-none-eabihf -mcpu=cortex-m7", "thumbv7em-unknown-none-eabihf", True),
        ("-mtriple=arm-none-eabi -mcpu=cortex-m55", "thumbv8.1m.main-unknown-none-eabi", True),
        ("-mcpu=cortex-m55 -mfloat-abi=soft", "thumbv8.1m.main-unknown-none-eabi", True),
    ],
)
def test_a_cores_name_is_enough(typed, triple, has_fpu):
    target = parse_target(f"llvm {typed}")
    assert (target.triple, "vfp2sp" in target.features, target.is_microcontroller) == (triple, has_fpu, True)
    assert ("mve" in target.features) == ("m55" in typed)
    assert parse_target(target.text).features == target.features
