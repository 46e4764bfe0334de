"""What a host must provide: one protocol for each module of `relax/` and `relay/`.

TVM has no type annotations, so its objects are `Any`. The aliases below say which kind of object is meant.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from relay_qext.graph import Array, Node, ResultType, TensorType
from relay_qext.graph.registered import RegisteredOperation
from relay_qext.host import forms

Module: TypeAlias = Any  # an IRModule
Expression: TypeAlias = Any  # of Relax or Relay
Tir: TypeAlias = Any  # a TIR expression, buffer, statement or function


class ModuleWriter(Protocol):
    """Adds functions to a module under construction."""

    def emit(self, expression: Expression, origin: str) -> Expression:
        """Add an expression to the current function, and return what stands for it. `origin` names its layer."""

    def define(
        self,
        name: str,
        parameters: Sequence[Expression],
        type: ResultType,
        body: Callable[[], Expression],
        attributes: dict[str, str],
    ) -> Expression:
        """Add a function whose result, of this type, `body` emits. Returns its global variable."""

    def define_choice(
        self,
        name: str,
        parameters: Sequence[Expression],
        type: ResultType,
        parts: Callable[..., Any],
        attributes: dict[str, str],
    ) -> Expression:
        """Add a function that is one `if`. `parts` takes the function, and gives the condition and both branches."""

    def unused_name(self, hint: str) -> str:
        """A name like `hint` that no function of the module has."""

    def call_portable(self, name: str, code: Any, arguments: Sequence[Expression], type: ResultType) -> Expression:
        """A call of a `PortableCode` as one TIR function, or None if the host's expressions cannot call TIR."""

    def finish(self) -> Module:
        """The module, with its types inferred."""


# Starts a module that holds these TIR functions, by name.
StartModule: TypeAlias = Callable[[dict[str, Tir]], ModuleWriter]


class Expressions(Protocol):
    """Builds and takes apart the expressions of a graph."""

    @property
    def ModuleWriter(self) -> StartModule: ...

    COMPARES_FLOATS_EXACTLY: bool  # in attributes

    def is_expression(self, value: object) -> bool: ...

    def tensor(self, value: Array) -> Any:
        """A copy of an array as a tensor of TVM's runtime."""

    def borrowed_tensor(self, value: Array) -> Any:
        """A tensor that shares the memory of a large array, which must be contiguous and aligned."""

    def array_of(self, tensor: Any) -> Array:
        """A tensor's values, perhaps as a read-only view."""

    def constant(self, value: Array, borrows: bool = False) -> Expression:
        """A constant of exactly the array's dtype. With `borrows`, it holds a `borrowed_tensor`."""

    def variable(self, name: str, type: TensorType) -> Expression: ...

    def name_of(self, variable: Expression) -> str: ...

    def tuple_of(self, fields: Sequence[Expression]) -> Expression: ...

    def item(self, source: Expression, index: int) -> Expression:
        """One field of a tuple."""

    def operator_call(self, name: str, arguments: Sequence[Expression], attributes: dict[str, Any]) -> Expression:
        """A call of one of our operators, with its encoded attributes."""

    def stored(self, expression: Expression) -> Expression:
        """The same value, which the host will not fuse into its readers."""

    def function_call(self, function: Expression, arguments: Sequence[Expression]) -> Expression: ...

    def with_tensor_arguments(self, call: Expression, tensors: Sequence[Expression]) -> Expression:
        """The same call on other tensors. Tuples keep their structure, and arguments that are no tensors stay."""

    def type_of(self, expression: Expression) -> ResultType | None:
        """None unless the expression is a tensor of static shape, or a tuple of such."""

    def with_types(self, module: Module) -> Module:
        """The module, with a type on every expression."""

    def dissect(self, expression: Expression) -> forms.Form:
        """The kind of an expression and its immediate parts, in terms that both hosts share."""


class Stock(Protocol):
    """Translates between our primitives and the host's own (stock) operators."""

    def write(self, node: Node, arguments: Sequence[Expression]) -> Expression:
        """A primitive's node as stock operators applied to the arguments."""

    def read(self, call: forms.OperatorCall, operands: Sequence[Array], result: ResultType) -> Array:
        """A stock call as primitives applied to the operands, or None if primitives cannot express it."""


