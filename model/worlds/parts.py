"""The checked parts that every world is made of."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bihrl.model.io.labels import Labels, Vocabulary, require_distinct, unknown
from bihrl.model.runtime.limits import MAX_STATES, require_within
from bihrl.model.support.arrays import SUM_TOLERANCE, Bools, Floats, Ints, row_of_each_entry
from bihrl.model.support.errors import InputError


class Pairs(NamedTuple):
    """The available (state, action) pairs of the non-terminal states, ordered by state and then by action."""

    state: Ints  # [pair]
    action: Ints  # [pair]
    transitions: sparse.csr_array  # [pair, state], P(s'|s,a)
    base_reward: Floats  # [pair]
    features: sparse.csr_array  # [pair, feature]

    def where(self, kept: Bools) -> "Pairs":
        """Return some of the pairs."""
        rows = np.flatnonzero(kept)
        return Pairs._make(column[rows] for column in self)


class Layout(NamedTuple):
    """Where the states and links lie, and what the user calls the links."""

    position: Floats | None = None  # [state, 2], x and y as drawn; NaN for a state that lies nowhere
    is_grid: bool = False  # then positions are cells, and y runs down
    feature_states: Mapping[Hashable, Ints] = {}  # for the features that mark a set of states
    # [pair], as a graph's source spells them. Both directions of a two-way link have its id; None is a link without.
    link_ids: Labels | None = None
    crs: str | None = None  # of the coordinates and the geometry: "plane", or text that pyproj reads
    coordinates: Floats | None = None  # [state, 2], the places as they were given
    geometry: NDArray[np.object_] | None = None  # [pair], a LineString from tail to head, or None; see `link_lines`
    geometry_fault: str = ""  # why the geometry that was given cannot be used, to be said where it is needed
    places_fault: str = ""  # likewise, why there is no position although some nodes have a place


class Parts(NamedTuple):
    """A world, but for its discount."""

    states: Labels
    actions: Labels
    feature_names: Labels
    terminal: Bools  # [state]
    pairs: Pairs
    layout: Layout = Layout()
    # A state's number, and that of a twin with no way on. The twin is terminal where a state can be entered both to
    # end the episode and to go on. That of a zone is not, and all links into the zone lead to it.
    ending_twin: Mapping[int, int] = {}


class Outcomes(NamedTuple):
    """A row for each (s, a, s'), in any order."""

    state: Ints
    action: Ints
    successor: Ints
    probability: Floats
    reward: Floats
    features: Floats | sparse.csr_array  # [outcome, feature]


def pairs_of(outcomes: Outcomes, terminal: Bools) -> Pairs:
    """Gather outcomes by pair, taking the expectation of rewards and features."""
    rows = np.flatnonzero(~terminal[outcomes.state] & (outcomes.probability != 0))
    n_actions = outcomes.action.max(initial=0) + 1
    keys, pair = np.unique(outcomes.state[rows] * n_actions + outcomes.action[rows], return_inverse=True)
    probability = outcomes.probability[rows]
    expect = sparse.csr_array((probability, (pair, rows)), (len(keys), len(outcomes.state)))
    transitions = sparse.csr_array((probability, (pair, outcomes.successor[rows])), (len(keys), len(terminal)))
    features = expect @ sparse.csr_array(outcomes.features)
    return Pairs(keys // n_actions, keys % n_actions, transitions, expect @ outcomes.reward, features)


def twin_label(state: Hashable) -> str:
    """Name a state's ending twin."""
    return f"end at {state}"


def mask_of(labels: Iterable[Hashable], states: Labels, argument: str) -> Bools:
    """Mark the named states."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"{argument} must be a list of states; try [{labels!r}]")
    number = {label: n for n, label in enumerate(states)}
    mask = np.zeros(len(states), bool)
    for label in labels:
        if label not in number:
            raise InputError(f"{argument}: {unknown('state', label, states)}")
        mask[number[label]] = True
    return mask


def terminal_mask(labels: Iterable[Hashable], states: Labels) -> Bools:
    """Mark the terminal states, which a number may name although a file holds it as text, or the reverse."""
    if isinstance(labels, Iterable) and not isinstance(labels, str) and (labels := list(labels)):
        known = Vocabulary("state", states)
        labels = [known.find(label) if label in known else label for label in labels]
    return mask_of(labels, states, "terminal")


def checked(parts: Parts) -> Parts:
    """Refuse a world that makes no sense, and make each row of transitions sum to exactly 1."""
    states = parts.states
    pairs = parts.pairs
    table = pairs.transitions
    require_within(len(states), MAX_STATES, "states")
    require_distinct(parts.feature_names, "the features")

    def name(pair: int) -> str:
        return f"state {states[pairs.state[pair]]!r}, action {parts.actions[pairs.action[pair]]!r}"

    if not states:
        raise InputError("the world has no state")
    if len(bad := np.flatnonzero(~np.isfinite(table.data) | (table.data < 0))):
        raise InputError(
            f"transitions for {name(row_of_each_entry(table)[bad[0]])} hold {table.data[bad[0]]}, "
            "which is no probability"
        )
    total = table.sum(axis=1)
    if len(bad := np.flatnonzero(abs(total - 1) > SUM_TOLERANCE)):
        raise InputError(
            f"transitions for {name(bad[0])} sum to {total[bad[0]]:.7g} over the next states; "
            "they must sum to 1, or be all zero where the action is unavailable"
        )
    if len(bad := np.flatnonzero(~np.isfinite(pairs.base_reward))):
        raise InputError(f"reward for {name(bad[0])} is {pairs.base_reward[bad[0]]}; it must be finite")
    if len(bad := np.flatnonzero(~np.isfinite(pairs.features.data))):
        raise InputError(f"features for {name(row_of_each_entry(pairs.features)[bad[0]])} are not all finite")
    table.data /= total[row_of_each_entry(table)]
    return parts
