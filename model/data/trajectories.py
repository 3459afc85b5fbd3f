"""Trajectories, and their form as the kernels' table of rows."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bihrl.model.agent.problem import Tasks
from bihrl.model.kernels.tables import ABSENT, ACTION, FIELDS, STATE, TRAJECTORY, Jobs, Rows
from bihrl.model.support.arrays import Bools, Ints, row_of_each_entry, starts_of
from bihrl.model.support.labels import Labels, coordinate, plain, unknown
from bihrl.model.support.limits import MAX_ROWS, require_within
from bihrl.model.worlds.mdp import MDP


@dataclass(frozen=True, init=False, repr=False)
class Trajectory:
    """The states that an agent visited and, if they were recorded, the actions that it took.

    Parameters
    ----------
    states : iterable of hashable
        Labels, from the first state to the last. It need not end in a terminal state.
    actions : iterable of hashable, optional
        Labels, one fewer than states. Without them the likelihood sums over the actions that fit each step.
    id : hashable, optional
        Its name in results and messages.
    subject : hashable, optional
        Who made it.
    task : hashable, optional
        Its world's key, where the worlds are given as a mapping.
    goal : hashable, optional
        The state that it was heading for; see `goal_tasks`.
    extra : mapping, optional
        Anything else that is known of it, such as its block or condition.
    """

    states: Labels
    actions: Labels | None
    id: Hashable
    subject: Hashable
    task: Hashable
    goal: Hashable
    extra: Mapping[str, Any] = field(compare=False)

    def __init__(
        self,
        states: Iterable[Hashable],
        actions: Iterable[Hashable] | None = None,
        *,
        id: Hashable = None,
        subject: Hashable = None,
        task: Hashable = None,
        goal: Hashable = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        states, actions = tuple(map(plain, states)), None if actions is None else tuple(map(plain, actions))
        name = "a trajectory" if id is None else f"trajectory {id!r}"
        if not states:
            raise ValueError(f"{name} needs at least its first state")
        if actions is not None and len(actions) != len(states) - 1:
            raise ValueError(
                f"{name} has {len(states)} states and {len(actions)} actions; it needs one state more than actions"
            )
        vars(self).update(states=states, actions=actions, id=plain(id), subject=plain(subject), task=plain(task))
        vars(self).update(goal=plain(goal), extra=dict(extra or {}))

    def _names(self) -> dict[str, Any]:
        """Return all but the steps, as the arguments for another trajectory."""
        return {"id": self.id, "subject": self.subject, "task": self.task, "goal": self.goal, "extra": self.extra}

    def __repr__(self) -> str:
        name = "" if self.id is None else f" {self.id!r}"
        return f"<Trajectory{name}: {len(self.states) - 1} steps from {self.states[0]!r} to {self.states[-1]!r}>"


class StepError(ValueError):
    """A row of a trajectory that its world does not allow. File readers restate it with the file's own line."""

    def __init__(self, message: str, trajectory: int = 0, row: int = 0, cause: str = "") -> None:
        super().__init__(message)
        self.trajectory, self.row, self.cause = trajectory, row, cause


class Encoded(NamedTuple):
    """Trajectories as numbers."""

    rows: Rows  # [row, field]
    row_start: Ints  # [trajectory + 1]
    task: Ints  # [trajectory]
    subject: Ints  # [trajectory]; one with no subject has a number to itself

    @property
    def first_state(self) -> Ints:
        """Each trajectory's first state, numbered within its task."""
        return self.rows[self.row_start[:-1], STATE].astype(np.int64)

    def jobs(self, tasks: Tasks, group: Ints) -> Jobs:
        """Share out the planning, and note which trajectories must score the same."""
        steps, first = self.rows[:, [STATE, ACTION]], dict[Hashable, int]()
        keys = zip(self.task.tolist(), group.tolist(), self.row_start[:-1], self.row_start[1:], strict=True)
        alike = [first.setdefault((*job, steps[start:stop].tobytes()), n) for n, (*job, start, stop) in enumerate(keys)]
        return tasks.jobs(self.task, group, self.first_state, self.subject, np.array(alike, np.int64))


def as_trajectories(given: Iterable[Trajectory], argument: str) -> tuple[Trajectory, ...]:
    """Check that `given` is a collection of trajectories."""
    trajectories = tuple(given) if isinstance(given, Iterable) else None
    if trajectories is None or not all(isinstance(trajectory, Trajectory) for trajectory in trajectories):
        raise ValueError(f"{argument} must be a sequence of Trajectory, as read_trajectories returns")
    return trajectories


def distinct_ids(trajectories: Sequence[Trajectory]) -> list[int] | list[str]:
    """Return the trajectories' ids if these tell them apart, and otherwise their positions."""
    ids = coordinate(own.id for own in trajectories)
    usable = len(set(ids)) == len(ids) and all(own.id is not None for own in trajectories)
    return ids if usable else list(range(len(ids)))


