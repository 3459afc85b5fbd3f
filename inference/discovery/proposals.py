"""The named skills that are worth scoring beside those that an estimate has."""

from itertools import combinations, permutations

import numpy as np

from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.training_data import TrainingData
from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY
from bihrl.model.options.models import behaviour_of
from bihrl.model.options.named import Named
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.worlds.sources.grid import cell_name

_LEAST_TIMES = 3  # that a target must have been entered, or a run taken
_MOST_RUNS = 40
_MOST_OF_A_LENGTH = 6
_LONGEST_RUN = 30  # longer sequences come of joining two
_REPLICATES = 2  # simulated sets of trajectories, each up to twice as long as the real one


def subgoals(data: TrainingData, is_fitted: Bools) -> list[Named]:
    """Return a subgoal for each place that was entered and left again. In a grid, a place is a cell.

    Where steps differ in their costs, each place also has one that takes the cheapest paths.
    """
    rows, row_start, task, _ = data.encoded
    steps = np.setdiff1d(data.encoded.steps, row_start)
    steps = steps[is_fitted[rows[steps, TRAJECTORY]]]
    times: dict[Named, int] = {}
    for base, some in data.problem.by_base(steps, task[rows[:, TRAJECTORY]]):
        position = base.layout.position if base.layout.is_grid else None
        for state, count in zip(*np.unique(rows[some, STATE], return_counts=True), strict=True):
            skill = Named(base.states[state] if position is None else cell_name(*position[state].astype(int)))
            times[skill] = times.get(skill, 0) + count
    shortest = [skill for skill, count in times.items() if count >= _LEAST_TIMES]
    rewards = np.concatenate([base.pairs.base_reward for base in data.problem.bases])
    has_costs = rewards.min() < rewards.max() < 0
    return shortest + [skill._replace(cost="reward") for skill in shortest if has_costs]


def with_seen_ties(data: TrainingData, estimate: Estimate, is_fitted: Bools) -> list[Named]:
    """Return the estimate's subgoals with their ties split evenly, and broken as its steps towards them broke them."""
    found = []
    acting = data.acting(estimate) * is_fitted[data.trajectory_of_row, None]
    rows, _, task, _ = data.encoded
    steps = data.encoded.steps
    taken = _actions_taken(data)
    for number, skill in enumerate(estimate.named):
        if skill.is_sequence:
            continue
        even = skill._replace(actions=())
        found.append(even)
        for base, some in data.problem.by_base(steps[taken[steps] != ABSENT], task[rows[:, TRAJECTORY]]):
            if not even.suits(base):
                continue
            (policy,) = behaviour_of(data.option(even), base).policy
            pairs = base.pairs.where((policy > 0) & (policy < 1))
            n_actions = len(base.actions)
            weight = acting[some, number] * np.isin(rows[some, STATE], pairs.state)
            visits = np.bincount(rows[some, STATE], weight, len(base.states))
            offered = np.bincount(pairs.action, visits[pairs.state], n_actions)
            share = np.bincount(taken[some], weight, n_actions) / (offered + 1)
            order = [base.actions[action] for action in np.argsort(-share, stable=True) if offered[action] > 0]
            if order:
                found.append(skill._replace(actions=tuple(order)))
    return found


def edited_sequences(estimate: Estimate) -> list[Named]:
    """Return the parts of the estimate's sequences, and each two of them joined where they overlap, or not."""
    runs = [skill.actions for skill in estimate.named if skill.is_sequence]
    edited = [run[start:stop] for run in runs for start, stop in combinations(range(len(run) + 1), 2)]
    for first, second in permutations(runs, 2):
        overlaps = [size for size in range(1, min(len(first), len(second))) if first[-size:] == second[:size]]
        edited += [first + second[size:] for size in (0, *overlaps)]
    return [Named(None, run) for run in edited if len(run) > 1]


def surprising_runs(data: TrainingData, estimate: Estimate, is_fitted: Bools, rng: np.random.Generator) -> list[Named]:
    """Return the runs of actions, of any length, that most exceed their counts in simulations of the estimate.

    Frequency alone would propose what the rewards, the habits and the other skills explain already.
    """
    design = data.scorer(estimate).design
    horizons = 2 * data.lengths * is_fitted
    simulated = [draw_rows(design, horizons, data.settings(estimate), rng) for _ in range(_REPLICATES)]
    real = np.where(is_fitted[data.trajectory_of_row], _actions_taken(data), ABSENT)
    action = np.concatenate([real, *(rows[:, ACTION] for rows in simulated)])
    trajectory = np.concatenate([data.trajectory_of_row, *(rows[:, TRAJECTORY] for rows in simulated)])

    problem = data.problem
    labels = list(dict.fromkeys(label for base in problem.bases for label in base.actions))
    number = {label: at for at, label in enumerate(labels)}
    is_action = action != ABSENT
    for base, some in problem.by_base(np.flatnonzero(is_action), data.encoded.task[trajectory]):
        action[some] = np.array([number[label] for label in base.actions])[action[some]]
    ratio = is_action[: len(real)].sum() / max(is_action[len(real) :].sum(), 1)
    goes_on = np.append(is_action[1:] & (trajectory[1:] == trajectory[:-1]), False)

    first = np.flatnonzero(is_action)  # of each occurrence that may still grow
    run = action[first].astype(np.int64)
    scored = []
    for length in range(2, _LONGEST_RUN + 1):
        is_longer = goes_on[first + length - 2]
        first = first[is_longer]
        _, example, run = np.unique(run[is_longer] * len(labels) + action[first + length - 1], True, True)
        seen = np.bincount(run, first < len(real))
        excess = _excess(seen, ratio * (np.bincount(run) - seen + 1)) * (seen >= _LEAST_TIMES)
        best = np.argsort(-excess, stable=True)[:_MOST_OF_A_LENGTH]
        scored += [(excess[at], tuple(action[first[example[at]] :][:length])) for at in best if excess[at] > 0]
        recurs = seen[run] >= _LEAST_TIMES
        first, run = first[recurs], run[recurs]
    scored.sort(reverse=True)
    return [Named(None, tuple(labels[at] for at in run)) for _, run in scored[:_MOST_RUNS]]


def _excess(seen: Floats, expected: Floats) -> Floats:
    """Return half the Poisson deviance, where more were seen than expected."""
    return seen * np.log(np.maximum(seen / expected, 1)) - (seen - expected).clip(0)


def _actions_taken(data: TrainingData) -> Ints:
    """Return each row's action where it was recorded or follows from the states, and otherwise ABSENT."""
    steps = data.steps
    taken = np.full(len(data.trajectory_of_row), ABSENT)
    is_clear = np.diff(steps.fit_start) == 1
    taken[is_clear] = data.problem.tables.choices.label[steps.fit_pair[steps.fit_start[:-1][is_clear]]]
    return taken
