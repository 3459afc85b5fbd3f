"""What a stratum's trajectories have in common, so that it is worked out once.

A *visit* is a state in which they decide; the planner's odds depend on nothing more. A *decision* is a visit with the
values of its cues. And trajectories that begin alike share the forward pass over that beginning.

The kernels wait on memory unless they read it in sequence, so they get copies of the steps and cues in their own order.
"""

from typing import NamedTuple

import numpy as np

from bihrl.model.agents.design import Design
from bihrl.model.agents.steps import Steps
from bihrl.model.likelihood.scores import Beginnings, Decisions
from bihrl.model.support.arrays import Floats, Ints, ranges, starts_of


class Shared(NamedTuple):
    """These parts of `scores.Data`, and the row that each of its steps came from."""

    steps: Steps
    decisions: Decisions
    beginnings: Beginnings
    cues: Floats
    rows: Ints


def shared_parts(design: Design, steps: Steps, entry_start: Ints, cues: Floats) -> Shared:
    """Find what is shared, given the `cues` [entry, cue] and where each row's entries start."""
    tables = design.planner.tables
    first = steps.first[design.trajectory]
    n_steps = steps.n_steps[design.trajectory] * steps.is_possible[design.trajectory]
    stratum = design.stratum[design.trajectory]
    rows = ranges(first, n_steps)
    visits, visit = np.unique(stratum.repeat(n_steps) * design.planner.n_states + steps.state[rows], False, True)
    stratum_of_visit, state = np.divmod(visits, design.planner.n_states)

    variant = rows if design.agent.has_cues_by_step else _alike(cues, entry_start, rows)
    _, example, decision = np.unique(visit * len(steps.state) + variant, True, True)

    # The decision, the actions that fit, and their probability are all that a step's terms depend on.
    fit = steps.fit_start[rows]
    is_last = rows == (first + steps.n_rows[design.trajectory] - 1).repeat(n_steps)
    outcome = np.where(is_last, -1, steps.state[rows + 1])
    keys = np.column_stack([decision, steps.fit_pair[fit], steps.fit_start[rows + 1] - fit, outcome])
    bounds = starts_of(n_steps)
    paths = _slices_as_bytes(keys, bounds[:-1], bounds[1:])
    member = np.array([at for *_, at in sorted(zip(stratum.tolist(), paths, range(len(paths)), strict=True))], np.int64)
    in_order = ranges(bounds[member], n_steps[member])

    at = tables.tasks["state_start"][design.planner.task[stratum_of_visit]] + state
    n_actions = tables.pair_start[at + 1] - tables.pair_start[at]
    n_items = n_actions + tables.option_start[at + 1] - tables.option_start[at]
    visit, entry = visit[example], entry_start[rows[example]]
    if cues.size and not design.agent.has_cues_by_step:  # or else a `bonus` goes by these entries
        cues, entry = cues[ranges(entry, n_actions[visit])], starts_of(n_actions[visit])[:-1]
    decisions = Decisions(
        starts_of(np.bincount(stratum_of_visit, minlength=len(design.group))),
        state,
        starts_of(n_items),
        starts_of(np.bincount(visit)),
        starts_of(n_items[visit]),
        starts_of(n_items)[visit],
        entry,
        decision[in_order],
    )
    first = np.zeros(len(steps.first), np.int64)
    first[design.trajectory[member]] = starts_of(n_steps[member])[:-1]
    beginnings = Beginnings(member, _count_shared(keys, bounds, member))
    return Shared(_only_rows(steps, rows[in_order])._replace(first=first), decisions, beginnings, cues, rows[in_order])


def _only_rows(steps: Steps, rows: Ints) -> Steps:
    n_fits = steps.fit_start[rows + 1] - steps.fit_start[rows]
    fits = ranges(steps.fit_start[rows], n_fits)
    return steps._replace(
        state=steps.state[rows],
        number=steps.number[rows],
        fit_start=starts_of(n_fits),
        fit_pair=steps.fit_pair[fits],
        fit_probability=steps.fit_probability[fits],
    )


def _alike(cues: Floats, entry_start: Ints, rows: Ints) -> Ints:
    """Give rows the same number if their cues are the same."""
    if not cues.size:
        return np.zeros(len(rows), np.int64)
    number: dict[bytes, int] = {}
    values = _slices_as_bytes(cues, entry_start[rows], entry_start[rows + 1])
    return np.array([number.setdefault(value, len(number)) for value in values], np.int64)


def _slices_as_bytes(table: np.ndarray, first: Ints, stop: Ints) -> list[bytes]:
    whole, width = table.tobytes(), table.shape[1] * table.itemsize
    return [whole[a:b] for a, b in zip((first * width).tolist(), (stop * width).tolist(), strict=True)]


def _count_shared(keys: Ints, bounds: Ints, member: Ints) -> Ints:
    """Return for how many steps each of these members agrees with the one before."""
    n_steps = np.diff(bounds)[member]
    n_shared = np.minimum(n_steps, np.concatenate([[0], n_steps[:-1]])[: len(member)])
    own, before = ranges(bounds[member], n_shared), ranges(np.roll(bounds[member], 1), n_shared)
    place, t = np.arange(len(member)).repeat(n_shared), own - bounds[member].repeat(n_shared)
    differs = (keys[own] != keys[before]).any(axis=1)
    np.minimum.at(n_shared, place[differs], t[differs])
    return n_shared
