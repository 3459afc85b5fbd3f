"""Trajectories from users' tables, checked against their world."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from typing import Any, Literal

from bihrl.model.data.columns import numbers_within_subjects
from bihrl.model.data.links import Links, Trip
from bihrl.model.data.rows import Columns, Rows, headings_of, require_same_roles
from bihrl.model.data.runs import Run, runs_of
from bihrl.model.data.selection import Fate, fates_of
from bihrl.model.data.tables import Source, tables_of
from bihrl.model.data.trajectories import StepError, Trajectory, encode
from bihrl.model.io.cells import MISSING
from bihrl.model.io.labels import Labels, Vocabulary, unknown
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.tasks import Tasks, Worlds

type AfterGoal = Literal["error", "truncate"]


class TrajectoryList(list[Trajectory]):
    """The list that `read_trajectories` returns, with a count of what it left out.

    Attributes
    ----------
    held_out : list of Trajectory
        Those that `hold_out` set aside. They are not in the list itself, which is their own `held_out`.
        An agent who remembers recalls both sides.
    trajectories_held_out : int
    rows_filtered : int
        Rows that `where` removed.
    trajectories_truncated, steps_truncated : int
        Trajectories that went on after their goal, and the steps that were cut from them.
    """

    __slots__ = ("__dict__", "held_out")  # vars() holds the counts alone, which a result records
    rows_filtered = trajectories_held_out = trajectories_truncated = steps_truncated = 0

    def __init__(self, trajectories: Iterable[Trajectory] = ()) -> None:
        super().__init__(trajectories)
        self.held_out: list[Trajectory] = []


def read_trajectories(
    source: Source,
    mdp: Worlds,
    *,
    columns: Columns | None = None,
    where: Mapping[str, Any] | None = None,
    hold_out: Mapping[str, Any] | None = None,
    path_separator: str | None = None,
    after_goal: AfterGoal = "error",
) -> TrajectoryList:
    """Read trajectories, and check every step against the world.

    A table either has a row for each state visited or decision made, with the columns ``trajectory``, ``state`` and
    optionally ``action`` and ``next_state``; or a row for each trajectory, with ``path`` and optionally ``actions`` and
    ``trajectory``. Both may have ``subject``, ``task`` and ``goal``. Other columns go into each trajectory's `extra`,
    as does ``file``, the file's name without its ending. Where the outcome of the last action is not recorded, the
    trajectory has as many actions as states. In place of ``path``, ``links`` lists the ids of a graph's links; such a
    trip's goal is its last link, unless ``goal`` says otherwise.

    Parameters
    ----------
    source : path, glob, list of these, or pandas.DataFrame
        UTF-8 files that are separated by commas, semicolons or tabs; JSON (``.json``, ``.jsonl``); Excel (``.xlsx``);
        or Parquet (``.parquet``). Any of them may be compressed (``.gz``).
    mdp : MDP, or a mapping from task to MDP
        Without the goals; `goal_tasks` adds them afterwards.
    columns : mapping, optional
        Your column for each of those names, such as ``{"subject": "file", "trajectory": ["block", "trial"]}``. Several
        columns are joined by ``/``, and ``[]`` says that there is none.
    where : mapping, optional
        Keep the rows in which each of these columns has this value, or one of this list's. A trajectory's blank cells
        count as its row above, and its closing row goes with its last step.
    hold_out : mapping, optional
        As `where`, but these rows are set aside in the result's ``held_out``, for `score_held_out`.
    path_separator : str, optional
        What stands between the items of ``path``, of ``actions`` and of numbers for each step, unless they are lists.
    after_goal : {"error", "truncate"}
        What to do with a trajectory that goes on after its goal or a terminal state.

    Returns
    -------
    TrajectoryList
        In the order of the files and their rows. A text file's ids, subjects and extras stay text.
    """
    if after_goal not in ("error", "truncate"):
        raise InputError(unknown("after_goal", after_goal, ("error", "truncate")))
    tasks = Tasks(mdp)
    mapped = [name for names in headings_of(columns or {}).values() for name in names]
    tables = [Rows(table, columns or {}) for table in tables_of(source, [*mapped, "index"])]
    require_same_roles(tables)
    fates = fates_of(tables, where or {}, hold_out or {})
    runs = runs_of(tables, fates, path_separator)
    task_names = Vocabulary("task", tasks.names)
    vocabularies = [(Vocabulary("state", world.states), Vocabulary("action", world.actions)) for world in tasks.mdps]
    endings = [
        {state for state, ends in zip(world.states, world.terminal, strict=True) if ends} for world in tasks.mdps
    ]

    links_of = cache(Links)

    # R closes every trajectory with the action NA, which is then none even in a world with an action of that name.
    last_actions = {run.actions[-1] for run in runs}
    has_closing_rows = len(last_actions) == 1 and last_actions <= set(MISSING)

    trajectories = TrajectoryList()
    trajectories.rows_filtered = sum(some.count(Fate.DROPPED) for some in fates)
    for run, number in zip(runs, numbers_within_subjects([run.subject for run in runs]), strict=True):
        task = _look_up([run.task], task_names, run)[0] if tasks.named else run.task
        states, actions = vocabularies[tasks.number_of(task)]
        ending = endings[tasks.number_of(task)]
        goal = _look_up([run.goal], states, run, "goal: ")[0] if _is_given(run.goal, states) else None
        arrival = None
        if run.by_links:
            trip = _trip_of(run, links_of(tasks.mdps[tasks.number_of(task)]))
            run = run._replace(states=trip.states, actions=(*trip.actions, None))
            if goal is None and "goal" not in (columns or {}):
                goal, arrival = trip.goal, trip.arrival
        if goal is not None and tasks.mdps[tasks.number_of(task)].goals_as_floor:
            ending = set()
        visited = _visited(run, states)
        ends_with_action = not has_closing_rows and _is_given(run.actions[-1], actions)
        n_steps = len(run.states) if ends_with_action else len(visited) - 1
        end = next(
            (at for at, state in enumerate(visited) if state == goal or state in ending or at == arrival), n_steps
        )
        if end < n_steps:
            if visited[0] in ending and trajectories and trajectories[-1].states[-1] == visited[0]:
                raise InputError(
                    f"{run.place()}: trajectory {run.id!r} starts in the terminal state {visited[0]!r}, where the one "
                    "before ended. This row seems to log a reset, as Gymnasium's autoreset does, and no step; "
                    "leave such rows out"
                )
            if after_goal == "error":
                reached = goal if end == arrival else visited[end]
                raise InputError(
                    f"{run.place(end + 1)}: trajectory {run.id!r} goes on after reaching {reached!r}, where it "
                    'should end; to drop the rest, set after_goal = "truncate", or if a new episode starts, rename it'
                )
            trajectories.trajectories_truncated += 1
            trajectories.steps_truncated += n_steps - end
        names = {"id": run.id, "subject": run.subject, "task": task, "goal": goal}
        taken = _actions_of(run, end, actions)
        trajectories.append(Trajectory(visited[: end + 1], taken, **names, extra=run.extra, number=number))
        vars(trajectories[-1]).update(steps_cut=n_steps - end, _file=run.file)
    try:
        encode(tasks.for_goals, trajectories, with_goals=False)
    except StepError as error:
        run = runs[error.trajectory]
        raise InputError(f"{run.place(error.row)} (trajectory {run.id!r}): {error.cause}") from None
    if hold_out:
        trajectories.held_out = other_side = TrajectoryList(
            trajectory for trajectory, run in zip(trajectories, runs, strict=True) if run.is_held_out
        )
        trajectories[:] = [
            trajectory for trajectory, run in zip(trajectories, runs, strict=True) if not run.is_held_out
        ]
        other_side.held_out = list(trajectories)
        trajectories.trajectories_held_out = len(trajectories.held_out)
    return trajectories


def _look_up(cells: Any, vocabulary: Vocabulary, run: Run, prefix: str = "") -> Labels:
    labels: list[Hashable] = []
    try:
        labels.extend(map(vocabulary.find, cells))
    except ValueError as error:
        raise InputError(f"{run.place(len(labels))}: {prefix}{error}") from None
    return tuple(labels)


def _trip_of(run: Run, links: Links) -> Trip:
    try:
        return links.trip(run.states)
    except InputError as error:
        raise InputError(f"{run.place()}: {error}") from None


def _is_given(cell: Hashable, vocabulary: Vocabulary) -> bool:
    return cell is not None and (cell not in MISSING or cell in vocabulary)


def _visited(run: Run, states: Vocabulary) -> Labels:
    """Return the states of the rows, and then the last row's next state if it has one."""
    visited = list(_look_up(run.states, states, run))
    for at, cell in enumerate(run.next_states):
        if not _is_given(cell, states):
            continue
        try:
            successor = states.find(cell)
        except ValueError as error:
            raise InputError(f"{run.place(at)}: next_state: {error}") from None
        if at + 1 == len(visited):
            visited.append(successor)
        elif successor != visited[at + 1]:
            raise InputError(
                f"{run.place(at)}: the next_state is {successor!r}, but the next row's state is {visited[at + 1]!r}; "
                "is a row missing or out of order?"
            )
    return tuple(visited)


def _actions_of(run: Run, n_steps: int, actions: Vocabulary) -> Labels | None:
    taken = [cell if _is_given(cell, actions) else None for cell in run.actions[:n_steps]]
    return None if taken.count(None) == len(taken) else _look_up(taken, actions, run)
