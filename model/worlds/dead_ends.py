"""The states that an agent never enters, because there is no way on from them."""

import numpy as np
from scipy import sparse

from bihrl.model.support.arrays import Bools
from bihrl.model.support.graphs import reachable_from
from bihrl.model.worlds.parts import Pairs


def dead_states(pairs: Pairs, terminal: Bools, *, must_end: bool) -> Bools:
    """Mark the states that are not terminal, and have no action that is sure to avoid such states.

    If the agent `must_end`, as at discount 1, those from which it cannot get to a terminal state are dead as well.
    """
    n_states = len(terminal)
    dead = np.zeros(n_states, bool)
    while True:
        available = np.flatnonzero(~terminal[pairs.state] & (pairs.transitions @ dead == 0))
        takes = sparse.csr_array(
            (np.ones(len(available)), (pairs.state[available], available)), pairs.transitions.T.shape
        )
        live = (
            reachable_from((takes @ pairs.transitions).T, terminal) if must_end else terminal | (takes.sum(axis=1) > 0)
        )
        if np.array_equal(dead, ~live):
            return dead
        dead = ~live
