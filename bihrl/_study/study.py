"""A study file with its inputs, each read and checked when first needed."""

import copy
import json
import warnings
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl._study.agents import build_agent, files_of_agent
from bihrl._study.crossings import clusters_in, weighs_crossing, with_crossings
from bihrl._study.file import OptionSection, StudyFile, WorldSection, blaming, parse_study
from bihrl._study.inputs import InputHashes
from bihrl._study.options import build_options, files_of_options
from bihrl._study.parameters import build_parameters
from bihrl._study.worlds import advice_on_bumping, build_world, files_of_world, merged, reward_for_goals
from bihrl.analysis.checks.choices import HELD_OUT_CHOICES, choices_of
from bihrl.analysis.checks.held_out import HELD_OUT, held_out_scores
from bihrl.analysis.experiments.taxi import world as taxi
from bihrl.inference.fitting.sampling import fit
from bihrl.model.agents.agent import Agent, coords
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.data.files import TrajectoryList, read_trajectories
from bihrl.model.data.goals import goal_tasks
from bihrl.model.data.tables import files_of
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.hierarchical_planner import HierarchicalPlanner
from bihrl.model.io.labels import unknown
from bihrl.model.io.text_files import read_text, way_between
from bihrl.model.options.discounting import NOMINAL_DISCOUNT
from bihrl.model.options.option import Option
from bihrl.model.support.arrays import Bools
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Worlds

OBSERVED = "trajectories"
_FROM_DATA = ("most_visited", "frequent_sequences")


