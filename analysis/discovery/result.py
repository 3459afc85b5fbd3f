"""What `discover` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bihrl.analysis.discovery.plot import plot_skills
from bihrl.analysis.discovery.skill_file import SkillFile
from bihrl.analysis.report.summary import held_out_data
from bihrl.model.agents.problem import Options
from bihrl.model.io.text_files import FilePath
from bihrl.model.runtime.whole_files import write_whole
from bihrl.model.support.errors import InputError
from bihrl.model.support.wording import count

_MOST_REWARDS = 8  # that the summary names
_MOST_STATES = 12  # of a path, likewise
_HEADINGS = {"share": "of steps", "length": "steps a run", "loss": "nats a step lost without it"}


@dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    """The skills that `discover` found, and the agent who has them. Printing it gives a summary.

    Attributes
    ----------
    options : sequence of Option
        By task, if the tasks' worlds cannot all have the same.
    parameters : dict
        Their modes, with ``backup``, ``repeats`` and, if it has cues or limited foresight, ``agent``. So
        ``simulate(mdp, found.options, starts, **found.parameters)`` draws from this agent.
    skills : pandas.DataFrame
        A row for each. Its ``kind`` and ``weight``; its ``share`` of the steps; the number of its ``runs``, their mean
        ``length``, usual ``starts`` and ``ends``, and the ``path`` that repeats cover most steps with; what a learned
        one ``seeks``; the ``loss`` in nats a step, with its ``loss_se``, when it alone is switched off, on the held-out
        trajectories or else the validation part; and the share of the other searches in which it ``recurs``.
    models : pandas.DataFrame
        Nats a step of ever richer agents, and of a table of counts: in ``validation``, which the choices were made on,
        and ``held_out``, with its standard error ``se``. ``behind`` is by how much the chosen agent does better there,
        with ``behind_se``.
    segments : xarray.Dataset
        Each step's skill, as `segment` gives it.
    held_out : xarray.Dataset or None
        As `score_held_out` gives it.
    notes : list of str
        What was not tried, or may mislead.
    seed : int
    """

    options: Options
    parameters: dict[str, Any]
    skills: pd.DataFrame
    models: pd.DataFrame
    segments: xr.Dataset
    held_out: xr.Dataset | None
    notes: list[str]
    seed: int
    _file: SkillFile
    _map: tuple[xr.Dataset, xr.Dataset] | None  # the segments in one world, and that world

    def save(self, path: FilePath, *, overwrite: bool = False) -> None:
        """Write the skills as JSON, for `candidates.discovered` or a study's ``discovered`` to read.

        Parameters
        ----------
        path : path
        overwrite : bool
            Without it, an existing file raises ``FileExistsError``.
        """
        text = self._file.model_dump_json(indent=1)
        write_whole(Path(path), lambda draft: draft.write_text(text, "utf-8"), overwrite=overwrite)

    def plot(self) -> Figure:
        """Draw where each skill starts, goes and ends, in the first world.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if self._map is None:
            raise InputError("the world is too large to draw" if len(self.skills) else "there is no skill to draw")
        return plot_skills(self.skills, *self._map)

    def __repr__(self) -> str:
        parts = [f"Found {count(len(self.skills), 'skill')}."]
        if len(self.skills):
            table = self.skills[["kind", "weight", "share", "length", "recurs", "loss"]].dropna(axis=1, how="all")
            formats = {
                "weight": "{:.2f}".format,
                "recurs": "{:.0%}".format,
                _HEADINGS["share"]: "{:.1%}".format,
                _HEADINGS["length"]: "{:.1f}".format,
                _HEADINGS["loss"]: "{:.4f}".format,
            }
            parts.append(table.rename(columns=_HEADINGS).to_string(formatters=formats, na_rep=""))
            parts.append("\n".join(_in_words(str(name), skill) for name, skill in self.skills.iterrows()))
        parts.append(self._rest_of_agent())
        losses = self.models.dropna(axis=1, how="all").to_string(float_format="{:.4f}".format, na_rep="")
        return "\n\n".join(
            [*parts, f"Nats a step; less is better:\n{losses}", *(f"Note: {note}." for note in self.notes)]
        )

    def _summary_data(self) -> dict[str, Any]:
        """Return what ``--json`` prints."""
        data = {
            "skills": self.skills.to_dict("index"),
            "parameters": self._file.parameters,
            "models": self.models.to_dict("index"),
            "notes": self.notes,
            "seed": self.seed,
        }
        return data if self.held_out is None else data | {"held_out": held_out_data(self.held_out)}

    def _rest_of_agent(self) -> str:
        theta = self.parameters["theta"]
        scalars = ", ".join(
            f"{name} {value:.2f}" for name, value in self.parameters.items() if isinstance(value, float)
        )
        largest = theta.iloc[(-theta.abs()).to_numpy().argsort()[:_MOST_REWARDS]]
        rewards = ", ".join(f"{name} {value:+.2f}" for name, value in largest.items())
        heading = "Largest rewards" if len(theta) > len(largest) else "Rewards"
        lines = [f"The agent: {scalars}", *([f"{heading}: {rewards}"] if rewards else [])]
        for name, by_label in self.parameters.items():
            if isinstance(by_label, dict) and name != "omega":
                weights = ", ".join(f"{label} {value:+.2f}" for label, value in by_label.items())
                lines.append(f"{name.capitalize()}: {weights}")
        return "\n".join(lines)


def _in_words(name: str, skill: pd.Series) -> str:
    if not skill["runs"]:
        return f"{name} is never the likeliest account of a step"
    states = skill["path"].split(" ")
    path = " ".join(states[:_MOST_STATES]) + " ..." * (len(states) > _MOST_STATES)
    seeks = f"; seeks {skill['seeks']}" if skill["seeks"] else ""
    return f"{name} starts at {skill['starts']}; ends at {skill['ends']}; often goes {path}{seeks}"
