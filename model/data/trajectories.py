"""Trajectories, and their form as the kernels' table of rows."""

import hashlib
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from traceback import walk_stack
from typing import Any, NamedTuple, NoReturn

import numpy as np

from bihrl.model.io.labels import Labels, coordinate, plain, unknown
from bihrl.model.kernels.rows import ABSENT, ACTION, FIELDS, STATE, TRAJECTORY, Rows, Starts
from bihrl.model.runtime.limits import MAX_ROWS, require_within
from bihrl.model.support.arrays import Bools, Ints, row_of_each_entry, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.parts import Pairs
from bihrl.model.worlds.tasks import Tasks


@dataclass(frozen=True, init=False, repr=False)
class Trajectory:
    """The states that an agent visited and, if they were recorded, the actions that it took.

    Parameters
    ----------
    states : iterable of hashable
        Labels, from the first state to the last. It need not end in a terminal state.
    actions : iterable of hashable, optional
        Labels, one fewer than states, or as many if the last one's outcome was not recorded. Without them the
        likelihood sums over the actions that fit each step.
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
    number : int, optional
        Its place among its subject's trajectories, from 1. `read_trajectories` counts them.
    """

    states: Labels
    actions: Labels | None
    id: Hashable
    subject: Hashable
    task: Hashable
    goal: Hashable
    extra: Mapping[str, Any] = field(compare=False)
    number: int | None = field(compare=False)
    _file = None  # that it was read from, even if `extra` lacks that column because it names the subject
    steps_cut = 0  # by the reader, after the goal; its columns still list them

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
        number: int | None = None,
    ) -> None:
        states = tuple(map(plain, states))
        actions = None if actions is None else tuple(map(plain, actions))
        name = "a trajectory" if id is None else f"trajectory {id!r}"
        if not states:
            raise InputError(f"{name} needs at least its first state")
        if actions is not None and len(states) - len(actions) not in (0, 1):
            raise InputError(
                f"{name} has {len(states)} states and {len(actions)} actions; "
                "it needs one state more than actions, or as many"
            )
        vars(self).update(states=states, actions=actions, id=plain(id), subject=plain(subject), task=plain(task))
        vars(self).update(goal=plain(goal), extra=dict(extra or {}), number=number)

    def names(self) -> dict[str, Any]:
        """Return all but the steps, as the arguments for another trajectory."""
        return {name: getattr(self, name) for name in ("id", "subject", "task", "goal", "extra", "number")}

    @property
    def n_steps(self) -> int:
        """How many actions it took."""
        return len(self.actions) if self.actions else len(self.states) - 1

    def beginning(self) -> "Trajectory":
        """Return this trajectory before its first step."""
        return Trajectory(self.states[:1], **self.names())

    @property
    def __array_interface__(self) -> NoReturn:
        """NumPy asks for this first. It is the one chance to explain, before PyMC fails to make numbers of a list."""
        packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_stack(sys._getframe(1)))
        if next((name for name in packages if name != "numpy"), None) in ("pymc", "pytensor"):
            raise InputError(
                "pm.Data, pm.set_data and pm.observe take numbers, and not trajectories. Build the model again with "
                "these as observed; for new starts, use bihrl.FittedAgent(idata, model).simulate(starts)"
            )
        raise AttributeError("__array_interface__")

    def __repr__(self) -> str:
        name = "" if self.id is None else f" {self.id!r}"
        return f"<Trajectory{name}: {self.n_steps} steps from {self.states[0]!r} to {self.states[-1]!r}>"


class StepError(InputError):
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
    def starts(self) -> Starts:
        """What is given of each trajectory, and not modelled."""
        return Starts(self.task, self.rows[self.row_start[:-1], STATE].astype(np.int64), self.subject)

    @property
    def steps(self) -> Ints:
        """The rows from which a step is taken."""
        return steps_in(self.rows)

    @property
    def decisions(self) -> Ints:
        """Those rows, and the last ones that have an action but no outcome."""
        return np.union1d(self.steps, np.flatnonzero(self.rows[:, ACTION] != ABSENT))


def steps_in(rows: Rows) -> Ints:
    """Return the rows from which a step is taken."""
    return np.flatnonzero(rows[:-1, TRAJECTORY] == rows[1:, TRAJECTORY])