class Registration(Protocol):
    """Makes our operators known to the host."""

    def register_operator(
        self,
        name: str,
        arity: int | None,
        infer: Callable[[str, Sequence[TensorType]], ResultType],
        lower: Callable[[str, Sequence[Expression], Sequence[TensorType], ModuleWriter], Expression] | None,
        portable_code: Callable[[str, Sequence[TensorType]], Any],
    ) -> None:
        """Attach an operator's rules, each of which takes a call's encoded parameters first.

        An `arity` of None means one tuple of tensors. `lower` gives the canonical form, if there is one.
        `portable_code` gives the same as TIR, for the calls that a host does not lower.
        """

    def canonicalize_module(self, module: Module) -> Module:
        """Lower our operators, and leave all others as they are."""


class Layout(Protocol):
    """Connects our layout rules to the host's ConvertLayout."""

    def register_rules(self, operation_type: type[RegisteredOperation]) -> None: ...

    def convert_module(self, module: Module, desired: Mapping[str, Sequence[str]]) -> Module:
        """Run ConvertLayout. The layouts desired for each operator may be spelled in either host's way."""


class ForeignCode(Protocol):
    """The host's own code for a stock operator that primitives cannot express."""

    def lower(self, call: Expression, module: Module, target: Any) -> Tir:
        """A private function over raw pointers: those of the call's tensor operands, then those of its results."""


class Functions(Protocol):
    """Finds the references between a module's functions, and removes functions."""

    def hidden_references(self, expression: Expression) -> list[Any]:
        """The references that `dissect` does not show: global variables, and linker symbols as strings."""

    def without(self, module: Module, variables: Iterable[Expression]) -> Module:
        """A copy of the module that lacks these functions, and keeps all else."""

    def with_calls_inlined(self, function: Expression, callees: Mapping[Expression, Expression]) -> Expression:
        """`callees` gives the function for each expression whose calls are to be replaced by its body."""

    def with_parameter_names(self, function: Expression, names: Sequence[str]) -> Expression:
        """A structurally equal function."""


class Regions(Protocol):
    """Shows a function as a list of definitions, and replaces some of them by calls of native code."""

    def prepared(self, module: Module, name: str) -> Module:
        """The module, with that function typed and in the form that `definitions` needs."""

    def definitions(self, function: Expression) -> list[forms.Definition]:
        """Each comes after those that it reads. A tuple that is written out in place is none."""

    def replace(self, module: Module, name: str, order: Sequence[forms.Definition | forms.RegionCall]) -> Module:
        """Rebuild a function from its remaining definitions and its regions, each given after all that it reads."""

    def symbols(self, module: Module) -> set[str]:
        """Those of the regions whose code the module carries."""

    def without_unused_code(self, module: Module) -> Module:
        """Drop the code that was carried for functions which have since been removed."""


class EntryPoints(Protocol):
    """TVM's own TFLite converter and command line."""

    @property
    def run_stock_driver(self) -> Callable[[Sequence[str]], int] | None:
        """Runs TVM's `tvmc` and returns its exit code. None if the host has no command line."""

    def replacements(
        self, convert: Callable[..., Any], output_names: Callable[[Module], list[str]]
    ) -> list[tuple[Any, str, Any]]:
        """For each entry point: its Python module, its name there, and a stand-in that goes through `convert`."""

    def build_replacements(self, partition: Callable[[Module, Any], Module]) -> list[tuple[Any, str, Any]]:
        """The same for TVM's builds, whose stand-ins first pass the module and its target to `partition`."""

    def driver_replacements(self, check_target: Callable[[Any], None]) -> list[tuple[Any, str, Any]]:
        """The same for TVM's `tvmc`, which then passes `check_target` any target that is listed after `qext`."""


class Qnn(Protocol):
    """Relay's own quantized operators. Relax has none, so there both functions return the module unchanged."""

    def rewrite(self, module: Module, rule: Callable[[Expression, Any], Expression]) -> Module:
        """Offer each operator call, with the rewriter, to a rule that returns its replacement or None."""

    def canonicalize(self, module: Module) -> Module:
        """Lower the `qnn` calls by the host's rules, and leave all others as they are."""


