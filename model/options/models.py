"""An option's exact model in a world (Sutton, Precup & Singh 1999).

With k the number of steps that it runs,

    R_o(s) = E[ Σ_{i<k} γ^i r_i ]        M_o(s,s') = E[ γ^k · 1{it ends in s'} ]
"""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import inv

from bihrl.model.kernels.rows import ABSENT
from bihrl.model.options.behaviour import Behaviour
from bihrl.model.options.learned import Learned
from bihrl.model.options.option import Option
from bihrl.model.options.series import sum_of_powers
from bihrl.model.runtime.limits import MAX_OPTION_ENTRIES, require_within
from bihrl.model.solvers.layout import ChoiceRows, Passages
from bihrl.model.support.arrays import SUM_TOLERANCE, Bools, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.graphs import reachable_from
from bihrl.model.worlds.mdp import MDP

_NEGLIGIBLE = 1e-15  # a passage of less weight is rounding, or changes no value by more
_ENTRIES_AT_A_TIME = 4_000_000  # of nodes × goals
_MOST_STEPS = 5000  # of an option whose discount is free
_MOST_KEPT = 32  # sets of goals whose passages an option remembers


class OptionModel(NamedTuple):
    """An option in one world. A *node* is a phase and a state in which it can act, numbered phase × states + state."""

    behaviour: Behaviour
    nodes: Ints
    rows: ChoiceRows  # [node], R and M from there on
    start: Ints  # [start], its places among the nodes; in phase 0, a node's number is its state's
    passages: dict[bytes, Passages]  # by the goals that they were found for


_behaviours: WeakKeyDictionary[Option, WeakKeyDictionary[MDP, Behaviour]] = WeakKeyDictionary()
_models: WeakKeyDictionary[Option, WeakKeyDictionary[MDP, dict[int, OptionModel]]] = WeakKeyDictionary()


def behaviour_of(option: Option, base: MDP) -> Behaviour:
    """Return how an option acts in a world without a goal. It is worked out once for as long as both exist."""
    by_world = _behaviours.setdefault(option, WeakKeyDictionary())
    if base not in by_world:
        if base.before_link_goal and not isinstance(option.kind, Learned):
            # Planned in `base`, it would take the goal's link for a dead end.
            by_world[base] = behaviour_of(option, base.before_link_goal).with_last_state()
        else:
            by_world[base] = option.kind.behaviour_in(base)
    return by_world[base]


def option_model(option: Option, base: MDP, stop_at: int = ABSENT) -> OptionModel:
    """Return an option's model in a world without a goal, or that of the option if it also ended at one more place.

    Its states are those of the unfolded world.
    """
    by_stop = _models.setdefault(option, WeakKeyDictionary()).setdefault(base, {})
    if stop_at not in by_stop:
        try:
            world = base.unfolded
            behaviour = behaviour_of(option, base).unfolded(world.unfolding)
            if isinstance(option.kind, Learned):
                return _blank_model(behaviour, world)
            stops = world.place == stop_at
            stopping = behaviour._replace(
                initiation=behaviour.initiation & ~stops, termination=np.where(stops, 1.0, behaviour.termination)
            )
            by_stop[stop_at] = _solve_model(stopping, world)
        except InputError as error:
            raise type(error)(f"option {option.name!r}: {error}") from None
    return by_stop[stop_at]


