"""Index arithmetic, against Python's integers."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from relay_qext.codegen.index import Index, Unknown, flatten, unflatten


def evaluate(index, values):
    def of(atom):
        if isinstance(atom, Unknown):
            return values[atom]
        dividend = evaluate(atom.dividend, values)
        assert dividend >= 0
        return divmod(dividend, atom.divisor)[atom.is_remainder]

    return index.constant + sum(factor * of(atom) for atom, factor in index.terms.items())


@given(
    st.lists(st.tuples(st.integers(1, 5), st.sampled_from([1, -1, 2, 4, -4, 6, 12])), max_size=3),
    st.integers(0, 30),
    st.sampled_from([1, 3, 4, 8, 12, 24]),
)
def test_division(terms, least, divisor):
    index = Index(0, {Unknown(None, limit): factor for limit, factor in terms})
    index += least - index.bounds()[0]
    parts = divmod(index, divisor)
    for numbers in itertools.product(*(range(atom.limit) for atom in index.terms)):
        values = dict(zip(index.terms, numbers, strict=True))
        assert tuple(evaluate(part, values) for part in parts) == divmod(evaluate(index, values), divisor)


def test_a_column_stays_affine_when_rows_are_regrouped():
    head, column = Unknown(None, 8), Unknown(None, 64)
    offset = Index(0, {head: 64, column: 1})
    position = unflatten(offset, (2, 256))
    assert flatten(position, (2, 384)).terms[column] == 1
    assert flatten(position, (2, 256)) == offset
