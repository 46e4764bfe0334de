"""LiteRT's Python interface over compiled code: an application changes only its import.

Only `compiler/` imports TVM, and it runs in a process of its own, when the cache lacks what is needed.
"""

from relay_qext.interpreter.interface import Interpreter, InterpreterWithCustomOps
from relay_qext.interpreter.options import OpResolverType, load_delegate
from relay_qext.interpreter.signature import SignatureRunner

__all__ = ["Interpreter", "InterpreterWithCustomOps", "OpResolverType", "SignatureRunner", "load_delegate"]
