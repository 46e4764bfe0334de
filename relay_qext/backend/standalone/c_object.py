"""The source of a standalone library for the `c` target, and the object that a C compiler makes of it."""

from collections.abc import Sequence

from relay_qext.backend.program import Program
from relay_qext.backend.standalone.header import byte_count
from relay_qext.runtime.executor.shared_object import run_compiler, split_options
from relay_qext.runtime.files import scratch_folder
from relay_qext.runtime.manifest import ALIGNMENT, RUN_FUNCTION


def write_source(name: str, code: str, program: Program) -> str:
    rows = program.constants.reshape(-1, ALIGNMENT // 2).tolist()
    lines = [f'#include "{name}.h"', "", code, f"static _Alignas({ALIGNMENT}) const uint8_t constants[] = {{"]
    lines += [f"  {','.join(map(str, row))}," for row in rows]
    lines += ["};", "", f"void {name}_reset(void *arena) {{", "  (void)arena;"]
    for slot in program.states:
        initial = f"constants + {slot.initial_offset}"
        lines.append(f"  memcpy((uint8_t *)arena + {slot.offset}, {initial}, {byte_count(slot.tensor)});")
    lines += ["}", "", f"int {name}_run(void *arena, const void *const inputs[], void *const outputs[]) {{"]
    lines += ["  (void)inputs; (void)outputs;", f"  if (!arena || (uintptr_t)arena % {ALIGNMENT}) return 1;"]
    for index, slot in enumerate(program.inputs):
        if size := byte_count(slot.tensor):
            lines.append(f"  memcpy((uint8_t *)arena + {slot.offset}, inputs[{index}], {size});")
    lines.append(f"  int status = tir_{RUN_FUNCTION}(arena, (uint8_t *)constants);")
    if program.status:
        lines.append(f"  int32_t failure;\n  memcpy(&failure, (uint8_t *)arena + {program.status.offset}, 4);")
        lines.append("  if (failure) return failure;")
    for index, slot in enumerate(program.outputs):
        if size := byte_count(slot.tensor):
            lines.append(f"  memcpy(outputs[{index}], (uint8_t *)arena + {slot.offset}, {size});")
    return "\n".join([*lines, "  return status;", "}", ""])


def compile_source(name: str, files: dict[str, bytes], compiler: list[str], options: str | Sequence[str]) -> bytes:
    with scratch_folder() as folder:
        for file, content in files.items():
            (folder / file).write_bytes(content)
        source, result = folder / f"{name}.c", folder / f"{name}.o"
        command = [*compiler, "-O2", *split_options(options), "-c", str(source), "-o", str(result)]
        run_compiler(command, f"compile {source.name}")
        return result.read_bytes()