class Statements(Protocol):
    """Builds TIR statements and functions, and generates code from them."""

    NO_ALIAS: str  # the attribute of a function whose pointers do not alias

    @property
    def nodes(self) -> Any:
        """TVM's module of TIR nodes, for those that both hosts construct alike."""

    def structural_hash(self, node: Tir, /) -> int: ...

    def structural_equal(self, left: Tir, right: Tir, /) -> bool:
        """Whether two nodes are the same code, down to the last bit of each constant."""

    def pointer_variable(self, name: str) -> Tir:
        """A variable that points to bytes in global memory."""

    def variable_for(self, address: Tir) -> Tir:
        """A pointer variable that `let` can give this value."""

    def declare(self, address: Tir, dtype: str) -> tuple[Tir, Tir]:
        """A flat buffer at an address, and the declaration that must precede its use."""

    def allocate(self, name: str, dtype: str, count: int, on_stack: bool = True) -> tuple[Tir, Tir]:
        """A new buffer, and the declaration that must precede its use."""

    def let(self, variable: Tir, value: Tir) -> Tir:
        """A declaration that gives a variable its value."""

    def choose_address(self, condition: Tir, chosen: Tir, otherwise: Tir) -> Tir: ...

    def sequence(self, items: Sequence[Tir]) -> Tir:
        """Statements and declarations in order. A declaration holds to the end of the sequence."""

    def llvm_intrinsic(self, dtype: str, name: str, arguments: Sequence[Tir]) -> Tir: ...

    def llvm_statement(self, name: str, arguments: Sequence[Any]) -> Any:
        """A call of an LLVM intrinsic for its effect."""

    def assertion(self, condition: Any, message: str) -> Any:
        """Ends a packed function with an error unless the condition holds."""

    def private_function(self, parameters: Sequence[Tir], body: Tir, aliases: Sequence[Tir] = ()) -> Tir:
        """A function that returns a status, and that LLVM does not inline.

        Its pointers do not alias, except for those that the `let` statements in `aliases` bind.
        """

    def on_cpu(self, body: Tir) -> Tir:
        """The body, marked so that TVM allocates its large temporaries on the CPU."""

    def call(self, function: Any, arguments: Sequence[Tir]) -> Tir:
        """A statement that calls a private function by its global variable."""

    def tensor_parameter(self, name: str, size: int) -> tuple[Tir, Tir]:
        """A packed function's parameter that takes a flat uint8 tensor, and the address of its bytes."""

    def argument_parameter(self, type: TensorType) -> tuple[Tir, Tir]:
        """A packed function's parameter that takes a tensor from any of TVM's executors, and its data's address."""

    def with_llvm_definitions(self, body: Tir, source: str) -> Tir:
        """The body, which may call the functions that this LLVM IR defines."""

    def packed_function(self, name: str, parameters: Sequence[Tir], body: Tir) -> Tir:
        """A function that TVM's runtime finds by name."""

    def ready_for_code_generation(self, module: Module) -> Module:
        """The module, with the attributes that the host's code generator needs."""

    def write_object(self, library: Any, path: Path) -> None:
        """Write an LLVM module of TVM as an object file, for the target that the module records."""

    def rewrite_expressions(self, body: Tir, rules: Mapping[str, Callable[[Tir], Tir]]) -> Tir:
        """Pass each expression, operands first, through the rule listed under the name of its node type."""

    def dtype_of(self, expression: Tir) -> str: ...

    def source_of(self, library: Any, language: str) -> str:
        """The text of a generated library, such as its assembly or its C."""


class Host(NamedTuple):
    """All the modules of one host. Each host's package fills one in, so that mypy checks its modules."""

    entry_points: EntryPoints
    expressions: Expressions
    foreign_code: ForeignCode
    functions: Functions
    layout: Layout
    qnn: Qnn
    regions: Regions
    registration: Registration
    statements: Statements
    stock: Stock
