"""A fit that knows its agent."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr

from bihrl._study.results import load_recorded, require_current, study_path_of
from bihrl._study.scenarios import demand_of, scenarios_of, situation_of
from bihrl._study.study import Study
from bihrl.analysis.diagnostics.fits import require_fit_of
from bihrl.analysis.prediction.demand import Source, group_mix, read_demand
from bihrl.analysis.prediction.predict import predict_in, situations_under
from bihrl.analysis.prediction.situations import Situation
from bihrl.analysis.prediction.transfer import Transfer
from bihrl.inference.results.draws import pooled, settings_at
from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.agents.acting.simulation import DEFAULT_HORIZON, SimulatedTrajectory, as_simulated, same_horizon
from bihrl.model.agents.parameters import COEFFICIENTS
from bihrl.model.agents.plan import Plan, plan
from bihrl.model.data.trajectories import Trajectory, as_trajectories, distinct_ids, name_of
from bihrl.model.distributions.coefficients import with_coefficients
from bihrl.model.distributions.observations import only_planner
from bihrl.model.io.text_files import FilePath
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.runtime.limits import as_count
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError


class FittedAgent:
    """A fit with all that its agent needs: worlds, skills, planner, cues and groups. Nothing has to be said again.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `model`.
    model : pymc.Model

    Attributes
    ----------
    idata : xarray.DataTree
    model : pymc.Model
    trajectories : TrajectoryList
        Those that were fitted, with any that are `held_out`.
    worlds : dict of MDP
        By task, or under None; without the trajectories' goals.
    """

    def __init__(self, idata: xr.DataTree, model: pm.Model) -> None:
        self._observation = only_planner(model, "FittedAgent")
        require_fit_of(idata, model)
        self.idata, self.model = idata, model
        self.trajectories = self._observation.arguments()["observed"]
        self.trajectories.held_out = list(self._observation.rv.owner.op.keywords["history"])
        self._points = pooled(idata, model)
        self._situation = Situation.of(self._observation.problem)
        self._study: Study | None = None

    @classmethod
    def load(cls, path: FilePath, *, inputs: FilePath | None = None) -> Self:
        """Open a result that ``bihrl fit`` wrote, or a study file. Neither is changed.

        Parameters
        ----------
        path : path
            A result is refused if its study's files have changed. A study file takes the result that is in
            ``STUDY-results``, here or beside it; with none, it is fitted now.
        inputs : path, optional
            The folder of a result's study, if that has moved.

        Returns
        -------
        FittedAgent
        """
        path = Path(path)
        if path.suffix.casefold() == ".toml":
            study = Study(path)
            saved = [folder / f"{path.stem}-results" / "posterior.nc" for folder in (Path(), path.parent)]
            result = next(filter(Path.exists, saved), None)
            idata = load_recorded(result) if result else study.fit(None)
        else:
            result, idata = path, load_recorded(path)
            study = Study(study_path_of(idata, path, None if inputs is None else Path(inputs)), idata.attrs["study"])
        if result:
            require_current(idata, result, study, "Run bihrl fit again")
        fitted = cls(idata, study.model)
        fitted.trajectories, fitted._study, fitted._situation = study.trajectories, study, situation_of(study)
        return fitted

    @property
    def worlds(self) -> dict[Hashable, Any]:
        """By task, or under None; without the trajectories' goals."""
        return dict(self._situation.worlds)

    def plan(
        self, goal: Hashable = None, *, task: Hashable = None, subject: Hashable = None, draw: int | None = None
    ) -> Plan:
        """Solve the planner, as `plan` does.

        Parameters
        ----------
        goal, task, subject : hashable, optional
            Each is needed if the plan depends on it.
        draw : int, optional
            The number of a draw, counting through the chains. The default is the draw nearest to the posterior's mean.

        Returns
        -------
        Plan
        """
        world = self.worlds.get(task) or next(iter(self.worlds.values()))
        [trip] = self._checked([Trajectory(world.states[:1], task=task, goal=goal, subject=subject)])
        key, agent = self._situation.key_of(trip), self._observation.design.agent
        (settings,) = self._settings([self._central_draw() if draw is None else draw])
        setting = settings[min(self._group_of(trip, "the plan"), len(settings) - 1)]
        given = {name: setting[part] for name, part in agent.columns.items() if part.start < agent.n_planned}
        mdp, options = self._situation.worlds_for([key])[key], self._situation.options[key[0]]
        if COEFFICIENTS in given:
            options = [with_coefficients(option, agent.problem, given[COEFFICIENTS]) for option in options]
            del given[COEFFICIENTS]
        wanted = agent.labels | {"feature": mdp.feature_names, "option": tuple(option.name for option in options)}
        parameters: dict[str, Any] = {}
        for name, values in given.items():
            axis = agent.parameters[name].axis
            by_label = dict(zip(agent.labels[axis], values, strict=True)) if axis else {}
            parameters[name] = [by_label[label] for label in wanted[axis]] if axis else values[0]
        keywords = self._observation.rv.owner.op.keywords
        parameters |= {name: keywords[name] for name in ("agent", "backup", "tolerance", "max_sweeps")}
        return plan(mdp, options, **parameters)

    def log_likelihood(self, trajectories: Iterable[Trajectory] | None = None, *, draws: int = 100) -> xr.DataArray:
        """Score the choices of some trajectories under evenly spaced draws.

        Parameters
        ----------
        trajectories : sequence of Trajectory, optional
            By default, those that were fitted. Where parameters differ by group, a subject must decide the group;
            `score_held_out` takes new subjects too.
        draws : int

        Returns
        -------
        xarray.DataArray, dims (draw, trajectory)
        """
        n_draws = min(as_count(draws, "draws", least=1), len(self._points))
        numbers = np.arange(n_draws) * len(self._points) // n_draws
        drawn = self._settings(numbers)
        scored = as_trajectories(self.trajectories if trajectories is None else trajectories, "trajectories")
        if trajectories is None:
            scores = self._observation.scorer().by_trajectory(drawn)
        else:
            scored = tuple(  # a copy would forget the file that it was read from
                trip if trip.beginning() == start else replace(trip, task=start.task, goal=start.goal)
                for trip, start in zip(scored, self._checked(scored), strict=True)
            )
            group = [self._group_of(trip, name_of(scored, number)) for number, trip in enumerate(scored)]
            is_held_out = set(scored) <= set(self.trajectories.held_out)
            history = getattr(trajectories, "held_out", self.trajectories if is_held_out else ())
            transfer = self._on(scored, group, drawn, history)
            scores = np.zeros((n_draws, len(scored)))
            if transfer.design:
                scorer = Scorer(transfer.design, transfer.rows)
                scores[:, transfer.moving] = scorer.by_trajectory(transfer.settings(drawn))
        return xr.DataArray(scores, {"draw": numbers, "trajectory": distinct_ids(scored)}, ("draw", "trajectory"))

    def simulate(
        self,
        starts: Iterable[Hashable | Trajectory] | None = None,
        *,
        draw: int | None = None,
        horizon: int = DEFAULT_HORIZON,
        seed: int | np.random.Generator | None = None,
    ) -> list[SimulatedTrajectory]:
        """Draw a trajectory from each start, all under one draw of the posterior.

        Parameters
        ----------
        starts : sequence of state labels or of Trajectory, optional
            As in `simulate`. Each is by a group of its subject, or else by any, drawn as the data are shared. The
            default is the data's own.
        draw : int, optional
            As in `plan`, but the default is a random one.
        horizon : int
            A trajectory that reaches it is marked as `cut`.
        seed : int or numpy.random.Generator, optional

        Returns
        -------
        list of SimulatedTrajectory
        """
        rng = np.random.default_rng(seed)
        (settings,) = self._settings([rng.integers(len(self._points)) if draw is None else draw])
        if starts is None:
            design = self._observation.design
            rows = draw_rows(design, same_horizon(horizon, len(self.trajectories)), settings, rng)
            return as_simulated(design.problem, self.trajectories, rows)
        if isinstance(starts, str) or not isinstance(starts, Iterable):
            raise InputError(f"starts must be a sequence, with a state for each trajectory; try [{starts!r}]")
        trips = self._checked([s if isinstance(s, Trajectory) else Trajectory([s], id=n) for n, s in enumerate(starts)])
        mixes = [np.array([part[1:] for part in self._mix(trip)]) for trip in trips]
        transfer = self._on(trips, [int(rng.choice(mix[:, 0], p=mix[:, 1])) for mix in mixes], settings)
        drawn = [SimulatedTrajectory(trip.states, (), **trip.names()) for trip in trips]
        if transfer.design:
            horizons = same_horizon(horizon, len(transfer.moving))
            rows = draw_rows(transfer.design, horizons, transfer.settings(settings), rng)
            moved = as_simulated(transfer.design.problem, [trips[at] for at in transfer.moving], rows)
            for at, trajectory in zip(transfer.moving, moved, strict=True):
                drawn[at] = trajectory
        return drawn

    def predict(
        self, demand: Source | None = None, scenarios: Mapping[str, Mapping[str, Any]] | None = None, **settings: Any
    ) -> xr.Dataset:
        """Predict flows and welfare, as `predict` does.

        Parameters
        ----------
        demand, scenarios
            As in `predict`. The defaults are those of the study file, if there is one; load it again after
            editing that or its files.
        **settings
            The other arguments of `predict`.

        Returns
        -------
        xarray.Dataset
        """
        study, situation = self._study, self._situation
        trips = read_demand(demand, situation) if demand is not None else demand_of(study, situation) if study else None
        if study and scenarios is None:
            changed = scenarios_of(study, situation)
        else:
            changed = situations_under(situation, scenarios or {})
        return predict_in(situation, self.idata, self.model, trips, changed, **settings)

    def __repr__(self) -> str:
        return f"<FittedAgent: {len(self._points):,} draws, from {len(self.trajectories):,} trajectories>"

    def _settings(self, draws: Iterable[Any]) -> Floats:
        numbers = [as_count(draw, "draw", least=0, most=len(self._points) - 1) for draw in draws]
        return settings_at(self.model, [self._points[number] for number in numbers])

    def _central_draw(self) -> int:
        """Unlike the mean itself, a draw has whole indicators and depths, and has values."""
        table = np.array([np.concatenate([[0.0], *point], axis=None) for point in self._points])
        spread = table.std(axis=0)
        return int((((table - table.mean(axis=0)) / np.where(spread > 0, spread, 1)) ** 2).sum(axis=1).argmin())

    def _checked(self, trips: Sequence[Trajectory]) -> list[Trajectory]:
        """Return the trips' beginnings in the worlds' own labels, and refuse an unknown one."""
        rows = read_demand(trips, self._situation).rows
        return [
            replace(
                trip.beginning(), states=row.states, goal=row.goal, task=trip.task if row.task is None else row.task
            )
            for row, trip in zip(rows, trips, strict=True)
        ]

    def _mix(self, trip: Trajectory) -> list[tuple[Trajectory, int, float]]:
        return group_mix(self._observation, self._situation, self._situation.key_of(trip)[0], trip.subject)

    def _group_of(self, trip: Trajectory, name: str) -> int:
        if len(mix := self._mix(trip)) > 1:
            advice = "name its subject" if trip.subject is None else "this subject's trajectories are in several"
            raise InputError(f"parameters differ by group, and the group of {name} is unknown: {advice}")
        return mix[0][1]

    def _on(
        self, trips: Sequence[Trajectory], group: Sequence[int], drawn: Floats, history: Sequence[Trajectory] = ()
    ) -> Transfer:
        transfer = Transfer(self._observation, self._situation, trips, np.array(group), drawn, history=history)
        if transfer.is_stranded.any():
            raise InputError(f"{name_of(trips, int(transfer.is_stranded.argmax()))} has no sure way to its goal")
        return transfer
