"""An option's exact model: its expected reward R_o, and where it ends, M_o."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from bihrl.model.options.behaviour import Behaviour
from bihrl.model.options.option import Option
from bihrl.model.support.arrays import SUM_TOLERANCE, Floats, Ints
from bihrl.model.support.graphs import reachable_from
from bihrl.model.support.limits import MAX_OPTION_ENTRIES, require_within
from bihrl.model.worlds.mdp import MDP

_DENSE_CHUNK = 4_000_000  # entries solved for at a time
_MOST_TERMS = 60  # of a series that is summed as it stands


class OptionModel(NamedTuple):
    """An option in one world, with a row for each state that it can start in."""

    behaviour: Behaviour
    start: Ints  # [start], state numbers
    base_reward: Floats  # [start], E[Σ_{i<k} γ^i base_i]
    features: sparse.csr_array  # [start, feature], E[Σ_{i<k} γ^i features_i]
    exits: sparse.csr_array  # [start, state], E[γ^k 1{ends in s'}]


_behaviours: WeakKeyDictionary[Option, WeakKeyDictionary[MDP, Behaviour]] = WeakKeyDictionary()
_models: WeakKeyDictionary[Option, WeakKeyDictionary[MDP, OptionModel]] = WeakKeyDictionary()


def option_model(option: Option, mdp: MDP) -> OptionModel:
    """Return the model of `option` in `mdp`, which is solved once for as long as both exist."""
    by_world = _models.setdefault(option, WeakKeyDictionary())
    if mdp not in by_world:
        try:
            behaviour = _behaviour(option, mdp)
            by_world[mdp] = (
                _solve_model(behaviour, mdp) if mdp._valued_in is mdp else _blind_model(option, behaviour, mdp)
            )
        except ValueError as error:
            raise type(error)(f"option {option.name!r}: {error}") from None
    return by_world[mdp]


def _behaviour(option: Option, mdp: MDP) -> Behaviour:
    """Find how the option acts. A goal does not change that, but ends it."""
    base, by_world = mdp._base or mdp, _behaviours.setdefault(option, WeakKeyDictionary())
    if base not in by_world:
        by_world[base] = option._behaviour_in(base)
    behaviour = by_world[base]
    return behaviour._replace(
        initiation=behaviour.initiation & ~mdp.terminal,
        policy=behaviour.policy[:, ~mdp.terminal[base._pairs.state]],
        termination=np.where(mdp.terminal, 1.0, behaviour.termination),
    )


def _blind_model(option: Option, behaviour: Behaviour, mdp: MDP) -> OptionModel:
    """Value the option as if there were no goal, except that ending on the goal earns its reward."""
    base, goal = option_model(option, mdp._valued_in), mdp._state_number[mdp.goal]
    kept = np.flatnonzero(base.start != goal)
    reward = base.base_reward + base.exits[:, [goal]].toarray()[:, 0] * mdp._goal_reward / mdp.discount
    return OptionModel(
        _normalised(behaviour, mdp)[0], base.start[kept], reward[kept], base.features[kept], base.exits[kept]
    )


def _solve_model(behaviour: Behaviour, mdp: MDP) -> OptionModel:
    """Solve X = step + γ · goes_on · X over the nodes (phase, state) in which the option can act."""
    pairs, n_states, n_phases = mdp._pairs, len(mdp.states), len(behaviour.next_phase)
    behaviour, faulty = _normalised(behaviour, mdp)
    goes_on_blocks, step_blocks, can_end = [], [], []
    for policy, termination, next_phase in zip(
        behaviour.policy, behaviour.termination, behaviour.next_phase, strict=True
    ):
        acts = mdp._mix_pairs(policy)
        moves = acts @ pairs.transitions
        lands = sparse.diags_array(
            1 - termination, offsets=next_phase * n_states, shape=(n_states, n_phases * n_states)
        )
        goes_on_blocks.append(moves @ lands)
        exits = moves @ sparse.diags_array(mdp.discount * termination)
        step_blocks.append(sparse.hstack([(acts @ pairs.base_reward)[:, None], acts @ pairs.features, exits]))
        can_end.append(moves @ termination > 0)
    goes_on, step = sparse.vstack(goes_on_blocks, "csr"), sparse.vstack(step_blocks, "csr")
    goes_on.eliminate_zeros()

    starts = np.pad(behaviour.initiation, (0, (n_phases - 1) * n_states))
    acting = reachable_from(goes_on, starts)
    if len(bad := np.flatnonzero(acting & faulty.ravel())):
        raise ValueError(
            f"it can act in state {mdp.states[bad[0] % n_states]!r}, but its policy there is not a set of "
            "probabilities that sum to 1 over the available actions"
        )
    if mdp.discount == 1 and len(bad := np.flatnonzero(acting & ~reachable_from(goes_on.T, np.concatenate(can_end)))):
        raise ValueError(
            f"from state {mdp.states[bad[0] % n_states]!r} it runs for ever, so it has no value at discount 1"
        )

    nodes = np.flatnonzero(acting)
    total = _sum_of_powers(mdp.discount * goes_on[nodes][:, nodes], step[nodes])[np.flatnonzero(starts[nodes])]
    first_exit = 1 + len(mdp.feature_names)
    base_reward = total[:, :1].toarray()[:, 0]
    return OptionModel(behaviour, np.flatnonzero(starts), base_reward, total[:, 1:first_exit], total[:, first_exit:])


def _normalised(behaviour: Behaviour, mdp: MDP) -> tuple[Behaviour, np.ndarray]:
    """Make each valid row of the policy sum to exactly 1 and each other row zero; mark the latter, [phase, state]."""
    state, n_states = mdp._pairs.state, len(mdp.states)
    spoilt = np.where(behaviour.policy >= 0, behaviour.policy, np.nan)
    total = np.array([np.bincount(state, policy, n_states) for policy in spoilt])
    valid = abs(total - 1) <= SUM_TOLERANCE
    policy = np.divide(spoilt, total[:, state], out=np.zeros_like(spoilt), where=valid[:, state])
    return behaviour._replace(policy=policy), ~valid


def _sum_of_powers(matrix: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """Return (I − matrix)⁻¹ right, keeping it sparse."""
    right.eliminate_zeros()
    columns, n = np.unique(right.indices), matrix.shape[0]
    if matrix.nnz == 0 or len(columns) == 0:
        return right
    if n * len(columns) > MAX_OPTION_ENTRIES:
        # Too many columns to solve for. The series Σ matrixᵏ right may still be sparse; each pass doubles its terms.
        while matrix.sum(axis=1).max() > np.finfo(np.float64).eps:
            right, matrix = right + _bounded_product(matrix, right), _bounded_product(matrix, matrix)
        return right
    solve = _series_solver(matrix) or _direct_solver(matrix)
    chunks = np.array_split(columns, min(len(columns), 1 + n * len(columns) // _DENSE_CHUNK))
    solved = sparse.hstack([sparse.csr_array(solve(right[:, chunk].toarray())) for chunk in chunks], "csr")
    return sparse.csr_array((solved.data, columns[solved.indices], solved.indptr), right.shape)


def _series_solver(matrix: sparse.csr_array) -> Callable[[Floats], Floats] | None:
    """Sum the series if it vanishes soon. Factors fill in where a graph is well linked, and there options are brief."""
    still_running, n_terms = np.ones(matrix.shape[0]), 0
    while still_running.max() > np.finfo(np.float64).eps:
        still_running, n_terms = matrix @ still_running, n_terms + 1
        if n_terms > _MOST_TERMS:
            return None
    return lambda right: reduce(lambda total, _: right + matrix @ total, range(n_terms - 1), right)


def _direct_solver(matrix: sparse.csr_array) -> Callable[[Floats], Floats]:
    # I − matrix is diagonally dominant. Without pivoting, what cannot be reached stays exactly zero.
    system = (sparse.eye_array(matrix.shape[0]) - matrix).tocsc()
    return splu(system, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).solve


def _bounded_product(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    terms_by_row = left.astype(bool) @ np.diff(right.indptr).astype(np.int64)
    most = np.minimum(terms_by_row, right.shape[1]).sum()
    require_within(most, MAX_OPTION_ENTRIES, "entries in its model", "let it start in fewer states, or end in fewer")
    return left @ right
