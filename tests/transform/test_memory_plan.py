import itertools
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from relay_qext.transform.plan.memory import ALIGNMENT, Block, plan


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 12), st.integers(0, 5)), max_size=25))
def test_blocks_in_use_together_never_overlap(entries):
    blocks = [Block(size, first, first + length) for size, first, length in entries]
    size = plan(blocks)
    assert all(
        block.offset % math.gcd(block.size, ALIGNMENT) == 0 and block.offset + block.size <= size for block in blocks
    )
    for one, other in itertools.combinations(blocks, 2):
        if one.first <= other.last and other.first <= one.last:
            assert one.offset + one.size <= other.offset or other.offset + other.size <= one.offset


def test_a_chain_reuses_memory():
    assert plan([Block(1024, step, step + 1) for step in range(50)]) == 2048
