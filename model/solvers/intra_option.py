"""Learned options as further states, as their exits M would be dense (Sutton, Precup & Singh 1999).

The state (s, o) is that of being about to act in s under the option o. Its only choice is worth

    Q(s,o) = Σ_a π_o(a|s) [ r(s,a) + γ Σ P(s'|s,a) ( α_o(s') V(s') + (1 − α_o(s')) Q(s',o) ) ]

and choosing o in s leads straight there. So the ordinary solvers serve. A world's own states come first, as many as the
largest world has, and then the further ones, by state and then by option. The rewards of the two new keys of choice
are further entries of θ, so their gradients come back with the rest.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import Choices, OptionPolicies, Solver, Tables
from bihrl.model.solvers.fixed_point import FixedPointSolver
from bihrl.model.solvers.regions import Regions
from bihrl.model.support.arrays import Floats, Ints, row_of_each_entry, starts_of
from bihrl.model.worlds.mdp import MDP


class Links(NamedTuple):
    """Which state can follow which, in all worlds end to end."""

    tail: Ints  # [link], a world's state, in order
    head: Ints  # [link], likewise
    by_pair: sparse.csr_array  # [link, pair], γ P(head | pair)


def links_of(tables: Tables) -> Links:
    """Read them from the actions' exits."""
    n_states, n_pairs = len(tables.place), tables.pair_start[-1]
    choices, first_states = tables.choices, np.unique(tables.tasks["state_start"])
    pair = np.arange(n_pairs).repeat(np.diff(choices.exit_start[: n_pairs + 1]))
    tail = np.arange(n_states).repeat(np.diff(tables.pair_start))[pair]
    head = first_states[np.searchsorted(first_states, tail, "right") - 1] + choices.exit_state[: len(pair)]
    keys, link = np.unique(tail * n_states + head, return_inverse=True)
    by_pair = sparse.csr_array((choices.exit_weight[: len(pair)], (link, pair)), (len(keys), n_pairs))
    return Links(*np.divmod(keys, n_states), by_pair)


class _RegionsWithOptions(Regions):
    def __init__(self, mdps: Sequence[MDP], task: Ints, starts: Sequence[Ints], width: int, n_learned: int) -> None:
        super().__init__(mdps, task, starts, width)
        self._n_learned = n_learned

    def of(self, keys: Ints) -> Ints:
        own = super().of(keys)[..., None]
        further = np.where(own == ABSENT, ABSENT, own.shape[1] + own * self._n_learned + np.arange(self._n_learned))
        return np.concatenate([further, own], axis=-1).reshape(len(keys), -1)


class AugmentedSolver(FixedPointSolver):
    """For the larger worlds. A setting is θ, the reward in each further state, that of entering it, ω and β."""

    def __init__(
        self, tables: Tables, mdps: Sequence[MDP], solver: Solver, task: Ints, starts: Sequence[Ints], n_learned: int
    ) -> None:
        self.links = links_of(tables)
        width = int((tables.tasks["state_stop"] - tables.tasks["state_start"]).max())
        larger, self._ending, self._going_on = _augmented(tables, self.links, width, n_learned)
        super().__init__(larger, mdps, solver, task, starts)
        self._regions = _RegionsWithOptions(mdps, task, starts, width, n_learned)

    def under(self, policies: OptionPolicies) -> FixedPointSolver:
        """Return the solver for options that act and end so."""
        moves, ends = self.links.by_pair @ policies.policy, policies.termination[self.links.head]
        weight = self.tables.choices.exit_weight.copy()
        weight[self._ending], weight[self._going_on] = moves * ends, moves * (1 - ends)
        changed = copy.copy(self)
        changed.reweigh(weight)
        return changed