def as_trajectories(given: Iterable[Trajectory], argument: str) -> tuple[Trajectory, ...]:
    """Check that `given` is a collection of trajectories."""
    trajectories = tuple(given) if isinstance(given, Iterable) else None
    if trajectories is None or not all(isinstance(trajectory, Trajectory) for trajectory in trajectories):
        raise InputError(f"{argument} must be a sequence of Trajectory, as read_trajectories returns")
    return trajectories


def fingerprint(trajectory: Trajectory) -> str:
    """Return a short hash of a trajectory's id, its subject and its states."""
    text = "\n".join(map(str, [trajectory.id, trajectory.subject, *trajectory.states]))
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest()


def distinct_ids(trajectories: Sequence[Trajectory]) -> list[int] | list[str]:
    """Return the trajectories' ids if these tell them apart, and otherwise their positions."""
    ids = coordinate(trajectory.id for trajectory in trajectories)
    usable = len(set(ids)) == len(ids) and all(trajectory.id is not None for trajectory in trajectories)
    return ids if usable else list(range(len(ids)))


def name_of(trajectories: Sequence[Trajectory], number: int) -> str:
    """Name one of these trajectories in a message."""
    return f"trajectory {number if trajectories[number].id is None else trajectories[number].id!r}"


def encode(tasks: Tasks, trajectories: Sequence[Trajectory], *, with_goals: bool = True) -> Encoded:
    """Turn labels into numbers, and check that each task allows every step."""

    def error(number: int, row: int, cause: str) -> StepError:
        return StepError(f"{name_of(trajectories, number)}, row {row}: {cause}", number, row, cause)

    row_start = starts_of([len(trajectory.states) for trajectory in trajectories])
    require_within(row_start[-1], MAX_ROWS, "visited states")
    rows = np.full((row_start[-1], len(FIELDS)), ABSENT, np.int32)
    task = np.zeros(len(trajectories), np.int64)
    for number, trajectory in enumerate(trajectories):
        try:
            task[number] = tasks.number_of(trajectory.task, trajectory.goal if with_goals else None)
        except ValueError as cause:
            raise error(number, 0, str(cause)) from None
        mdp = tasks.mdps[task[number]]
        table = rows[row_start[number] : row_start[number + 1]]
        table[:, TRAJECTORY] = number
        for column, labels, known in [
            (STATE, trajectory.states, mdp.state_number),
            (ACTION, trajectory.actions or (), mdp.action_number),
        ]:
            numbers = [known.get(label, ABSENT) for label in labels]
            if ABSENT in numbers:
                row = numbers.index(ABSENT)
                raise error(number, row, unknown(FIELDS[column], labels[row], known))
            table[: len(numbers), column] = numbers
        if len(table) > 1 and table[-1, ACTION] == ABSENT and table[-1, STATE] in mdp.ending_twin:
            table[-1, STATE] = _state_or_its_ending_twin(mdp, table[-2, STATE], table[-2, ACTION], table[-1, STATE])

    goal = np.array([mdp.goal_number for mdp in tasks.mdps])
    for base, steps in tasks.by_base(steps_in(rows), task[rows[:, TRAJECTORY]]):
        state, action, successor = rows[steps, STATE], rows[steps, ACTION], rows[steps + 1, STATE]
        is_possible = _possible(base, base.pairs, state, action, successor) & (
            state != goal[task[rows[steps, TRAJECTORY]]]
        )
        if not is_possible.all():
            at = is_possible.argmin()
            number = int(rows[steps[at], TRAJECTORY])
            cause_text = _why_impossible(tasks.mdps[task[number]], state[at], action[at], successor[at])
            raise error(number, int(steps[at] - row_start[number]), cause_text)

    for number in np.flatnonzero(rows[row_start[1:] - 1, ACTION] != ABSENT).tolist():
        mdp = tasks.mdps[task[number]]
        state, action = rows[row_start[number + 1] - 1, [STATE, ACTION]]
        if mdp.terminal[state] or not ((mdp.pairs.state == state) & (mdp.pairs.action == action)).any():
            raise error(number, len(trajectories[number].states) - 1, _why_impossible(mdp, state, action, state))
    if with_goals and (found := _first_fatal_row(tasks, task[rows[:, TRAJECTORY]], rows)):
        number = int(rows[found[0], TRAJECTORY])
        raise error(number, found[0] - int(row_start[number]), found[1])

    first_of = dict[Hashable, int]()
    subject = [
        number if trajectory.subject is None else first_of.setdefault(trajectory.subject, number)
        for number, trajectory in enumerate(trajectories)
    ]
    return Encoded(rows, row_start, task, np.array(subject, np.int64))


