"""Which states a stratum's plan needs, and in which order the back ends take them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import Tables
from bihrl.model.support.arrays import Bools, Ints
from bihrl.model.support.graphs import hops_from, reachable_from
from bihrl.model.worlds.mdp import MDP

_HUB = 100  # a state that more choices than this lead to is eliminated last


class Regions:
    """The live states, short of the end, that each stratum's trajectories can reach."""

    def __init__(self, mdps: Sequence[MDP], task: Ints, starts: Sequence[Ints], n_states: int) -> None:
        self._mdps = mdps
        self._task = task
        self._starts = starts
        self._n_states = n_states
        self._key = np.full(len(task), ABSENT)  # [stratum], once it has been asked for
        self._key_by_starts: dict[tuple[int, bytes], int] = {}
        self._key_by_states: dict[tuple[int, bytes], int] = {}
        self._of_key: dict[int, Ints] = {}

    def keys(self, strata: Ints) -> Ints:
        """Give strata the same key if they have the same task and states."""
        keys = self._key[strata]
        if ABSENT in keys.tolist():
            self._key[strata] = keys = np.array([self._find_key(stratum) for stratum in strata.tolist()])
        return keys

    def of(self, keys: Ints) -> Ints:
        """Return a row for each: its states, backwards from the end as values spread, and then ABSENT."""
        if len(keys) == 1:
            return self._of_key[keys.item()][None]
        distinct, place = np.unique(keys, return_inverse=True)
        return np.array([self._of_key[key] for key in distinct.tolist()])[place]

    def is_needed(self, stratum: int) -> Bools:
        """Mark one stratum's states."""
        mdp = self._mdps[self._task[stratum]]
        # An option that overlooks the goal is valued by the states behind it.
        stops = mdp.dead | mdp.terminal if mdp.options_see_goal else mdp.dead
        links = sparse.diags_array(1.0 * ~stops) @ mdp.graph if mdp.base or mdp.dead.any() else mdp.graph
        is_reached = reachable_from(links, np.bincount(self._starts[stratum], minlength=len(stops)) > 0)
        return is_reached & ~mdp.terminal & ~mdp.dead

    def _find_key(self, stratum: int) -> int:
        task = int(self._task[stratum])
        if (by_starts := (task, self._starts[stratum].tobytes())) not in self._key_by_starts:
            mdp, is_needed = self._mdps[task], self.is_needed(stratum)
            if (by_states := (task, is_needed.tobytes())) not in self._key_by_states:
                order = np.lexsort([hops_from(mdp.graph.T, mdp.terminal), mdp.block])
                region = np.full(self._n_states, ABSENT)
                region[: is_needed.sum()] = order[is_needed[order]]
                self._of_key[stratum] = region
            # Another thread may have been quicker.
            self._key_by_starts[by_starts] = self._key_by_states.setdefault(by_states, stratum)
        return self._key_by_starts[by_starts]


def elimination_order(tables: Tables, first: int, stop: int) -> Ints:
    """Order the states of the world in these rows of `tables`, so that Gaussian elimination fills in little."""
    n_states = stop - first
    choices = tables.choices
    tails, heads = [], []
    for start in (tables.pair_start, tables.option_start):
        exit_start = choices.exit_start[start[first : stop + 1]]
        tails.append(np.repeat(np.arange(n_states), np.diff(exit_start)))
        heads.append(choices.exit_state[exit_start[0] : exit_start[-1]])
    tail, head = np.concatenate(tails), np.concatenate(heads)
    is_hub = np.bincount(head, minlength=n_states) > _HUB
    tail, head = tail[~is_hub[head]], head[~is_hub[head]]
    links = sparse.csc_array((np.ones(len(tail)), (tail, head)), (n_states, n_states))
    # SciPy gives SuperLU's ordering only with a factorisation, so ask for the cheapest.
    dominant = (sparse.eye_array(n_states) * (len(tail) + 1) - links).tocsc()
    rank = spilu(
        dominant, 1, 1, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    ).perm_c
    return np.lexsort([rank, is_hub])
