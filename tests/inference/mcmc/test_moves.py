from collections import Counter

import numpy as np
import pytest

from bihrl.inference.mcmc.steps.moves import NO_ITEM, propose
from oracles import binary_vectors


@pytest.mark.parametrize("max_size", [2, 4])
def test_the_hastings_ratio_is_that_of_the_moves_own_frequencies(max_size):
    rng = np.random.default_rng(0)
    add, drop = np.array([1, 2, 4, 3.0]), np.array([3, 1, 2, 5.0])
    counts, stated = Counter(), {}
    for members in binary_vectors(4)[binary_vectors(4).sum(1) <= max_size]:
        moves = Counter(propose(members, max_size, add, drop, uniforms) for uniforms in rng.random((30_000, 3)))
        del moves[NO_ITEM, NO_ITEM, 0]
        for (*items, log_hastings), count in moves.items():
            key = tuple(members), tuple(members ^ np.isin(range(4), items))
            counts[key], stated[key] = count, log_hastings
    assert {sum(after) - sum(before) for before, after in counts} == {-1, 0, 1}
    for (before, after), count in counts.items():
        back = counts[after, before]
        assert stated[before, after] == pytest.approx(np.log(back / count), abs=4.5 * np.sqrt(1 / back + 1 / count))