def decode(tasks: Tasks, originals: Sequence[Trajectory], rows: Rows) -> Iterator[tuple[Labels, Labels | None, Rows]]:
    """Give the states, the actions and the rows of each trajectory in a table that repeats the `originals`' tasks."""
    rows = rows[rows[:, TRAJECTORY] != ABSENT]
    rows = rows[np.argsort(rows[:, TRAJECTORY], stable=True)]
    bounds = starts_of(np.bincount(rows[:, TRAJECTORY], minlength=len(originals)))
    for original, (start, stop) in zip(originals, pairwise(bounds), strict=True):
        mdp = tasks.mdps[tasks.number_of(original.task, original.goal)]
        states = tuple(mdp.states[state] for state in rows[start:stop, STATE].tolist())
        actions = rows[start : stop - (rows[stop - 1, ACTION] == ABSENT), ACTION].tolist()
        yield states, None if ABSENT in actions else tuple(mdp.actions[action] for action in actions), rows[start:stop]


def _first_fatal_row(tasks: Tasks, task_of_row: Ints, rows: Rows) -> tuple[int, str] | None:
    """Find a row that is in a dead state, or whose step could only be made by risking one; say which."""
    order = np.argsort(task_of_row, stable=True)
    by_task = np.split(order, starts_of(np.bincount(task_of_row, minlength=len(tasks.mdps)))[1:-1])
    for mdp, members in zip(tasks.mdps, by_task, strict=True):
        if not len(members) or not mdp.dead.any():
            continue
        if len(fatal := members[mdp.dead[rows[members, STATE]]]):
            return int(fatal[0]), mdp.why_dead(rows[fatal[0], STATE])
        pairs = mdp.pairs
        if pairs.transitions.nnz == len(pairs.state) and (rows[members, ACTION] == ABSENT).all():
            continue
        safe = pairs.where(pairs.transitions @ mdp.dead == 0)
        state, action = rows[members, STATE].astype(np.int64), rows[members, ACTION]
        is_safe = (action == ABSENT) | np.isin(
            state * len(mdp.actions) + action, safe.state * len(mdp.actions) + safe.action
        )
        steps = steps_in(rows[members])
        is_safe[steps] = _possible(mdp, safe, state[steps], action[steps], state[steps + 1])
        if not is_safe.all():
            here = mdp.states[state[is_safe.argmin()]]
            return int(
                members[is_safe.argmin()]
            ), f"this step from {here!r} might have led to a dead end, so it is never taken"
    return None


def _state_or_its_ending_twin(mdp: MDP, state: int, action: int, successor: int) -> int:
    """Take a trajectory's last step to have ended the episode, if it could have."""
    fits = (mdp.pairs.state == state) & ((mdp.pairs.action == action) | (action == ABSENT))
    twin = mdp.ending_twin[successor]
    return twin if twin in mdp.pairs.transitions[np.flatnonzero(fits)].indices else successor


def _possible(mdp: MDP, pairs: Pairs, state: Ints | Rows, action: Rows, successor: Ints | Rows) -> Bools:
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
    if mdp.arrival_number(there) != successor and mdp.graph[state, mdp.arrival_number(there)]:
        return f"the trajectory passes through the zone {there!r}, where a route can only start or end"
    if action == ABSENT:
        return f"no action leads from state {here!r} to {there!r}"
    pair = np.flatnonzero((mdp.pairs.state == state) & (mdp.pairs.action == action))
    if not len(pair):
        return f"action {mdp.actions[action]!r} is not available in state {here!r}"
    outcomes = [repr(mdp.states[outcome]) for outcome in mdp.pairs.transitions[pair].indices]
    listed = " or ".join(outcomes) if len(outcomes) <= 4 else f"{len(outcomes)} other states"
    return f"action {mdp.actions[action]!r} in state {here!r} cannot lead to {there!r}; it leads to {listed}"