def encode(tasks: Tasks, trajectories: Sequence[Trajectory], *, with_goals: bool = True) -> Encoded:
    """Turn labels into numbers, and check that each world allows every step."""

    def error(number: int, row: int, cause: str) -> StepError:
        name = number if trajectories[number].id is None else trajectories[number].id
        return StepError(f"trajectory {name!r}, row {row}: {cause}", number, row, cause)

    row_start = starts_of([len(trajectory.states) for trajectory in trajectories])
    require_within(row_start[-1], MAX_ROWS, "visited states")
    rows = np.full((row_start[-1], len(FIELDS)), ABSENT, np.int32)
    task = np.zeros(len(trajectories), np.int64)
    for number, trajectory in enumerate(trajectories):
        try:
            task[number] = tasks.number_of(trajectory.task, trajectory.goal if with_goals else None)
        except ValueError as cause:
            raise error(number, 0, str(cause)) from None
        mdp, own = tasks.mdps[task[number]], rows[row_start[number] : row_start[number + 1]]
        own[:, TRAJECTORY] = number
        for column, labels, known in [
            (STATE, trajectory.states, mdp._state_number),
            (ACTION, trajectory.actions or (), mdp._action_number),
        ]:
            numbers = [known.get(label, ABSENT) for label in labels]
            if ABSENT in numbers:
                row = numbers.index(ABSENT)
                raise error(number, row, unknown(FIELDS[column], labels[row], known))
            own[: len(numbers), column] = numbers
        if len(own) > 1 and own[-1, STATE] in mdp._ending_twin:
            own[-1, STATE] = _state_or_its_ending_twin(mdp, own[-2, STATE], own[-2, ACTION], own[-1, STATE])

    steps = np.flatnonzero(rows[:-1, TRAJECTORY] == rows[1:, TRAJECTORY])
    step_task = task[rows[steps, TRAJECTORY]]
    for own_task in np.unique(step_task):
        mdp, own_steps = tasks.mdps[own_task], steps[step_task == own_task]
        state, action, successor = rows[own_steps, STATE], rows[own_steps, ACTION], rows[own_steps + 1, STATE]
        if len(bad := np.flatnonzero(~_possible(mdp, state, action, successor))):
            step, number = bad[0], int(rows[own_steps[bad[0]], TRAJECTORY])
            cause_text = _why_impossible(mdp, state[step], action[step], successor[step])
            raise error(number, int(own_steps[step] - row_start[number]), cause_text)
    first_of = dict[Hashable, int]()
    subject = [n if own.subject is None else first_of.setdefault(own.subject, n) for n, own in enumerate(trajectories)]
    return Encoded(rows, row_start, task, np.array(subject, np.int64))


def _state_or_its_ending_twin(mdp: MDP, state: int, action: int, successor: int) -> int:
    """Take a trajectory's last step to have ended the episode, if it could have."""
    fits = (mdp._pairs.state == state) & ((mdp._pairs.action == action) | (action == ABSENT))
    twin = mdp._ending_twin[successor]
    return twin if twin in mdp._pairs.transitions[np.flatnonzero(fits)].indices else successor


def _possible(mdp: MDP, state: Rows, action: Rows, successor: Rows) -> Bools:
    pairs = mdp._pairs
    shape = (len(mdp.states), len(mdp.actions) + 1, len(mdp.states))  # ABSENT wraps round to the extra action
    pair = row_of_each_entry(pairs.transitions)
    allowed = [
        np.ravel_multi_index((pairs.state[pair], taken, pairs.transitions.indices), shape, mode="wrap")
        for taken in (pairs.action[pair], ABSENT)
    ]
    return np.isin(np.ravel_multi_index((state, action, successor), shape, mode="wrap"), np.concatenate(allowed))


def _why_impossible(mdp: MDP, state: int, action: int, successor: int) -> str:
    here, there = mdp.states[state], mdp.states[successor]
    if mdp.terminal[state]:
        return f"the trajectory goes on after the terminal state {here!r}"
    if action == ABSENT:
        return f"no action leads from state {here!r} to {there!r}"
    pair = np.flatnonzero((mdp._pairs.state == state) & (mdp._pairs.action == action))
    if not len(pair):
        return f"action {mdp.actions[action]!r} is not available in state {here!r}"
    outcomes = [repr(mdp.states[outcome]) for outcome in mdp._pairs.transitions[pair].indices]
    listed = " or ".join(outcomes) if len(outcomes) <= 4 else f"{len(outcomes)} other states"
    return f"action {mdp.actions[action]!r} in state {here!r} cannot lead to {there!r}; it leads to {listed}"
