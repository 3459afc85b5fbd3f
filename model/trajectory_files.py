"""Trajectories from a table with a row for each state visited."""

import csv
import difflib
import io
import os
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bihrl.model.labels import Labels, unknown
from bihrl.model.tasks import Tasks, Worlds
from bihrl.model.trajectories import StepError, Trajectory, encode

_REQUIRED = ("trajectory", "state")
_SEPARATORS = ",;\t"
_MISSING = ("NA", "N/A", "NaN", "nan", "NULL", "null", "None")  # unless the world has an action of that name


class _Row(NamedTuple):
    where: str
    trajectory: Hashable
    state: Hashable
    action: Hashable
    subject: Hashable
    task: Hashable


class _Vocabulary:
    """Finds a label by itself or by the text that a file holds for it."""

    def __init__(self, kind: str, labels: Labels) -> None:
        self.kind, self.labels = kind, labels
        # A column of integers with a gap, as the last action is, gets saved as 1.0, 2.0, ….
        self.known: dict[Hashable, Hashable] = {f"{label}.0": label for label in labels if type(label) is int}
        self.known |= {str(label).strip(): label for label in labels} | {label: label for label in labels}
        if len({str(label).strip() for label in labels}) < len(labels):
            raise ValueError(f"two {kind}s of the world read the same as text, so a table cannot tell them apart")

    def find(self, cell: Hashable, where: str) -> Hashable:
        if cell is None:
            raise ValueError(f"{where}: the {self.kind} is missing")
        if cell not in self.known:
            raise ValueError(f"{where}: {unknown(self.kind, cell, self.labels)}")
        return self.known[cell]


def read_trajectories(source: str | os.PathLike[str] | pd.DataFrame, mdp: Worlds) -> list[Trajectory]:
    """Read trajectories, and check every step against the world.

    Parameters
    ----------
    source : path or pandas.DataFrame
        A UTF-8 table, separated by commas, semicolons or tabs, with a row for each state visited. It has the columns
        ``trajectory`` and ``state``, and may have ``action``, ``subject`` and ``task``; others are ignored. A
        trajectory's rows are together and in order, and its last row has no action.
    mdp : MDP, or a mapping from task to MDP

    Returns
    -------
    list of Trajectory
        In the order of the table. A file's ids and subjects stay text.
    """
    tasks = Tasks(mdp, ())
    rows = _rows_of_frame(source) if isinstance(source, pd.DataFrame) else _rows_of_file(Path(source))
    task_names = _Vocabulary("task", tasks.names)
    vocabularies = [(_Vocabulary("state", own.states), _Vocabulary("action", own.actions)) for own in tasks.mdps]
    runs: dict[tuple[Hashable, ...], list[_Row]] = {}
    trajectories = []
    for key, run in groupby(rows, lambda row: (row.trajectory, row.subject, row.task)):
        own = list(run)
        first = own[0]
        if first.trajectory is None:
            raise ValueError(f"{first.where}: the trajectory is missing; every row needs its trajectory's name")
        if runs.setdefault(key, own) is not own:
            raise ValueError(
                f"{first.where}: trajectory {first.trajectory!r} comes back after other rows; "
                "keep its rows together, or give this one another name"
            )
        task = task_names.find(first.task, first.where) if tasks.named else first.task
        states, actions = vocabularies[tasks.number_of(task)]
        visited = [states.find(row.state, row.where) for row in own]
        trajectories.append(
            Trajectory(visited, _actions_of(own, actions), id=first.trajectory, subject=first.subject, task=task)
        )
    try:
        encode(tasks, trajectories)
    except StepError as error:
        row = list(runs.values())[error.trajectory][error.row]
        raise ValueError(f"{row.where} (trajectory {row.trajectory!r}): {error.cause}") from None
    return trajectories


def _actions_of(rows: Sequence[_Row], actions: _Vocabulary) -> list[Hashable] | None:
    *taken, last = [None if row.action in _MISSING and row.action not in actions.known else row.action for row in rows]
    if last is not None and last not in _MISSING:
        raise ValueError(
            f"{rows[-1].where}: trajectory {rows[-1].trajectory!r} ends with the action {last!r}; "
            "add a row, with no action, for the state that it led to"
        )
    if all(action is None for action in taken):
        return None
    return [actions.find(action, row.where) for action, row in zip(taken, rows, strict=False)]


def _rows_of_file(path: Path) -> list[_Row]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV in the encoding UTF-8") from None
    header_line = text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text), delimiter=max(_SEPARATORS, key=header_line.count), skipinitialspace=True)
    records, line = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                records.append((f"{path}, line {line}", [cell.strip() or None for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"{path}, line {line}: {error}; is a quote left open?") from None
    if not records:
        raise ValueError(f"{path} is empty")
    (header_place, header), *body = records
    return _pick_columns(header, header_place, body)


def _rows_of_frame(frame: pd.DataFrame) -> list[_Row]:
    records = (
        (f"the table's row {index!r}", [None if cell == "" else cell for cell in cells])
        for index, *cells in frame.astype(object).where(frame.notna(), None).itertuples(name=None)
    )
    return _pick_columns(list(frame.columns), "the table", records)


def _pick_columns(
    header: Sequence[Hashable], header_place: str, records: Iterable[tuple[str, Sequence[Hashable]]]
) -> list[_Row]:
    names, wanted = [str(name or "").strip().casefold() for name in header], _Row._fields[1:]
    for name in wanted:
        if names.count(name) > 1:
            raise ValueError(f"{header_place}: the column {name!r} occurs twice")
        if name in _REQUIRED and name not in names:
            found = ", ".join(repr(own) for own in header if own is not None)
            raise ValueError(f"{header_place}: the header must come first and have a column {name!r}, but has {found}")
    # A misspelt action column would otherwise pass for actions that were not recorded.
    if "action" not in names and (near := difflib.get_close_matches("action", names, n=1, cutoff=0.85)):
        raise ValueError(
            f"{header_place}: rename the column {near[0]!r} to 'action' if it holds them, or else remove it"
        )

    columns, rows = [names.index(name) if name in names else None for name in wanted], []
    for where, cells in records:
        if any(cell is not None for cell in cells[len(names) :]):
            raise ValueError(f"{where}: there are {len(cells)} values, but the header has {len(names)} columns")
        if any(cell is not None for cell in cells):
            rows.append(_Row(where, *(None if at is None or at >= len(cells) else cells[at] for at in columns)))
    if not rows:
        raise ValueError(f"{header_place}: there is a header, but no trajectory")
    return rows
