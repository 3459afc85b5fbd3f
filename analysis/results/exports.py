"""Trajectories and their segments, as files."""

import math
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bihrl.model.agents.acting.simulation import SimulatedTrajectory
from bihrl.model.data.trajectories import Trajectory, as_trajectories, distinct_ids
from bihrl.model.io.cells import as_number
from bihrl.model.io.text_files import FilePath
from bihrl.model.runtime.whole_files import write_whole
from bihrl.model.support.errors import InputError

_COLUMNS = ["trajectory", "state", "subject", "task", "goal", "action", "option"]
_SEGMENT_COLUMNS = (
    *("trajectory", "time", "state", "action", "next_state", "likeliest", "decision", "p_decision"),
    *("id", "subject", "task", "goal", "file"),
)
_REGRESSORS = ("surprise", "entropy", "chosen_value", "expected_depth", "learned_value", "prediction_error")


def write_trajectories(trajectories: Iterable[Trajectory], path: FilePath, *, overwrite: bool = False) -> None:
    """Write a CSV file that `read_trajectories` reads, with a row for each state visited.

    Parameters
    ----------
    trajectories : sequence of Trajectory
        They are numbered unless their ids are distinct. Simulated ones get a column ``option``, the skill that was
        running. Extras are left out.
    path : path
        Ending in ``.csv``.
    overwrite : bool
        Without it, an existing file raises ``FileExistsError``.
    """
    if Path(path).suffix.casefold() != ".csv":
        raise InputError(f"trajectories are written as CSV, so {path} must end in .csv")
    trajectories = as_trajectories(trajectories, "trajectories")
    rows = []
    for name, trajectory in zip(distinct_ids(trajectories), trajectories, strict=True):
        segments = trajectory.segments if isinstance(trajectory, SimulatedTrajectory) else ()
        running = [segment.option for segment in segments for _ in range(segment.start, segment.stop)]
        steps = zip_longest(trajectory.states, trajectory.actions or (), running)
        about = trajectory.subject, trajectory.task, trajectory.goal
        rows += [(name, state, *about, action, option) for state, action, option in steps]
    table = pd.DataFrame(rows, columns=_COLUMNS, dtype=object)
    optional = table[_COLUMNS[2:]].dropna(axis="columns", how="all")
    table = table[[*_COLUMNS[:2], *optional.columns]]
    _write_csv(table, Path(path), overwrite=overwrite)  # the labels stay as they are, to be read back


def segments_table(segments: xr.Dataset) -> pd.DataFrame:
    """Return what `segment` found with a row for each step, its options, regressors, and then the data's columns."""
    found = {name: segments[name].to_numpy() for name in _SEGMENT_COLUMNS if name in segments.variables}
    found["p_primitive"] = segments["primitive"].to_numpy()
    by_option = zip(segments["option"].to_numpy(), segments["probability"].to_numpy().T, strict=True)
    found |= {f"p[{option}]": probability for option, probability in by_option}
    found |= {name: segments[name].to_numpy() for name in _REGRESSORS if name in segments}
    if "extra" in segments:
        for name, cells in zip(segments["column"].to_numpy(), segments["extra"].to_numpy().T, strict=True):
            while name in found:
                name = f"data_{name}"
            found[name] = cells
    return pd.DataFrame(found).round(4)


def write_segments(segments: xr.Dataset, path: Path, *, overwrite: bool) -> None:
    """Write that table as CSV."""
    write_result_table(segments_table(segments), path, overwrite=overwrite)


def write_result_table(table: pd.DataFrame, path: Path, *, overwrite: bool) -> None:
    """Write CSV in which a spreadsheet takes no text for a formula, and each row is one line."""
    marked = table.rename(columns=_as_spreadsheet_text)
    for column in marked.select_dtypes(exclude=["number", "bool"]):
        marked[column] = marked[column].map(_as_spreadsheet_text)
    _write_csv(marked, path, overwrite=overwrite)


def _as_spreadsheet_text(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r", r"\r").replace("\n", r"\n")
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not math.isfinite(as_number(text))
    return f"'{text}" if is_formula else text


def _write_csv(table: pd.DataFrame, path: Path, *, overwrite: bool) -> None:
    write_whole(path, lambda draft: table.to_csv(draft, index=False, lineterminator="\n"), overwrite=overwrite)
