"""Runs standalone libraries in a static C program, here or under an emulator.

arm = Platform("llvm -mtriple=aarch64-linux-gnu", "aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a53")
results = arm.run(content, feeds)        # a list of outputs for each feed
arm.assert_exact({"name": content})      # many models in one program, against the interpreter
"""

import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from relay_qext.backend.standalone.emulator import board_for
from relay_qext.backend.standalone.header import byte_count
from relay_qext.driver.compiler import CompileOptions
from relay_qext.driver.standalone import compile_standalone
from relay_qext.errors import TargetError
from relay_qext.target.parsing import parse_target
from tests.support.exactness import assert_same, seeded_feeds
from tests.support.oracle import run_reference

_SECONDS = 600
_PROLOGUE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Alignas(64) unsigned char space[ARENA_BYTES + 64], tensors[TENSOR_BYTES];
static FILE *source, *sink;

/* The arena starts dirty and has a guard behind it. Tensors lie at odd addresses. */
static int run(void (*reset)(void *), int (*step)(void *, const void *const[], void *const[]), size_t arena_bytes,
               int rounds, int input_count, int output_count, const size_t *sizes) {
    void *places[MOST_TENSORS];
    size_t used = 1;
    for (int i = 0; i < input_count + output_count; used += sizes[i++]) places[i] = tensors + used;
    void *arena = memset(space, 0xA5, arena_bytes + 64);
#ifdef ON_HEAP /* where valgrind knows each block's bounds, and which bytes have been written */
    if (posix_memalign(&arena, 64, arena_bytes)) return 1;
    for (int i = 0; i < input_count + output_count; i++) places[i] = malloc(sizes[i]);
#endif
    reset(arena);
    while (rounds--) {
        for (int i = 0; i < input_count; i++)
            if (fread(places[i], 1, sizes[i], source) != sizes[i]) return 1;
        if (step(arena, (const void *const *)places, places + input_count)) return 1;
        for (int i = input_count; i < input_count + output_count; i++) fwrite(places[i], 1, sizes[i], sink);
    }
    for (int i = 0; i < 64; i++)
        if (space[arena_bytes + i] != 0xA5) return 1;
    return 0;
}

int main(void) {
    source = fopen("inputs", "rb");
    sink = fopen("outputs", "wb");
"""


@dataclass(frozen=True)
class Platform:
    """`compiler` and `runner` are commands with their options. `support` is more C for the program."""

    target: str
    compiler: str = "cc"
    runner: str = ""
    support: str = ""
    linking: str = "-static"
    library_suffix: str = ".o"

    def require(self):
        for command in filter(None, (self.compiler, self.runner)):
            if not shutil.which(tool := command.split()[0]):
                pytest.skip(f"{tool} is not installed")

    def library(self, content, name="net"):
        return compile_standalone(content, name, CompileOptions(self.target))

    def run(self, content, feeds):
        return self.run_many([content], [feeds])[0]

    def run_many(self, contents, feeds_of_each):
        self.require()
        libraries = [self.library(content, f"net{index}") for index, content in enumerate(contents)]
        with tempfile.TemporaryDirectory() as folder:
            for library in libraries:
                for name, content in library.files.items():
                    Path(folder, name).write_bytes(content)
            Path(folder, "main.c").write_text(_main(libraries, feeds_of_each) + self.support)
            arrays = (array for feeds in feeds_of_each for feed in feeds for array in feed)
            Path(folder, "inputs").write_bytes(b"".join(array.tobytes() for array in arrays))
            parts = " ".join(f"net{index}{self.library_suffix}" for index in range(len(libraries)))
            execute(f"{self.compiler} main.c {parts} {self.linking} -lm -o main", folder)
            execute(f"{self.runner} ./main", folder)
            with open(Path(folder, "outputs"), "rb") as file:
                return [
                    [[_read(file, slot.tensor) for slot in library.program.outputs] for _ in feeds]
                    for library, feeds in zip(libraries, feeds_of_each, strict=True)
                ]

    def assert_exact(self, contents):
        """Takes a dictionary of files by name, and names all that differ from the interpreter."""
        feeds_of_each, wrong = [seeded_feeds(content) for content in contents.values()], {}
        results = self.run_many(contents.values(), feeds_of_each)
        for (name, content), feeds, actual in zip(contents.items(), feeds_of_each, results, strict=True):
            try:
                for ours, theirs in zip(actual, run_reference(content, feeds), strict=True):
                    assert_same(ours, theirs)
            except AssertionError as error:
                wrong[name] = str(error)
        assert not wrong, f"{list(wrong)} differ on {self.target}: {next(iter(wrong.values()))}"


def required_board(target):
    """Skips the test if a tool is missing, or if this TVM's LLVM lacks the target's architecture."""
    try:
        board = board_for(parse_target(target))
        board.require()
    except TargetError as error:
        if not re.search("on the PATH|cannot generate code", str(error)):
            raise
        pytest.skip(str(error))
    return board


def execute(command, folder):
    """The standard output of a command that must succeed."""
    result = subprocess.run(
        shlex.split(command), cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_SECONDS
    )
    assert result.returncode == 0, f"{command[:200]} exited with {result.returncode}:\n{result.stderr[:4000]}"
    return result.stdout


def _main(libraries, feeds_of_each):
    programs = [library.program for library in libraries]
    sizes = [[byte_count(slot.tensor) for slot in program.inputs + program.outputs] for program in programs]
    lines = [f'#include "net{index}.h"' for index in range(len(programs))]
    lines += [
        f"#define ARENA_BYTES {max(program.arena_bytes for program in programs) + 64}",
        f"#define TENSOR_BYTES {max(map(sum, sizes)) + 1}",
        f"#define MOST_TENSORS {max(map(len, sizes))}",
        _PROLOGUE,
    ]
    for index, feeds in enumerate(feeds_of_each):
        lines.append(
            f"    if (run(net{index}_reset, net{index}_run, NET{index}_ARENA_BYTES, {len(feeds)}, "
            f"NET{index}_INPUT_COUNT, NET{index}_OUTPUT_COUNT, (size_t[]){{{', '.join(map(str, sizes[index]))}}}))\n"
            f'        return fputs("model {index} failed, or wrote past its arena", stderr), 1;'
        )
    return "\n".join([*lines, "    return fclose(sink);", "}", ""])


def _read(file, tensor):
    return np.frombuffer(file.read(byte_count(tensor)), tensor.dtype).reshape(tensor.shape)
