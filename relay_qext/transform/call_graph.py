"""Which functions of a module refer to which, and the pass that drops those that nothing needs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from relay_qext.errors import ModelError
from relay_qext.host import forms
from relay_qext.host.dialect import functions, regions
from relay_qext.host.walk import walk
from relay_qext.transform.kernel_call import KernelCall
from relay_qext.transform.passes import Module, Pass, module_pass

Function: TypeAlias = Any  # a name or a GlobalVar


class CallGraph:
    """The interface of Relay's `CallGraph`, and more. Functions are given by name or GlobalVar, and returned by name.

    Any mention of a function counts as a call, since a function that is passed as a value may be called later.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        bodies = {str(variable.name_hint): function for variable, function in module.functions.items()}
        symbols = {_symbol(name, function): name for name, function in bodies.items()}
        self._callees = {
            name: sorted({callee for callee in _mentions(bodies[name], symbols) if callee in bodies})
            for name in sorted(bodies)
        }
        self._callers: dict[str, list[str]] = {name: [] for name in self._callees}
        for caller, callees in self._callees.items():
            for callee in callees:
                self._callers[callee].append(caller)

    def callers(self, var: Function) -> list[str]:
        return list(self._callers[self._name(var)])

    def callees(self, var: Function) -> list[str]:
        return list(self._callees[self._name(var)])

    def ref_count(self, var: Function) -> int:
        """The number of distinct functions that call this one, which may include itself."""
        return len(self._callers[self._name(var)])

    def global_call_count(self, var: Function) -> int:
        """The number of distinct functions that this one calls."""
        return len(self._callees[self._name(var)])

    def is_recursive(self, var: Function) -> bool:
        """Whether the function can call itself, directly or through others."""
        return self._name(var) in self._recursive

    def strongly_connected_components(self) -> list[list[str]]:
        """The groups of functions that all reach each other. A group follows every group that it calls."""
        return [list(component) for component in self._components]

    def reachable(self, entries: Iterable[Function]) -> set[str]:
        """The entries and all that they may call."""
        return set(_finishing_order(self._callees, [self._name(entry) for entry in entries], set()))

    def print_var(self, var: Function) -> str:
        """One function's entry in `str(self)`."""
        name = self._name(var)
        sites = "".join(f"  call site: <{name}> calls {callee}\n" for callee in self._callees[name])
        return f"Call graph node: {name},  #refs = {self.ref_count(name)}\n{sites}\n"

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        lines = [f"  {_quoted(name)};" for name in self._callees]
        lines += [
            f"  {_quoted(name)} -> {_quoted(callee)};" for name in self._callees for callee in self._callees[name]
        ]
        return "\n".join(["digraph calls {", *lines, "}", ""])

    def __str__(self) -> str:
        """Callers first, as Relay prints them."""
        return "CallGraph: \n" + "".join(self.print_var(name) for group in reversed(self._components) for name in group)

    def _name(self, var: Function) -> str:
        name = str(getattr(var, "name_hint", var))
        if name not in self._callees:
            raise ModelError(f"the module has no function {name!r}")
        return name

    @cached_property
    def _components(self) -> list[list[str]]:
        """Kosaraju's algorithm, with the edges reversed so that each group comes after the groups that it calls."""
        order, placed = _finishing_order(self._callers, self._callers, set()), set[str]()
        groups = (sorted(_finishing_order(self._callees, [name], placed)) for name in reversed(order))
        return [group for group in groups if group]

    @cached_property
    def _recursive(self) -> set[str]:
        return {name for group in self._components for name in group if len(group) > 1 or name in self._callees[name]}


def RemoveUnreachable(entries: Function | Iterable[Function] = ("main",)) -> Pass:
    """Drop every function, TIR and regions too, that the entries cannot reach. An unknown entry is an error."""
    roots = [entries] if isinstance(entries, str) or hasattr(entries, "name_hint") else list(entries)

    def remove(module: Module) -> Module:
        kept = CallGraph(module).reachable(roots)
        module = functions.without(module, [var for var in module.get_global_vars() if var.name_hint not in kept])
        return regions.without_unused_code(module)

    return module_pass("RemoveUnreachable", remove)


def _symbol(name: str, function: Any) -> str:
    attributes = function.attrs
    return str(attributes["global_symbol"]) if attributes and "global_symbol" in attributes else name


def _mentions(function: Any, symbols: Mapping[str, str]) -> Iterator[str]:
    for expression, form in walk(function):
        if isinstance(form, forms.Global):
            yield form.name
        elif isinstance(form, forms.OperatorCall) and form.name == KernelCall.name:
            yield KernelCall.decode(form.attributes).function
        elif isinstance(form, forms.OperatorCall | forms.Other):
            for reference in functions.hidden_references(expression):
                if not isinstance(reference, str):
                    yield str(reference.name_hint)
                elif reference in symbols:
                    yield symbols[reference]


def _finishing_order(edges: Mapping[str, Sequence[str]], roots: Iterable[str], seen: set[str]) -> list[str]:
    """The names that a depth-first search reaches, in post-order. It skips those in `seen`, and adds the others."""
    order, path, choices = [], list[str](), [iter(roots)]
    while choices:
        name = next((name for name in choices[-1] if name not in seen), None)
        if name is not None:
            seen.add(name)
            path.append(name)
            choices.append(iter(edges[name]))
        else:
            choices.pop()
            if path:
                order.append(path.pop())
    return order


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
