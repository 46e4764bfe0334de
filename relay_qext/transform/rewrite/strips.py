"""Runs a chain of kernels strip by strip, so that the large tensors between them never leave the cache.

A microcontroller has no cache, but then needs memory for only a strip of each.
"""

import math
from dataclasses import dataclass, field

from relay_qext.backend import Backend, Capability
from relay_qext.codegen.kernel import Kernel, Part
from relay_qext.graph import Array, Graph, Node, Reshape, Tensor, TensorType, as_tuple, originating
from relay_qext.kernel.microcontroller.convolution import TiledProduct
from relay_qext.kernel.strips import StripChain

_LONGEST_IN_ARENA = 64  # kernels of one chain; its function must not grow without limit
_LONG_ROW_BYTES, _ROW_STRIP_BYTES = 512, range(64, 256)  # of a dense layer's result on a microcontroller


@dataclass(frozen=True)
class _Budget:
    large_bytes: int  # a smaller tensor stays in the second-level cache as it is
    strip_bytes: range  # of the tensor that begins a chain
    best_strip_bytes: int
    longest_chain: int  # each link keeps one strip on the stack
    uses_stack: bool  # or else the arena
    kind: type[Kernel] = Kernel  # of those whose results can count as large

    @classmethod
    def of(cls, backend: Backend) -> "_Budget":
        machine, uses_stack = backend.machine, Capability.SMALL_CORE not in backend.capabilities
        first_level = machine.first_level_cache_bytes
        strip_bytes = range(first_level // 8, 2 * first_level)
        # Few chains hold the largest strip at every link, so their total may pass the budget of one kernel by half.
        longest_chain = machine.stack_bytes * 3 // 2 // strip_bytes.stop if uses_stack else _LONGEST_IN_ARENA
        return cls(machine.second_level_cache_bytes // 2, strip_bytes, first_level * 3 // 4, longest_chain, uses_stack)

    def is_large(self, node: Node) -> bool:
        return isinstance(node.operation, self.kind) and node.results[0].type.nbytes >= self.large_bytes


def run_in_strips(source: Graph, backend: Backend) -> Graph:
    return _join_chains(source, _Budget.of(backend))


def run_cells_in_strips(source: Graph, backend: Backend) -> Graph:
    """A recurrent cell's sums are many times its state, and a few units at a time need only their own."""
    budget = _Budget(_LONG_ROW_BYTES, _ROW_STRIP_BYTES, _ROW_STRIP_BYTES.start, _LONGEST_IN_ARENA, False, TiledProduct)
    return _join_chains(source, budget)


def _join_chains(source: Graph, budget: _Budget) -> Graph:
    """Replace each chain of kernels that can be cut alike, and that holds a large tensor, by one `StripChain`."""
    readers = source.consumers()
    values: dict[int, Array] = {}
    chain: _Chain | None = None

    def replay(node: Node) -> None:
        with originating(node.origin):
            results = node.operation(*(values.get(id(operand), operand) for operand in node.operands))
        values.update(zip(map(id, node.results), as_tuple(results), strict=True))

    def close(chain: _Chain) -> None:
        if not chain.fuse(readers, values):
            for node in chain.nodes:
                replay(node)

    for node in source.nodes():
        if chain and chain.admit(node):
            continue
        if chain and chain.feeds(node):
            close(chain)
            chain = None
        if chain or not (chain := _Chain.starting_parts_with(node, budget)):
            replay(node)
    if chain:
        close(chain)
    return Graph(source.inputs, tuple(values.get(id(output), output) for output in source.outputs), source.attributes)


@dataclass
class _Chain:
    """Consecutive kernels that can all be cut into the same number of independent strips."""

    budget: _Budget
    parts: dict[int, dict[Node, Part]]  # for each number of strips that still suits: every kernel's strip
    nodes: list[Node] = field(default_factory=list)
    roots: dict[int, Tensor] = field(default_factory=dict)  # by `id`, the kernel's result that each tensor is a view of

    @classmethod
    def starting_parts_with(cls, node: Node, budget: _Budget) -> "_Chain | None":
        nbytes = node.results[0].type.nbytes
        if not budget.is_large(node):
            return None
        counts = range(max(2, nbytes // budget.strip_bytes.stop), nbytes // budget.strip_bytes.start + 1)
        chain = cls(budget, {count: {} for count in counts if node.results[0].size % count == 0})
        return chain if chain.admit(node) else None

    def feeds(self, node: Node) -> bool:
        return any(id(operand) in self.roots for operand in node.operands)

    def admit(self, node: Node) -> bool:
        """Add the node to the chain if it can be cut like the others. Returns whether it was added."""
        result = node.results[0]
        if isinstance(node.operation, Reshape) and self.feeds(node):
            self.roots[id(result)] = self.roots[id(node.operands[0])]
        elif (
            len(self.nodes) < self.budget.longest_chain
            and (self.feeds(node) or self.budget.is_large(node))
            and (parts := self._parts_with(node))
        ):
            self.parts, self.roots[id(result)] = parts, result
        else:
            return False
        self.nodes.append(node)
        return True

    def fuse(self, readers: dict[int, list[Node | None]], values: dict[int, Array]) -> bool:
        """Record the chain's `StripChain` and note its results in `values`, unless no large tensor would be spared."""
        members = set(self.nodes)
        leaving = [node.results[0] for node in self.nodes if not members.issuperset(readers[id(node.results[0])])]
        stored = {id(self.roots[id(tensor)]): self.roots[id(tensor)] for tensor in leaving}
        if not any(self.budget.is_large(node) and id(node.results[0]) not in stored for node in self.nodes):
            return False
        widest = max(self.nodes, key=lambda node: node.results[0].type.nbytes)
        entering = {
            id(x): x for node in self.nodes for x in node.operands if isinstance(x, Tensor) and id(x) not in self.roots
        }
        held_bytes = sum(tensor.type.nbytes for tensor in (*entering.values(), *stored.values()))
        if not self.budget.uses_stack and held_bytes >= widest.results[0].type.nbytes:
            return False  # its operands and results would be live together, where single kernels overwrite theirs
        best = widest.results[0].type.nbytes / self.budget.best_strip_bytes
        count = min(self.parts, key=lambda count: abs(math.log(count / best)))
        inputs: dict[tuple[int, bool], tuple[Array, Tensor]] = {}
        strips: dict[int, Tensor] = {}

        def strip_of(value: Array, is_cut: bool) -> Tensor:
            if id(value) in self.roots:
                return strips[id(self.roots[id(value)])]
            flat = Tensor(TensorType((value.size // (count if is_cut else 1),), value.dtype.name))
            return inputs.setdefault((id(value), is_cut), (values.get(id(value), value), flat))[1]

        for node, (kernel, cuts) in self.parts[count].items():
            strips[id(node.results[0])] = as_tuple(kernel.record(*map(strip_of, node.operands, cuts)))[0]
        body = Graph(tuple(flat for _, flat in inputs.values()), tuple(strips[key] for key in stored))
        types = tuple(root.type for root in stored.values())
        fused = StripChain(body, count, [is_cut for _, is_cut in inputs], types, self.budget.uses_stack)
        with originating(widest.origin):
            results = dict(zip(stored, fused.record(*(operand for operand, _ in inputs.values())), strict=False))
            values.update({id(x): results[id(self.roots[id(x)])].reshape(x.shape) for x in leaving})
        return True

    def _parts_with(self, node: Node) -> dict[int, dict[Node, Part]]:
        """`parts` with this node added, for those numbers of strips at which it reads the chain strip by strip."""
        kernel, suitable = node.operation, {}
        for count, parts in self.parts.items():
            if not isinstance(kernel, Kernel) or node.results[0].type.nbytes > count * self.budget.strip_bytes.stop:
                continue
            part = kernel.part(count)
            if part and all(cut or id(x) not in self.roots for x, cut in zip(node.operands, part[1], strict=True)):
                suitable[count] = parts | {node: part}
        return suitable
