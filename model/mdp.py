"""A finite Markov decision process with labelled states, actions and reward features."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bihrl.model.arrays import SUM_TOLERANCE, as_array, as_mask, as_table, row_of_each_entry
from bihrl.model.graphs import blocks_successors_first, hops_from
from bihrl.model.kernels.tables import Bools, Floats, Ints
from bihrl.model.labels import Labels, as_labels


class Pairs(NamedTuple):
    """The available (state, action) pairs of the non-terminal states, ordered by state and then by action."""

    state: Ints  # [pair]
    action: Ints  # [pair]
    transitions: sparse.csr_array  # [pair, state], P(s'|s,a)
    base_reward: Floats  # [pair]
    features: sparse.csr_array  # [pair, feature]


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite world whose reward is ``r(s,a) = base(s,a) + features(s,a) · θ``.

    Build one with `MDP.from_arrays`. It cannot be changed afterwards.

    Attributes
    ----------
    states, actions, feature_names : tuple
        Labels, in the order of the arrays' axes.
    terminal : ndarray of bool, shape (state,)
        Where episodes end. These states have the value 0.
    discount : float
        γ, in (0, 1].
    """

    states: Labels
    actions: Labels
    feature_names: Labels
    terminal: Bools
    discount: float
    _pairs: Pairs

    @classmethod
    def from_arrays(
        cls,
        transitions: ArrayLike | sparse.sparray,
        reward: ArrayLike | sparse.sparray,
        *,
        discount: float,
        features: ArrayLike | sparse.sparray | None = None,
        terminal: ArrayLike | None = None,
        states: Iterable[Hashable] | None = None,
        actions: Iterable[Hashable] | None = None,
        feature_names: Iterable[Hashable] | None = None,
    ) -> Self:
        """Build a world from dense or sparse arrays. Sparse ones are never made dense.

        Parameters
        ----------
        transitions : array, shape (state, action, state)
            P(s'|s,a). A row of zeros is an unavailable action. A sparse matrix may instead have the shape
            (state × action, state), with the row ``s * n_actions + a`` for each pair.
        reward : array, shape (state, action) or (state, action, state)
            The base reward. One that depends on the next state enters as its expectation.
        discount : float
            γ, in (0, 1]. At 1, every state must be able to reach a terminal one.
        features : array, shape (state, action, feature) or (state, action, state, feature), optional
            What θ multiplies. A sparse matrix may have the shape (state × action, feature).
        terminal : array of bool, shape (state,), optional
            Where episodes end; these states' rows are ignored. By default there is none.
        states, actions, feature_names : iterable of hashable, optional
            Labels. The default is 0, 1, ….

        Returns
        -------
        MDP
        """
        table, n_actions = _transition_table(transitions)
        n_states = table.shape[1]
        states, actions = as_labels(states, n_states, "states"), as_labels(actions, n_actions, "actions")
        ends = np.zeros(n_states, bool) if terminal is None else as_mask(terminal, "terminal", n_states)
        ends.flags.writeable = False

        rows = np.flatnonzero((np.diff(table.indptr) > 0) & ~np.repeat(ends, n_actions))
        table = table[rows]
        base_reward = _per_pair(reward, "reward", (), table, rows, n_actions).toarray()[:, 0]
        if features is None:
            features = np.zeros((n_states, n_actions, 0))
        feature_table = _per_pair(features, "features", ("feature",), table, rows, n_actions)
        names = as_labels(feature_names, feature_table.shape[1], "feature_names")
        pairs = Pairs(rows // n_actions, rows % n_actions, table, base_reward, feature_table)
        _check_pairs(pairs, states, actions, ends)
        table.data /= table.sum(axis=1)[row_of_each_entry(table)]
        return cls(states, actions, names, ends, discount, pairs)

    def with_discount(self, discount: float) -> Self:
        """Return a copy of this world with another γ.

        Parameters
        ----------
        discount : float
            γ, in (0, 1].

        Returns
        -------
        MDP
        """
        return replace(self, discount=discount)

    def __post_init__(self) -> None:
        if not isinstance(self.discount, Real) or not 0 < self.discount <= 1:
            raise ValueError(f"discount must be a number in (0, 1], not {self.discount!r}")
        if self.discount == 1 and len(stuck := np.flatnonzero(np.isinf(self._hops_to_end))):
            raise ValueError(
                f"state {self.states[stuck[0]]!r} cannot reach a terminal state, so it has no value at discount 1; "
                "lower the discount, or mark where episodes end"
            )

    def __repr__(self) -> str:
        return (
            f"<MDP: {len(self.states)} states ({self.terminal.sum()} terminal), {len(self.actions)} actions, "
            f"{len(self.feature_names)} features, discount {self.discount}>"
        )

    @cached_property
    def _state_number(self) -> dict[Hashable, int]:
        return {label: number for number, label in enumerate(self.states)}

    @cached_property
    def _action_number(self) -> dict[Hashable, int]:
        return {label: number for number, label in enumerate(self.actions)}

    @cached_property
    def _graph(self) -> sparse.csr_array:
        """Which state can follow which, [state, state]."""
        return self._mix_pairs(np.ones(len(self._pairs.state))) @ self._pairs.transitions

    @cached_property
    def _hops_to_end(self) -> Floats:
        return hops_from(self._graph.T, self.terminal)

    @cached_property
    def _block(self) -> Ints:
        return blocks_successors_first(self._graph)

    @cached_property
    def _planning_order(self) -> Ints:
        """The non-terminal states, in the order that values spread: backwards from the end."""
        order = np.lexsort([self._hops_to_end, self._block])
        return order[~self.terminal[order]]

    def _mix_pairs(self, weights: Floats) -> sparse.csr_array:
        """Return the [state, pair] matrix that sums over each state's pairs with these weights."""
        used = np.flatnonzero(weights)
        return sparse.csr_array((weights[used], (self._pairs.state[used], used)), (len(self.states), len(weights)))


def _transition_table(transitions: Any) -> tuple[sparse.csr_array, int]:
    array = as_array(transitions, "transitions")
    shape = array.shape
    if sparse.issparse(array) and len(shape) == 2 and shape[1] and shape[0] % shape[1] == 0:
        shape = (shape[1], shape[0] // shape[1], shape[1])
    if len(shape) != 3 or 0 in shape:
        raise ValueError(f"transitions must have the axes [state, action, next state], not the shape {shape}")
    if shape[0] != shape[2]:
        advice = ""
        if shape[0] == shape[1]:
            advice = "; if the action is the last axis, pass transitions.transpose(0, 2, 1)"
        elif shape[1] == shape[2]:
            advice = "; if the action is the first axis, pass transitions.transpose(1, 0, 2)"
        raise ValueError(
            "transitions must have the axes [state, action, next state], "
            f"but axis 0 has length {shape[0]} and axis 2 has length {shape[2]}{advice}"
        )
    return as_table(array, shape[0] * shape[1], shape[0]), shape[1]


def _per_pair(
    given: Any, argument: str, last_axis: tuple[str, ...], transitions: sparse.csr_array, rows: Ints, n_actions: int
) -> sparse.csr_array:
    """Return a [pair, column] table from an array given per (s,a), or the expectation of one given per (s,a,s')."""
    array, n_states = as_array(given, argument), transitions.shape[1]
    leading = array.shape[: array.ndim - len(last_axis)]
    n_columns = array.shape[-1] if last_axis and array.ndim else 1
    if leading == (n_states, n_actions) or (sparse.issparse(array) and leading == (n_states * n_actions,)):
        return as_table(array, n_states * n_actions, n_columns)[rows]
    if leading == (n_states, n_actions, n_states):
        table = as_table(array, n_states * n_actions, n_states * n_columns)[rows].tocoo()
        successor, column = np.divmod(table.col, n_columns)
        chance = transitions[table.row, successor] if table.nnz else np.zeros(0)
        possible = chance > 0
        entries = (chance[possible] * table.data[possible], (table.row[possible], column[possible]))
        return sparse.csr_array(entries, (len(rows), n_columns))
    raise ValueError(
        f"{argument} must have the axes [{', '.join(['state', 'action', *last_axis])}], with {n_states} states and "
        f"{n_actions} actions, not the shape {array.shape}"
    )


def _check_pairs(pairs: Pairs, states: Labels, actions: Labels, terminal: Bools) -> None:
    def name(pair: int) -> str:
        return f"state {states[pairs.state[pair]]!r}, action {actions[pairs.action[pair]]!r}"

    table = pairs.transitions
    if len(bad := np.flatnonzero(~np.isfinite(table.data) | (table.data < 0))):
        raise ValueError(
            f"transitions for {name(row_of_each_entry(table)[bad[0]])} hold {table.data[bad[0]]}, "
            "which is no probability"
        )
    total = table.sum(axis=1)
    if len(bad := np.flatnonzero(abs(total - 1) > SUM_TOLERANCE)):
        raise ValueError(
            f"transitions for {name(bad[0])} sum to {total[bad[0]]:.7g} over the last axis, the next state; "
            "they must sum to 1, or be all zero where the action is unavailable"
        )
    if len(bad := np.flatnonzero(~np.isfinite(pairs.base_reward))):
        raise ValueError(f"reward for {name(bad[0])} is {pairs.base_reward[bad[0]]}; it must be finite")
    if len(bad := np.flatnonzero(~np.isfinite(pairs.features.data))):
        raise ValueError(f"features for {name(row_of_each_entry(pairs.features)[bad[0]])} are not all finite")
    if len(bad := np.flatnonzero((np.bincount(pairs.state, minlength=len(states)) == 0) & ~terminal)):
        raise ValueError(f"state {states[bad[0]]!r} has no available action; give it one, or mark it as terminal")
