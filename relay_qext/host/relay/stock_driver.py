"""TVM 0.19's `tvmc`, and the stand-ins that teach it about our operators, our passes and the target `qext`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any
from unittest import mock

from relay_qext.graph.registered import PREFIX, REGISTERED

_DEFAULT_LAYOUT_OPERATORS = ("nn.conv2d", "nn.conv2d_transpose", "qnn.conv2d")
_TARGET_NAME = "qext"
# The pipeline has nothing to do: it is not told the target, and the build partitions anyway.
_CODE_GENERATOR = {
    "config_key": None,
    "pass_default": False,
    "default_target": None,
    "pass_pipeline": lambda module, *_, **__: module,
}


def run(argv: Sequence[str]) -> int:
    """TVM's own command line. Returns its exit code."""
    return int(import_module("tvm.driver.tvmc.main")._main(list(argv)) or 0)


def replacements(check_target: Callable[[Any], None]) -> list[tuple[Any, str, Any]]:
    try:
        tvmc = import_module("tvm.driver.tvmc")
    except ImportError:  # tvmc has dependencies that the rest of TVM does without
        return []
    compiler, transform, targets = tvmc.compiler, tvmc.transform, tvmc.composite_target
    stock_compile, stock_entity = compiler.compile_model, compiler.reconstruct_registry_entity
    stock_build, stock_pass_names = compiler.build, compiler.parse_pass_list_str

    @functools.wraps(stock_compile)
    def compile_model(*arguments: Any, **options: Any) -> Any:
        given = inspect.signature(stock_compile).bind(*arguments, **options).arguments
        target, generators = compiler.target_from_cli(given["target"], given.get("additional_target_options"))
        if any(generator["name"] == _TARGET_NAME for generator in generators):
            check_target(target)
        if given.get("executor") == "vm":
            given |= {"executor": None, "use_vm": True}
        asked = given.get("dump_code") or []
        asked = asked if isinstance(asked, list) else [asked]
        languages = [name for name in asked if name in ("ll", "asm") and target.kind.name == "llvm"]
        libraries = []

        def build(*arguments: Any, **options: Any) -> Any:
            built = stock_build(*arguments, **options)
            libraries.append(built.lib)
            return built

        with mock.patch.object(compiler, "build", build):
            package = stock_compile(**given | {"dump_code": [name for name in asked if name not in languages]})
        compiler.save_dumps(package.package_path, {name: _source(libraries[0], name) for name in languages})
        return package

    def registry_entity(flags: Any, registry: Any) -> Any:
        """The VM is not in TVM's registry of executors, so its name is passed on as it is."""
        return "vm" if registry is compiler.Executor and flags.executor == "vm" else stock_entity(flags, registry)

    def pass_names(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        ours = [name for name in names if name.startswith(PREFIX)]
        return [*ours, *stock_pass_names(",".join(name for name in names if name not in ours))]

    return [
        (transform, "convert_graph_layout", _including_our_operators(transform.convert_graph_layout)),
        (targets, "REGISTERED_CODEGEN", targets.REGISTERED_CODEGEN | {_TARGET_NAME: _CODE_GENERATOR}),
        (compiler, "reconstruct_registry_entity", registry_entity),
        (compiler, "parse_pass_list_str", pass_names),
        (compiler, "compile_model", compile_model),
        (tvmc, "compile", compile_model),
    ]


def _source(library: Any, language: str) -> str:
    """tvmc would ask the outermost module alone, which holds no code once there are regions."""
    return "\n".join(part.get_source(language) for part in library._collect_dso_modules() if part.type_key == "llvm")


def _including_our_operators(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Extend tvmc's layout conversion, so that a request for a `qnn` operator also applies to ours of that name."""

    @functools.wraps(stock)
    def convert_graph_layout(mod: Any, desired_layouts: Any, ops: Sequence[str] | None = None) -> Any:
        names = list(_DEFAULT_LAYOUT_OPERATORS if ops is None else ops)
        layouts = [desired_layouts] if isinstance(desired_layouts, str) else list(desired_layouts)
        if len(layouts) == 1:
            layouts *= len(names)
        if len(layouts) != len(names):
            return stock(mod, desired_layouts, ops)  # it raises the error that tvmc's users know
        asked = dict(zip(names, layouts, strict=True))
        ours = {name.replace("qnn.", PREFIX): layout for name, layout in asked.items()}
        asked = {name: layout for name, layout in ours.items() if name in REGISTERED} | asked
        return stock(mod, list(asked.values()), list(asked))

    return convert_graph_layout
