"""A microcontroller's object in other people's builds."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import relay_qext as qext
from relay_qext.backend import backend_for
from relay_qext.backend.standalone import llvm_text
from relay_qext.backend.standalone.elf import ElfFile
from relay_qext.backend.standalone.emulator import EmulatedExecutor
from relay_qext.backend.standalone.llvm_object import write_object
from relay_qext.driver.cli import main
from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.standalone import compile_standalone
from relay_qext.runtime.manifest import RUN_FUNCTION
from tests.support import tiny_models
from tests.support.cases import draw
from tests.support.cross import execute, required_board
from tests.support.documentation import ROOT
from tests.support.micro_oracle import run_micro
from tests.support.model_builder import Op, Tensor, serialize

M4 = "llvm -mcpu=cortex-m4"
# Of the two models, only `first` is used unless BOTH is defined. There is no C library but these two routines.
PROGRAM = """
#include <stddef.h>
#include "first.h"
#include "second.h"
#ifdef __cplusplus
extern "C" {
#endif
void *memcpy(void *to, const void *from, size_t size) {
    while (size--) ((volatile char *)to)[size] = ((const char *)from)[size];
    return to;
}
void *memset(void *to, int byte, size_t size) {
    while (size--) ((volatile char *)to)[size] = byte;
    return to;
}
static char arena[FIRST_ARENA_BYTES + SECOND_ARENA_BYTES] __attribute__((aligned(FIRST_ARENA_ALIGNMENT)));
int _start(void) {
#ifdef BOTH
    second_reset(arena + FIRST_ARENA_BYTES);
    if (second_run(arena + FIRST_ARENA_BYTES, 0, 0)) return 1;
#endif
    return first_invoke(arena);
}
#ifdef __cplusplus
}
#endif
"""
SHIFTING_ENTRY = """define i32 @qext_run(ptr %arena, ptr %constants) {
  %word = load i32, ptr %arena
  %to.offset = and i32 %word, 255
  %second = lshr i32 %word, 8
  %from.offset = and i32 %second, 255
  %third = lshr i32 %word, 16
  %size = and i32 %third, 255
  %to = getelementptr i8, ptr %arena, i32 %to.offset
  %from = getelementptr i8, ptr %arena, i32 %from.offset
  call void @llvm.memmove.p0.p0.i32(ptr %to, ptr %from, i32 %size, i1 false)
  ret i32 0
}
declare void @llvm.memmove.p0.p0.i32(ptr, ptr, i32, i1)
"""
STRICT = "-Wall -Wextra -Werror -O1 -ffreestanding -nostdlib -Wl,--gc-sections,--fatal-warnings"
COMPILERS = (
    "arm-none-eabi-gcc",
    "arm-none-eabi-gcc -x c++ -fno-exceptions -fno-short-enums -fshort-wchar",
    "clang --target=arm-none-eabi -fuse-ld=lld",
    "clang --target=arm-none-eabi -fuse-ld=lld -x c++ -fno-exceptions -fshort-enums",
)


def require(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def write_library(folder, content, name, target):
    library = compile_standalone(content, name, CompileOptions(target, arithmetic="micro"))
    for file, data in library.files.items():
        (folder / file).write_bytes(data)
    return library


def symbols(folder, *arguments):
    return {line.split()[-1] for line in execute(f"arm-none-eabi-nm {' '.join(arguments)}", folder).splitlines()}


@pytest.fixture(scope="module", params=["cortex-m4", "cortex-m55"])
def project(request, tmp_path_factory):
    require("arm-none-eabi-gcc", "clang", "ld.lld")
    folder = tmp_path_factory.mktemp("project")
    (folder / "main.c").write_text(PROGRAM)
    write_library(folder, tiny_models.convolution(), "first", f"llvm -mcpu={request.param}")
    write_library(folder, tiny_models.accumulator(), "second", f"llvm -mcpu={request.param} -mfloat-abi=hard")
    return folder, request.param


@pytest.mark.parametrize("float_abi", ["soft", "softfp", "hard"])
def test_two_integer_models_link_under_every_abi_without_a_warning(project, float_abi):
    folder, core = project
    for compiler in COMPILERS:
        flags = f"-mcpu={core} -mfloat-abi={float_abi} {STRICT} -DBOTH"
        execute(f"{compiler} {flags} main.c -x none first.o second.o -o both", folder)
        assert {"first_constants", "second_run"} <= symbols(folder, "both")


@pytest.mark.parametrize("compiler", COMPILERS[::2])
def test_the_linker_drops_what_is_not_called(project, compiler):
    folder, core = project
    execute(f"{compiler} -mcpu={core} {STRICT} main.c first.o second.o -o one", folder)
    kept = {name for name in symbols(folder, "one") if name.startswith(("first_", "second_"))}
    assert kept == {"first_invoke", "first_constants"}


def test_an_integer_model_leaves_the_fpu_alone(tmp_path):
    require("arm-none-eabi-objdump")
    write_library(tmp_path, draw("dense__int16_per_channel"), "net", "llvm -mcpu=cortex-m7 -mfloat-abi=hard")
    mnemonics = re.findall(r":\t(\w+)", execute("arm-none-eabi-objdump -d --no-show-raw-insn net.o", tmp_path))
    assert mnemonics and not [mnemonic for mnemonic in mnemonics if mnemonic.startswith("v")]


@pytest.mark.parametrize(("float_abi", "tags"), [("hard", ["VFP registers"]), ("softfp", [])])
def test_a_model_that_calls_libm_keeps_its_float_abi(tmp_path, float_abi, tags):
    require("arm-none-eabi-readelf")
    write_library(tmp_path, draw("elementwise__roots_and_log_float32"), "net", f"{M4} -mfloat-abi={float_abi}")
    assert re.findall("Tag_ABI_VFP_args: (.*)", execute("arm-none-eabi-readelf -A net.o", tmp_path)) == tags


def test_the_hard_abi_without_an_fpu_is_refused_where_it_matters(tmp_path):
    write_library(tmp_path, tiny_models.pair(), "net", "llvm -mtriple=thumbv7em-none-eabihf")
    with pytest.raises(qext.Error, match="hard float ABI but no FPU"):
        write_library(
            tmp_path, draw("elementwise__roots_and_log_float32"), "net", "llvm -mtriple=thumbv7em-none-eabihf"
        )


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4"])
def test_an_object_brings_its_own_memmove(core):
    """The entry of a small model is replaced by one that shifts bytes of the arena, as its first three bytes say."""
    board, backend, dumps = required_board(f"llvm -mcpu={core}"), backend_for(f"llvm -mcpu={core}"), {}
    content = serialize(Op("NEG", [Tensor("int32", (8,))], Tensor("int32", (8,))))
    options = CompileOptions(backend.target, dump=dumps.__setitem__, dump_formats=("ll",))
    library = compile_standalone(content, "net", options)
    code = llvm_text.edit_definitions(dumps["ll"], lambda name, _: SHIFTING_ENTRY if name == RUN_FUNCTION else "")
    object_file, stack_bytes = write_object("net", code, library.program, backend.target)
    assert ElfFile(object_file).undefined_symbols <= {"memcpy"}

    library = replace(library, files={"net.o": object_file}, stack_bytes=stack_bytes)
    manifest = replace(backend.describe(library.program), outputs=library.program.inputs)
    workspace = EmulatedExecutor(manifest, library, backend.target, board).new_workspace()
    for to, source, size in (3, 4, 27), (6, 3, 23), (9, 8, 3), (5, 7, 0):
        before = np.uint8([to, source, size, *range(100, 129)])
        expected = before.copy()
        expected[to : to + size] = before[source : source + size]
        workspace.store([before.view(np.int32)])
        workspace.execute()
        assert workspace.outputs[0].tobytes() == expected.tobytes()


def test_compile_prints_flash_arena_and_stack(chain_path, tmp_path, capfd):
    require("arm-none-eabi-size")
    assert main(["compile", str(chain_path), "-f", "standalone", "--target", M4, "-o", str(tmp_path / "m.tar")]) == 0
    printed = capfd.readouterr()
    execute("tar xf m.tar", tmp_path)
    flash = int(execute("arm-none-eabi-size model.o", tmp_path).split()[-3])
    macros = dict(re.findall(r"#define MODEL_(\w+)_BYTES (\d+)", (tmp_path / "model.h").read_text()))
    assert re.fullmatch(
        f"flash: {flash:,} bytes\narena: {macros['ARENA']} bytes, at its peak in FULLY_CONNECTED .*\n"
        f"stack: at most {macros['STACK']} bytes\n",
        printed.out,
    )
    assert not printed.err


def test_an_archive_for_a_microcontroller_is_refused(chain_path, tmp_path, capsys):
    assert main(["compile", str(chain_path), "--target", M4, "-o", str(tmp_path / "m.tar")]) == 4
    assert "add -f standalone" in capsys.readouterr().err


def test_the_c_targets_stack_bound_holds_on_a_board(tmp_path):
    board, backend = required_board(M4), backend_for(M4)
    content, image = tiny_models.convolution(), tiny_models.noise((1, 5, 4, 3))
    library = compile_standalone(content, "net", CompileOptions("c"), "arm-none-eabi-gcc", "-mcpu=cortex-m4")
    workspace = EmulatedExecutor(backend.describe(library.program), library, backend.target, board).new_workspace()
    assert workspace.infer([image])[0].tolist() == tiny_models.expected(content, image)[0].tolist()
    assert 0 < workspace.used_stack_bytes <= library.stack_bytes < 1024


def test_the_cmake_example_prints_tflite_micros_scores(tmp_path):
    required_board(M4)
    require("cmake", "make")
    content, tvmc = tiny_models.chain(), Path(sys.executable).with_name("tvmc")
    (tmp_path / "net.tflite").write_bytes(content)
    execute(f"cmake -S {ROOT}/examples/firmware -B build -DMODEL=net.tflite -DTVMC={tvmc}", tmp_path)
    printed = execute("cmake --build build --target run", tmp_path)
    samples = (np.arange(16) * 37 % 256 - 128).astype(np.int8).reshape(1, 16)
    ((scores,),) = run_micro(content, [[samples]])
    assert list(map(int, re.findall(r"class \d+: (\S+)", printed))) == scores[0].tolist()
