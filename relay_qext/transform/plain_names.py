"""Names that the hosts' parsers can read. Their printers write a parameter's name as it is, whatever it holds."""

from relay_qext.graph.names import identifier
from relay_qext.host import forms
from relay_qext.host.dialect import expressions, functions
from relay_qext.transform.passes import Module, Pass, module_pass


def PlainNames() -> Pass:
    """Rename parameters such as `input:0` to identifiers, so that the printed module parses back.

    The result is structurally equal, and `qext.compile` still gives a converted model's inputs their own names.
    """
    return module_pass("PlainNames", _with_plain_names)


def _with_plain_names(original: Module) -> Module:
    module = original.clone()
    for variable, function in original.functions.items():
        if isinstance(form := expressions.dissect(function), forms.Function):
            names = [identifier(expressions.name_of(parameter)) for parameter in form.parameters]
            module[variable] = functions.with_parameter_names(function, names)
    return expressions.with_types(module)
