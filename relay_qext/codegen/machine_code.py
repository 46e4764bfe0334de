"""From flat TIR to a library."""

from typing import Any

import tvm

from relay_qext.host.dialect import statements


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
    return tvm.get_global_func(f"target.build.{target.kind.name}")(module, target)
