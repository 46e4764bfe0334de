"""From flat TIR to a library."""

from typing import Any

import tvm

from relay_qext.errors import ArchiveError
from relay_qext.host.dialect import statements
from relay_qext.runtime.files import scratch_folder


def generate_code(module: Any, target: Any) -> Any:
    """Hand flat TIR to the code generator, through only the passes that it cannot do without."""
    module = statements.ready_for_code_generation(module)
    transform = statements.nodes.transform
    for step in (
        transform.BindTarget(target.with_host(target)),
        transform.MakePackedAPI(),
        transform.LowerTVMBuiltin(),
        transform.LowerIntrin(),
    ):
        module = step(module)
    return tvm.get_global_func("target.build.llvm")(module, target)


def object_file(library: Any) -> bytes:
    """The machine code of a library from `generate_code`. It is far shorter than the library's LLVM IR."""
    with scratch_folder(ArchiveError, len(statements.source_of(library, "ll")) + 2**16) as folder:
        statements.write_object(library, folder / "model.o")
        return (folder / "model.o").read_bytes()
