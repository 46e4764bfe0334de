"""The source of a standalone library for the `c` target, and the object that a C compiler makes of it."""

import re
from collections import Counter
from collections.abc import Sequence

from relay_qext.backend.program import Call, Program
from relay_qext.backend.standalone import stack
from relay_qext.backend.standalone.header import byte_count
from relay_qext.runtime.executor.shared_object import run_compiler, split_options
from relay_qext.runtime.files import scratch_folder
from relay_qext.runtime.manifest import ALIGNMENT, RUN_FUNCTION

_FLAGS = ("-O2", "-ffunction-sections", "-fdata-sections", "-fstack-usage")
_BARE_METAL = re.compile(r"-none-eabi|^riscv32.*-elf|^riscv64-unknown-elf")


def write_source(name: str, code: str, program: Program) -> str:
    rows = program.constants.reshape(-1, ALIGNMENT // 2).tolist()
    lines = [f'#include "{name}.h"', "", code, f"static _Alignas({ALIGNMENT}) const uint8_t constants[] = {{"]
    lines += [f"  {','.join(map(str, row))}," for row in rows]
    lines += ["};", "", f"void {name}_reset(void *arena) {{", "  (void)arena;"]
    for slot in program.states:
        initial = f"constants + {slot.initial_offset}"
        lines.append(f"  memcpy((uint8_t *)arena + {slot.offset}, {initial}, {byte_count(slot.tensor)});")
    refusal = f"  if (!arena || (uintptr_t)arena % {ALIGNMENT}) return 1;"
    lines += ["}", "", f"int {name}_invoke(void *arena) {{", refusal]
    lines.append(f"  int32_t status = tir_{RUN_FUNCTION}(arena, (uint8_t *)constants);")
    if program.status:
        lines.append(f"  memcpy(&status, (uint8_t *)arena + {program.status.offset}, 4);")
    lines += ["  return status;", "}", ""]
    lines += [f"int {name}_run(void *arena, const void *const inputs[], void *const outputs[]) {{"]
    lines += ["  (void)inputs; (void)outputs;", refusal]
    for index, slot in enumerate(program.inputs):
        if size := byte_count(slot.tensor):
            lines.append(f"  memcpy((uint8_t *)arena + {slot.offset}, inputs[{index}], {size});")
    lines += [f"  int status = {name}_invoke(arena);", "  if (status) return status;"]
    for index, slot in enumerate(program.outputs):
        if size := byte_count(slot.tensor):
            lines.append(f"  memcpy(outputs[{index}], (uint8_t *)arena + {slot.offset}, {size});")
    return "\n".join([*lines, "  return 0;", "}", ""])


def compile_source(
    name: str, files: dict[str, bytes], program: Program, compiler: list[str], options: str | Sequence[str]
) -> tuple[bytes, int | None]:
    """The object, and an upper bound on its stack. With link-time optimization there are no frames yet, so no bound."""
    command = [*compiler, *_FLAGS, *split_options(options)]
    with scratch_folder() as folder:
        for file, content in files.items():
            (folder / file).write_bytes(content)
        source, result = folder / f"{name}.c", folder / f"{name}.o"
        run_compiler([*command, "-c", str(source), "-o", str(result)], f"compile {source.name}")
        content, usage = result.read_bytes(), result.with_suffix(".su")
        frames = usage.read_text().splitlines() if usage.exists() else []
    if not frames:
        return content, None
    is_bare = bool(_BARE_METAL.search(run_compiler([*command, "-dumpmachine"], "name its target")))
    slack = ALIGNMENT if is_bare else stack.HOSTED_FRAME_SLACK
    return content, _own_stack(frames, program, slack) + stack.allowance(content, is_bare)


def _own_stack(frames: list[str], program: Program, slack: int) -> int:
    """No kernel calls another, so a chain of calls holds at most one of them, and each other function at most once.

    A line of `frames` is `file:line:column:function`, a tab and the size. GCC may split off a `function.part`.
    """
    sizes: Counter[str] = Counter()
    for line in frames:
        place, size, _ = line.rsplit("\t", 2)
        sizes[place.rpartition(":")[2].partition(".")[0]] += int(size) + slack
    kernels = {f"tir_{step.function}" for step in program.steps if isinstance(step, Call)}
    largest_kernel = max((sizes.pop(kernel, 0) for kernel in kernels), default=0)
    return largest_kernel + sizes.total()
