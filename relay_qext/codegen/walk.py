"""A depth-first walk that does not recurse, since a loop nest may be deeper than Python's stack."""

from collections.abc import Callable, Sequence

from relay_qext.graph import Array


def post_order(root: Array, operands_of: Callable[[Array], Sequence[Array]]) -> list[Array]:
    """The values that lead to the root, each once and after its operands. The root is the last."""
    ordered, seen = [], {id(root)}
    path = [(root, iter(operands_of(root)))]
    while path:
        operand = next((operand for operand in path[-1][1] if id(operand) not in seen), None)
        if operand is None:
            ordered.append(path.pop()[0])
        else:
            seen.add(id(operand))
            path.append((operand, iter(operands_of(operand))))
    return ordered
