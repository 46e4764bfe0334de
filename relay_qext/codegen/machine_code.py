"""From flat TIR to a library."""

from typing import Any

import tvm

from relay_qext.errors import ArchiveError
from relay_qext.host.dialect import statements
from relay_qext.runtime.files import scratch_folder


def generate_code(module: Any, target: Any) -> Any:
    """Hand flat TIR to the code generator, through only the passes that it cannot do without."""
    module = _with_common_aliasing(statements.ready_for_code_generation(module))
    transform = statements.nodes.transform
    for step in (
        transform.BindTarget(target.with_host(target)),
        transform.MakePackedAPI(),
        transform.LowerTVMBuiltin(),
        transform.LowerIntrin(),
    ):
        module = step(module)
    return tvm.get_global_func("target.build.llvm")(module, target)


def _with_common_aliasing(module: Any) -> Any:
    """TVM applies one function's `noalias` to the whole module. So if one has overlapping pointers, none may say it."""
    key, functions = statements.NO_ALIAS, dict(module.functions.items())
    if all(function.attrs.get(key, True) for function in functions.values()):
        return module
    return tvm.IRModule({name: function.with_attr(key, False) for name, function in functions.items()})


def object_file(library: Any) -> bytes:
    """The machine code of a library from `generate_code`. It is far shorter than the library's LLVM IR."""
    with scratch_folder(ArchiveError, len(statements.source_of(library, "ll")) + 2**16) as folder:
        statements.write_object(library, folder / "model.o")
        return (folder / "model.o").read_bytes()