def passages_through(model: OptionModel, base: MDP, goals: Ints) -> Passages:
    """Find where the option would run through each of these places of an unfolded world.

    With A = γ · goes_on, G = (I − A)⁻¹ and D the nodes at one goal, the first passages are H = G[:,D] G[D,D]⁻¹.
    """
    if goals.tobytes() not in model.passages:
        goes_on = base.discount * _goes_on(model.behaviour, base)[model.nodes][:, model.nodes]
        place = base.place[model.nodes % len(base.states)]
        is_entered = np.bincount(goes_on.indices, minlength=len(place)) > 0
        at_goals = np.flatnonzero(is_entered & np.isin(place, goals))
        at_goals = at_goals[np.argsort(place[at_goals], stable=True)]
        most_at_one_goal = int(np.bincount(place[at_goals]).max(initial=1))
        goals_at_a_time = max(_ENTRIES_AT_A_TIME // max(len(place) * most_at_one_goal, 1), 1)
        cuts = np.searchsorted(place[at_goals], np.unique(place[at_goals])[goals_at_a_time::goals_at_a_time])
        weights = []
        for nodes in np.split(at_goals, cuts):
            weights.append(_first_passages(goes_on, nodes, place)[model.start])
            require_few_passages(sum(part.nnz for part in weights))
        if len(model.passages) >= _MOST_KEPT:
            model.passages.clear()
        found = Passages(place[at_goals], model.rows.take(at_goals), sparse.hstack(weights, "csr"))
        model.passages[goals.tobytes()] = found
        return found
    return model.passages[goals.tobytes()]


def require_few_passages(count: int) -> None:
    """Refuse more than would fit in memory."""
    what = "ways for an option to run through a goal"
    require_within(count, MAX_OPTION_ENTRIES, what, "set options_see_goal to false, or use fewer options")


def _first_passages(goes_on: sparse.csr_array, nodes: Ints, place: Ints) -> sparse.csr_array:
    """Return H [node, one of `nodes`]."""
    if not len(nodes):
        return sparse.csr_array((len(place), 0))
    visits = sum_of_powers(goes_on, sparse.eye_array(len(place), format="csc")[:, nodes].tocsr())
    among = visits[nodes].tocoo()
    is_one_goal = place[nodes[among.row]] == place[nodes[among.col]]
    blocks = sparse.csc_array((among.data[is_one_goal], (among.row[is_one_goal], among.col[is_one_goal])), among.shape)
    inverse = sparse.diags_array(1 / blocks.diagonal()) if blocks.nnz == len(nodes) else inv(blocks)
    first = (visits @ inverse).tocoo()
    is_kept = (first.data > _NEGLIGIBLE) & (place[first.row] != place[nodes[first.col]])
    return sparse.csr_array((first.data[is_kept], (first.row[is_kept], first.col[is_kept])), first.shape)


def _goes_on(behaviour: Behaviour, mdp: MDP) -> sparse.csr_array:
    """Return the probability [node, node] of taking a step and not ending, over all phases and states."""
    n_states, n_phases = len(mdp.states), len(behaviour.next_phase)
    blocks = []
    for policy, termination, following in zip(
        behaviour.policy, behaviour.termination, behaviour.next_phase, strict=True
    ):
        lands = sparse.diags_array(1 - termination, offsets=following * n_states, shape=(n_states, n_phases * n_states))
        blocks.append(mdp.mix_pairs(policy) @ mdp.pairs.transitions @ lands)
    goes_on = sparse.vstack(blocks, "csr")
    goes_on.eliminate_zeros()
    return goes_on


def _one_step(behaviour: Behaviour, mdp: MDP, discount: float) -> sparse.csr_array:
    """Return what each node's next step earns, and where it ends, as [node, base reward | feature | state]."""
    pairs = mdp.pairs
    blocks = []
    for policy, termination in zip(behaviour.policy, behaviour.termination, strict=True):
        acts = mdp.mix_pairs(policy)
        exits = acts @ pairs.transitions @ sparse.diags_array(discount * termination)
        blocks.append(sparse.hstack([(acts @ pairs.base_reward)[:, None], acts @ pairs.features, exits]))
    return sparse.vstack(blocks, "csr")


def undiscounted_steps(model: OptionModel, mdp: MDP) -> Iterator[sparse.csr_array]:
    """Give the expectation of its first step, its second and so on, as [start, base reward | feature | state]."""
    goes_on, step = _goes_on(model.behaviour, mdp), _one_step(model.behaviour, mdp, 1.0)
    running = sparse.eye_array(step.shape[0], format="csr")[model.nodes[model.start]]
    n_entries = 0
    for _ in range(_MOST_STEPS):
        term = running @ step
        require_within(
            n_entries := n_entries + term.nnz, MAX_OPTION_ENTRIES, "entries in its model", "fix the discount"
        )
        yield term
        running = running @ goes_on
        if running.sum(axis=1).max(initial=0) < _NEGLIGIBLE:
            return
    raise InputError(f"it may run for over {_MOST_STEPS:,} steps, so the discount cannot be a parameter")


def _blank_model(behaviour: Behaviour, mdp: MDP) -> OptionModel:
    """Stand in for a learned option's model, which is never formed."""
    nodes = np.flatnonzero(behaviour.initiation)
    features, exits = (sparse.csr_array((len(nodes), len(labels))) for labels in (mdp.feature_names, mdp.states))
    return OptionModel(behaviour, nodes, ChoiceRows(np.zeros(len(nodes)), features, exits), np.arange(len(nodes)), {})


def _solve_model(behaviour: Behaviour, mdp: MDP) -> OptionModel:
    """Solve X = step + γ · goes_on · X, where a row of X holds the base reward, the features and the exits."""
    n_states = len(mdp.states)
    behaviour, is_faulty = _normalised(behaviour, mdp)
    goes_on = _goes_on(behaviour, mdp)
    step = _one_step(behaviour, mdp, mdp.discount)
    first_exit = 1 + len(mdp.feature_names)
    can_end = step[:, first_exit:].sum(axis=1) > 0

    starts = np.pad(behaviour.initiation, (0, step.shape[0] - n_states))
    acting = reachable_from(goes_on, starts)
    if len(bad := np.flatnonzero(acting & is_faulty.ravel())):
        raise InputError(
            f"it can act in state {mdp.states[bad[0] % n_states]!r}, but its policy there is not a set of "
            "probabilities that sum to 1 over the available actions"
        )
    if mdp.discount == 1 and len(bad := np.flatnonzero(acting & ~reachable_from(goes_on.T, can_end))):
        raise InputError(
            f"from state {mdp.states[bad[0] % n_states]!r} it runs for ever, so it has no value at discount 1"
        )

    nodes = np.flatnonzero(acting)
    total = sum_of_powers(mdp.discount * goes_on[nodes][:, nodes], step[nodes])
    rows = ChoiceRows(total[:, :1].toarray()[:, 0], total[:, 1:first_exit], total[:, first_exit:])
    return OptionModel(behaviour, nodes, rows, np.flatnonzero(starts[nodes]), {})


def _normalised(behaviour: Behaviour, mdp: MDP) -> tuple[Behaviour, Bools]:
    """Make each valid row of the policy sum to exactly 1 and each other row zero; mark the latter, [phase, state]."""
    state = mdp.pairs.state
    spoilt = np.where(behaviour.policy >= 0, behaviour.policy, np.nan)
    total = np.array([np.bincount(state, policy, len(mdp.states)) for policy in spoilt])
    is_valid = abs(total - 1) <= SUM_TOLERANCE
    policy = np.divide(spoilt, total[:, state], out=np.zeros_like(spoilt), where=is_valid[:, state])
    return behaviour._replace(policy=policy), ~is_valid