def _augmented(tables: Tables, links: Links, width: int, n_learned: int) -> tuple[Tables, Ints, Ints]:
    """Return the larger tables, and the entries [link, learned] of the exits on which an option ends and goes on."""
    old, first_states = tables.choices, np.unique(tables.tasks["state_start"])
    n_pairs, n_further, size = int(tables.pair_start[-1]), width * n_learned, width * (1 + n_learned)
    world = np.searchsorted(first_states, np.arange(len(tables.place)), "right") - 1
    local = np.arange(len(world)) - first_states[world]
    further = local[:, None] * n_learned + np.arange(n_learned)  # [world's state, learned]

    def by_state(own: np.ndarray, of_further: np.ndarray) -> np.ndarray:
        values = np.zeros((len(first_states), size), own.dtype)
        values[world, local], values[world[:, None], width + further] = own, of_further[:, None]
        return values.ravel()

    # The new rows, one for each state with an action and each option, and then the old ones.
    acting = np.flatnonzero(np.diff(tables.pair_start))
    n_new = len(acting) * n_learned
    row = (np.searchsorted(acting, links.tail)[:, None] * n_learned + np.arange(n_learned)).ravel()
    ends = np.concatenate([local[links.head].repeat(n_learned), width + further[links.head].ravel()])
    numbered = sparse.csr_array((1 + np.arange(len(ends)), (np.tile(row, 2), ends)), (n_new, size))
    exits = sparse.vstack([-numbered, _rows(old.exit_weight, old.exit_state, old.exit_start, size)], "csr")

    n_features = tables.n_features + 2 * n_further
    entering = np.flatnonzero(old.exit_state >= width)
    rewarded = np.concatenate([np.arange(n_new), n_new + row_of_each_entry(exits[n_new:])[entering]])
    column = tables.n_features + np.concatenate([further[acting].ravel(), n_further + old.exit_state[entering] - width])
    features = sparse.csr_array((np.ones(len(column)), (rewarded, column)), (exits.shape[0], n_features))
    features += _rows(old.feature_value, old.feature_index, np.pad(old.feature_start, (n_new, 0)), n_features)

    # Each world's actions go before its new rows, and the options after all of those.
    world_of_row = np.concatenate([world[acting].repeat(n_learned), world.repeat(np.diff(tables.pair_start))])
    order = np.arange(exits.shape[0])
    order[: n_new + n_pairs] = np.lexsort([np.arange(n_new + n_pairs) < n_new, world_of_row])
    exits, features = exits[order], features[order]
    exits.sort_indices()
    entry = np.flatnonzero(exits.data < 0)
    ending, going_on = entry[np.argsort(-exits.data[entry])].reshape(2, -1, n_learned)

    choices = Choices(
        np.pad(old.label, (n_new, 0))[order[: n_new + len(old.label)]],
        np.pad(old.base_reward, (n_new, 0))[order],
        features.indptr.astype(np.int64),
        features.indices.astype(np.int64),
        features.data,
        exits.indptr.astype(np.int64),
        exits.indices.astype(np.int64),
        abs(exits.data),
    )
    tasks, passages = tables.tasks.copy(), tables.passages.copy()
    tasks["state_start"] = world[tasks["state_start"]] * size
    tasks["state_stop"] = tasks["state_start"] + size
    passages["choice"] += n_new
    passages["rest"] += n_new
    n_actions, n_options = np.diff(tables.pair_start), np.diff(tables.option_start)
    larger = tables._replace(
        choices=choices,
        pair_start=starts_of(by_state(n_actions, n_actions > 0)),
        option_start=starts_of(by_state(n_options, 0 * n_options)) + n_new + n_pairs,
        block=by_state(tables.block, tables.block),
        place=by_state(tables.place, tables.place),
        is_terminal=by_state(tables.is_terminal, tables.is_terminal),
        tasks=tasks,
        passages=passages,
        n_features=n_features,
    )
    return larger, ending, going_on


def _rows(values: Floats, columns: Ints, start: Ints, width: int) -> sparse.csr_array:
    return sparse.csr_array((values, columns, start), (len(start) - 1, width))