class Study:
    """Everything that a study file names. Errors name the file and the key."""

    def __init__(self, path: Path, text: str | None = None) -> None:
        self.path = path
        self._inputs = InputHashes()  # shared with the hypotheses, so that all have read the same bytes
        if text is None:
            with self._inputs.reading([path]):
                text = read_text(path)
        else:
            self._inputs.add(path, text.encode())
        self.text = text
        self.file = parse_study(self.text, path)
        self._may_be_fixed = False  # a rival may have nothing to infer
        self._original: Study | None = None  # which this one restates

    @cached_property
    def _sections(self) -> dict[Any, Any]:
        tasks = {name: merged(self.file.world, section) for name, section in self.file.tasks.items()}
        sections: dict[Any, Any] = tasks or {None: self.file.world}
        if self.file.priors.discount is None:
            return sections
        return {
            name: each.model_copy(update={"discount": each.discount or NOMINAL_DISCOUNT})
            for name, each in sections.items()
        }

    @cached_property
    def by_task(self) -> dict[Hashable, MDP]:
        """The worlds, before any trajectory's goal is added. A study without tasks has the one task None."""
        worlds = {}
        for task, section in self._sections.items():
            with (
                blaming(self.path, "world" if task is None else f"tasks.{task}"),
                self._inputs.reading(files_of_world(section, self.path.parent)),
            ):
                worlds[task] = build_world(section, self.path.parent)
        return worlds

    @cached_property
    def data_files(self) -> list[Path]:
        """The files of trajectories."""
        with blaming(self.path, "trajectories"):
            return files_of(self.file.trajectories.files, relative_to=self.path.parent)

    @cached_property
    def trajectories(self) -> TrajectoryList:
        """What the filters keep for fitting. Candidates drawn from data see nothing else."""
        settings = self.file.trajectories.model_dump(exclude={"files"})
        with self._inputs.reading(self.data_files):
            worlds = self.by_task if self.file.tasks else self.by_task[None]
            return read_trajectories(self.data_files, worlds, **settings)

    @cached_property
    def options(self) -> dict[Hashable, list[Option]]:
        """The candidates, by task."""
        return self._options_in(self.by_task)

    def _options_in(self, worlds: dict[Hashable, MDP]) -> dict[Hashable, list[Option]]:
        sections = self.file.options
        if sections is None:
            return {task: taxi.options(mdp) if self._sections[task].builtin else [] for task, mdp in worlds.items()}
        if not self.has_data():  # as before the first simulation
            sections = [section for section in sections if section.candidates not in _FROM_DATA]
        elif self.has_candidates_from_data:
            _ = self.trajectories  # a fault in the data is not the options'
        with blaming(self.path), self._inputs.reading(files_of_options(sections, self.path.parent)):
            if strays := [task for section in sections for task in section.tasks or () if task not in worlds]:
                raise InputError(f"options: {unknown('task', strays[0], self.file.tasks)}")
            return {
                task: build_options(sections, task, mdp, lambda: self._candidates_data, self.path.parent)
                for task, mdp in worlds.items()
            }

    @cached_property
    def agent(self) -> Agent:
        """Its planner and its cues."""
        with blaming(self.path, "planner"), self._inputs.reading(files_of_agent(self.file.planner, self.path.parent)):
            return build_agent(self.file, self.path.parent)

    @property
    def planning(self) -> dict[str, Any]:
        """What `[planner]` says, as arguments of `log_likelihood`, `simulate` and `HierarchicalPlanner`."""
        keywords = self.file.planner.model_dump(include={"backup", "repeats", "tolerance", "max_sweeps"})
        return keywords | {"agent": self.agent}

    def worlds_for(self, trajectories: Sequence[Trajectory]) -> tuple[Worlds, Options]:
        """Return `mdp` and `options` for these trajectories, with a task for each of their goals."""
        bases = self._bases_for(trajectories)
        options = self.options if bases == self.by_task else self._options_in(bases)
        worlds = self._with_goals(trajectories)
        return worlds, options[None] if isinstance(worlds, MDP) else options

    def worlds_before_goals(self) -> dict[Hashable, tuple[MDP, WorldSection]]:
        """Return each task's world with all its features, and the keys that describe it. No data are read."""
        clusters, by_default = self._crossing
        worlds = {}
        for task, base in self.by_task.items():
            section = self._sections[task]
            with blaming(self.path, "world" if task is None else f"tasks.{task}"):
                worlds[task] = with_crossings(base, task, section, clusters, by_default=by_default), section
        return worlds

    def _bases_for(self, trajectories: Sequence[Trajectory]) -> dict[Hashable, MDP]:
        """Return `by_task`, without a grid's drawn goals where every trajectory has its own."""
        if not trajectories or any(trajectory.goal is None for trajectory in trajectories):
            return self.by_task
        return {task: mdp.goals_as_floor or mdp for task, mdp in self.by_task.items()}

    def _with_goals(self, trajectories: Sequence[Trajectory]) -> Worlds:
        has_goals = any(trajectory.goal is not None for trajectory in trajectories)
        if not has_goals:
            self._refuse_idle_goal_reward()
        clusters, by_default = self._crossing
        worlds: dict[Hashable, MDP] = {}
        for task, base in self._bases_for(trajectories).items():
            section = self._sections[task]
            in_task = [trajectory for trajectory in trajectories if task is None or trajectory.task == task]
            with blaming(self.path, "world" if task is None else f"tasks.{task}"):
                mdp = with_crossings(base, task, section, clusters, by_default=by_default)
                if any(trajectory.goal is not None for trajectory in in_task):
                    reward = reward_for_goals(section)
                    made = goal_tasks(mdp, in_task, reward=reward, options_see_goal=section.options_see_goal)
                    worlds |= {(task, goal): world for (_, goal), world in made.items()}
                else:
                    worlds[(task, None) if has_goals else task] = mdp
        return worlds if has_goals or self.file.tasks else worlds[None]

    @cached_property
    def _crossing(self) -> tuple[list[OptionSection], bool]:
        """The clusters, and whether crossing them is a feature by default. A rival keeps what it does not restate."""
        clusters = clusters_in(self.file)
        theta = self.file.priors.theta
        if self._original is not None:
            inherited, by_default = self._original._crossing
            clusters = clusters or inherited
            if by_default or theta == self._original.file.priors.theta:
                return clusters, by_default
        return clusters, bool(clusters) and weighs_crossing(theta, self.by_task)

    @property
    def advice(self) -> str | None:
        """What the data suggest changing about the world, if anything."""
        trajectories = [*self.trajectories, *self.trajectories.held_out]
        return advice_on_bumping(self._sections, self.by_task, trajectories)

    @cached_property
    def model(self) -> pm.Model:
        """The PyMC model."""
        mdp, options = self._worlds
        with blaming(self.path):
            _warn_of_idle_parts(Problem(mdp, options))
        return self._model_with(dict(self.file.priors), "priors")

    @cached_property
    def held_out_model(self) -> pm.Model | None:
        """The same model of the trajectories that are held out, if any are."""
        held_out = self.trajectories.held_out
        if not held_out:
            return None
        if not any(trajectory.n_steps for trajectory in held_out):
            raise InputError(f"{self.path}: hold_out: these trajectories have no step to score")
        with warnings.catch_warnings(action="ignore"):  # they are about fitting, and this model is not fitted
            return self._model_with(dict(self.file.priors), "priors", held_out)

    @cached_property
    def alternatives(self) -> dict[str, pm.Model]:
        """The model under each of the other priors, which keep what they do not restate."""
        changes = {name: section.model_dump(exclude_unset=True) for name, section in self.file.alternatives.items()}
        return {
            name: self._model_with(dict(self.file.priors) | restated, f"alternatives.{name}")
            for name, restated in changes.items()
        }

    def trained_on(self, is_training: Bools) -> "Study":
        """Return the study whose candidates have seen only the marked trajectories. Its model still observes all."""
        study = self.restated(self.file)
        study._candidates_data = list(compress(self.trajectories, is_training))
        return study

    def restated(self, file: StudyFile) -> "Study":
        """Return the study of the same files under other sections. In the same world they are not read again."""
        study = copy.copy(self)
        study.file = file
        study._may_be_fixed = True
        study._original = self
        stale = ["options", "agent", "_crossing", "_worlds", "model", "held_out_model", "alternatives"]
        if (file.world, file.tasks, file.priors.discount) != (
            self.file.world,
            self.file.tasks,
            self.file.priors.discount,
        ):
            stale += ["_sections", "by_task", "trajectories", "_candidates_data"]
        for name in stale:
            vars(study).pop(name, None)
        return study

    @cached_property
    def _candidates_data(self) -> list[Trajectory]:
        return self.trajectories

    @property
    def has_candidates_from_data(self) -> bool:
        """Whether the trajectories had a say in which options are candidates."""
        return any(section.candidates in _FROM_DATA for section in self.file.options or ())

    @property
    def sampling(self) -> dict[str, Any]:
        """What the file says of how to fit, as arguments of every function that does. See `using_cores` for `cores`."""
        return self.file.sampler.model_dump(exclude={"cores", "seed"}, exclude_none=True)

    def seed(self, given: int | None) -> int | None:
        """Return the file's seed, unless one is given."""
        return self.file.sampler.seed if given is None else given

    def fit(self, seed: int | None, executor: Executor | None = None, folder: Path | None = None) -> xr.DataTree:
        """Sample the posterior, for a result that will be kept in `folder`, or else beside the study."""
        model = self.model
        held_out_model = self.held_out_model  # a fault in it should not wait for the fit
        idata = fit(model, **self.sampling, seed=self.seed(seed), executor=executor)
        if held_out_model is not None:
            rng = np.random.default_rng(idata.attrs["seed"])
            idata[HELD_OUT] = held_out_scores(idata, held_out_model, rng)
            idata[HELD_OUT_CHOICES] = choices_of(idata, held_out_model, rng)
        idata.attrs.update(self.record(folder or self.path.parent))
        return idata

    def record(self, folder: Path) -> dict[str, str]:
        """Return the attributes by which a result in `folder` says what it was made from."""
        way_back = way_between(folder.resolve(), self.path.parent.resolve())
        return {"study": self.text, "input_sha256": json.dumps(self.hashes()), "inputs": way_back.as_posix()}

    def for_discovery(self) -> dict[str, Any]:
        """Return the arguments of `discover` that the file states. Of its priors, only a fixed β counts, as a guess."""
        held_out = self.trajectories.held_out
        beta = self.file.priors.beta
        return {
            "mdp": self._with_goals([*self.trajectories, *held_out]),
            "trajectories": self.trajectories,
            "held_out": held_out,
            "agent": self.agent,
            "beta": beta if isinstance(beta, int | float) else None,
        } | self.file.planner.model_dump(include={"backup", "repeats", "max_sweeps"})

    def hashes(self, *, with_options: bool = True) -> dict[str, str]:
        """Return the SHA-256 of the study file, and then of each file that it names, as they were read."""
        folder = self.path.parent
        worlds = [path for section in self._sections.values() for path in files_of_world(section, folder)]
        options = files_of_options(self.file.options or (), folder) if with_options else []
        _ = self.trajectories, self.agent, with_options and self.options
        tables = files_of_agent(self.file.planner, folder)
        return self._inputs.by_name([self.path, *worlds, *options, *tables, *self.data_files], folder)

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Give the path of a further file that the study names, and hash it."""
        path = self.path.parent / Path(name).expanduser()
        with self._inputs.reading([path]):
            yield path

    @contextmanager
    def blaming(self, section: str) -> Iterator[None]:
        """Name a section that restates the study, after the file and before the key of any bad input."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {section}: {str(error).removeprefix(f'{self.path}: ')}") from None

    def hashes_so_far(self) -> dict[str, str]:
        """Return the SHA-256 of every file that has been read, also for another world than the study's."""
        return self._inputs.by_name(self._inputs.paths, self.path.parent)

    @cached_property
    def _worlds(self) -> tuple[Worlds, Options]:
        remembered = self.trajectories.held_out if self.agent.cues else []
        return self.worlds_for([*self.trajectories, *remembered])

    def _model_with(self, priors: dict[str, Any], section: str, held_out: Sequence[Trajectory] = ()) -> pm.Model:
        observed = held_out or self.trajectories
        mdp, options = self.worlds_for([*self.trajectories, *held_out]) if held_out else self._worlds
        planner: dict[str, Any] = self.planning | {
            "history": self.trajectories if held_out else self.trajectories.held_out
        }
        with pm.Model(coords=coords(mdp, options, self.agent)) as model, blaming(self.path):
            times = None if held_out else self.file.times  # held-out scores are of the choices alone
            parameters = build_parameters(
                self.agent, priors, section, dict(self.file.slopes), times, observed, is_fitted=not held_out
            )
            with blaming(section):
                HierarchicalPlanner(OBSERVED, mdp, options, observed=observed, **parameters, **planner)
                if not model.free_RVs and not self._may_be_fixed:
                    raise InputError("theta, omega and beta are all fixed, so there is nothing to infer")
        return model

    def _refuse_idle_goal_reward(self) -> None:
        stated = [(section, self.by_task[task]) for task, section in self._sections.items() if section.goal_reward]
        if stated and not any(
            section.goal is not None or (section.grid and mdp.terminal.any()) for section, mdp in stated
        ):
            raise InputError(
                f"{self.path}: goal_reward is set, but nothing is a goal: give the data a column 'goal' (or map one "
                "under `columns`), list `goals` for a simulation, or set the key 'goal'"
            )

    def has_data(self) -> bool:
        """Say whether the files of trajectories exist yet."""
        try:
            return bool(self.data_files)
        except InputError:
            return False


def _warn_of_idle_parts(problem: Problem) -> None:
    """Name what can never affect a choice, and so would only give its prior back."""
    choices = problem.tables.choices
    for labels, used, fault in [
        (problem.feature_names, choices.feature_index, "these features are 0 on every step"),
        (problem.option_names, choices.label[problem.tables.pair_start[-1] :], "these options can start nowhere"),
    ]:
        if idle := [repr(labels[number]) for number in np.setdiff1d(range(len(labels)), used)]:
            warnings.warn(f"{fault}, so the data say nothing of them: {', '.join(idle[:10])}", stacklevel=2)
