"""Flows, welfare and feature totals under scenarios, draw by draw of a posterior."""

import copy
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.analysis.diagnostics.fits import require_fit_of
from bihrl.analysis.prediction.demand import Source, Travellers, own_travellers, read_demand, travellers_of
from bihrl.analysis.prediction.links import LinkList
from bihrl.analysis.prediction.scatter import INTERVAL, excess_scatter, factor
from bihrl.analysis.prediction.situations import Situation
from bihrl.analysis.prediction.transfer import Transfer
from bihrl.inference.fitting.sampling import method_of, require_draws
from bihrl.inference.results.draws import group, pooled, settings_at
from bihrl.model.agents.flows import Trips, has_short_memory
from bihrl.model.agents.planners.planner import FullPlanner
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.io.labels import Labels, Vocabulary
from bihrl.model.runtime.limits import as_count, require_memory
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.errors import InputError

PREDICTION = "prediction"  # its group in a result
STUDY = "study"  # the scenario in which nothing changes
DRAWS = 100
_STATISTICS = ["mean", "q5", "q95"]
_COUNTS = 400  # simulated in all, for their intervals
_RUNS_WITH_LONG_MEMORY = 25  # for each draw


def predict(
    idata: xr.DataTree,
    model: pm.Model,
    demand: Source | None = None,
    scenarios: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    horizon: int | None = None,
    unit: Hashable = None,
    draws: int = DRAWS,
    simulations: int | None = None,
    seed: int | None = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Predict the flow on each link, welfare and feature totals, in the fit's world and under scenarios.

    Flows are exact for an agent who remembers at most its last step: visits solve x = demand + Pᵀ x. Any other agent is
    simulated, and starts with an empty memory. Welfare is the demand's mean V(start).

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `model`.
    model : pymc.Model
    demand : path, pandas.DataFrame or sequence of Trajectory, optional
        A table has the columns ``start`` and ``goal``, and optionally ``count``, ``task`` and ``subject``. Where
        parameters differ by group, a row is shared among the groups as the data of its task and subject are. The
        default is the data's own trips.
    scenarios : mapping from a name to a mapping, optional
        With the keys ``"world"``, an MDP or a mapping by task, whose features are matched by name; ``"close"``, a list
        of steps ``(state, next state)`` or of link ids; and ``"skills"``, which ``"adapt"`` or are ``"kept"``.
    horizon : int, optional
        The most steps in a trip. It is needed where trips may not end.
    unit : label of a feature, optional
        By default, that with a surely negative weight which costs the trips most.
    draws : int
        How many of the posterior's draws to use, at most.
    simulations : int, optional
        How often the demand is simulated under each draw. The default is 400 times in all or, where flows are not
        exact, 25 times a draw. With 0, counts have no intervals.
    seed : int, optional
    progressbar : bool

    Returns
    -------
    xarray.Dataset
        The first ``scenario`` is ``"study"``, and ``statistic`` runs over ``mean``, ``q5`` and ``q95``.

        - By scenario and link: ``flow``, the expected number of times that it is taken; ``flow_change``; ``count``,
          the number on one occasion; and, for simulated flows, ``flow_error``, the standard error at each draw. A link
          has a ``state``, a ``next_state`` and, where they exist, a ``task``, a ``link_id`` and a ``geometry``.
        - By scenario, for one trip: ``steps``, ``welfare``, ``welfare_change`` and ``welfare_change_in_unit``; for a
          bounded planner, also ``return`` and ``return_change``. ``stranded`` counts the trips that have no way to
          their goal, which are left out of both sides of a change.
        - By feature: ``total``, for each scenario's whole demand; and ``ratio``, its weight over the unit's.

        The attribute ``scatter`` is above 0 if the data's counts scatter more than the model allows. Intervals by link
        are then widened by a log-normal factor with that sd, or are NaN if none will do.
    """
    situation = Situation.of(only_planner(model, "predict").problem)
    settings = {"horizon": horizon, "unit": unit, "draws": draws, "simulations": simulations}
    return predict_in(situation, idata, model, demand, scenarios or {}, **settings, seed=seed, progressbar=progressbar)


def predict_in(
    situation: Situation,
    idata: xr.DataTree,
    model: pm.Model,
    demand: Source | None,
    scenarios: Mapping[str, Mapping[str, Any]],
    *,
    horizon: Any = None,
    unit: Any = None,
    draws: Any = DRAWS,
    simulations: Any = None,
    seed: int | None = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Do what `predict` does, for a caller who knows the worlds as they were before the data's goals."""
    observation = only_planner(model, "predict")
    situations = situations_of(situation, scenarios)
    travellers = (
        own_travellers(observation)
        if demand is None
        else travellers_of(read_demand(demand, situation), observation, situation)
    )
    require_draws(method_of(idata), "a prediction")
    require_fit_of(idata, model)
    sizes = group(idata, "posterior").sizes
    n_draws = min(as_count(draws, "draws", least=1), sizes["chain"] * sizes["draw"])
    drawn = settings_at(model, pooled(idata, model, most=n_draws))
    is_exact = has_short_memory(observation.design.agent)
    if simulations is None:
        simulations = math.ceil(_COUNTS / n_draws) if is_exact else _RUNS_WITH_LONG_MEMORY
    n_runs = as_count(simulations, "simulations", least=0 if is_exact else 2)
    horizon = None if horizon is None else as_count(horizon, "horizon", least=1)

    forecast = _Forecast(observation, situations, travellers, drawn, horizon, n_runs)
    unit = None if unit is None else Vocabulary("feature", forecast.features).find(unit)
    n_numbers = len(situations) * len(forecast.links) * n_draws * (1 + n_runs)
    require_memory(32.0 * n_numbers, "the flows and counts", "use fewer draws or scenarios")
    *streams, rng = np.random.default_rng(seed).spawn(n_draws + 1)
    progress = "Predicting" if progressbar else None
    found = run_pieces(_Forecast.at, forecast, list(zip(drawn, streams, strict=True)), progress=progress)
    by_draw = {name: np.array([each[name] for each in found]) for name in found[0]}
    scatter, coverage = excess_scatter(observation, drawn, rng)

    result = _by_link(by_draw, factor(scatter, rng.standard_normal((n_draws, 1, len(forecast.links)))), is_exact)
    result |= {name: (("scenario", "statistic"), _summary(by_draw[name])) for name in forecast.by_trip}
    in_unit, unit = _in_unit(by_draw, forecast, unit)
    weight = travellers.chance * travellers.scale
    result |= in_unit | {
        "total": (("scenario", "feature", "statistic"), _summary(by_draw["total"])),
        "stranded": ("scenario", [weight @ run.transfer.is_stranded for run in forecast.runs]),
        "ends": (("link", "end", "axis"), forecast.links.ends()),
    }
    coords = {"scenario": list(situations), "statistic": _STATISTICS, "feature": list(map(str, forecast.features))}
    attrs = {"trips": weight.sum(), "draws": n_draws, "simulations": n_runs, "is_exact": int(is_exact)}
    attrs |= {"scatter": scatter, "coverage": coverage}
    optional = {"unit": None if unit is None else str(unit), "horizon": horizon, "crs": forecast.links.crs}
    attrs |= {name: value for name, value in optional.items() if value is not None}
    return xr.Dataset(result, coords | forecast.links.coords(), attrs)


def situations_of(study: Situation, scenarios: Mapping[str, Mapping[str, Any]]) -> dict[str, Situation]:
    """Check the scenarios, and put the study's own situation before them."""
    if not isinstance(scenarios, Mapping):
        raise InputError('scenarios must be a mapping by name, such as {"works": {"close": [("A", "B")]}}')
    situations = {STUDY: study}
    for name, scenario in scenarios.items():
        if str(name) in situations:
            raise InputError(f"the scenario {STUDY!r} is the unchanged world; choose another name")
        with _blaming(name):
            situations[str(name)] = study.under(scenario)
    return situations


@contextmanager
def _blaming(scenario: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(str(error) if scenario == STUDY else f"scenario {scenario!r}: {error}") from None


class _Outcome(NamedTuple):
    """One scenario under one draw, for the whole demand."""

    flow: Floats  # [link]
    count: Floats  # [run, link]
    total: Floats  # [feature]
    values: Floats  # [trip]
    returns: Floats  # [trip]


class _Run:
    """The demand in one scenario."""

    def __init__(
        self, name: str, transfer: Transfer, travellers: Travellers, links: LinkList, features: Labels, horizon: Any
    ) -> None:
        self.name = name
        self.transfer = transfer
        self._scale = travellers.scale
        self._n_features = len(features)
        if transfer.design:
            moving = transfer.moving
            self._trips = Trips(transfer.design, travellers.chance[moving], travellers.row[moving], horizon)
            self._link, self._features = links.tallies(transfer.design, features)

    def at(self, fitted: Floats, n_links: int, n_runs: int, rng: np.random.Generator) -> _Outcome:
        """Follow the trips under one of the fit's settings."""
        transfer, scale = self.transfer, self._scale
        values, returns = np.zeros((2, len(transfer.is_stranded)))
        if not transfer.design:
            return _Outcome(np.zeros(n_links), np.zeros((n_runs, n_links)), np.zeros(self._n_features), values, returns)
        with _blaming(self.name):
            traffic = self._trips.traffic(transfer.settings(fitted), n_runs, rng)
        by_link = np.array([np.bincount(self._link, some, n_links) for some in [traffic.flows, *traffic.counts]])
        # A large demand is simulated in part, and the variance of a count grows in proportion to the demand.
        flow, count = scale * by_link[0], scale * by_link[0] + np.sqrt(scale) * (by_link[1:] - by_link[0])
        values[transfer.moving] = traffic.values
        returns[transfer.moving] = traffic.returns if len(traffic.returns) else 0
        return _Outcome(flow, count, scale * traffic.flows @ self._features, values, returns)


class _Forecast:
    """The demand in every scenario."""

    def __init__(
        self,
        observation: Observation,
        situations: Mapping[str, Situation],
        travellers: Travellers,
        drawn: Floats,
        horizon: int | None,
        n_runs: int,
    ) -> None:
        agent = observation.design.agent
        self.features = agent.labels["feature"]
        self.by_trip = ["steps", "welfare", "welfare_change"]
        self.by_trip += [] if isinstance(agent.planner, FullPlanner) else ["return", "return_change"]
        self.links = LinkList(situations[STUDY])
        self.runs = []
        for name, situation in situations.items():
            with _blaming(name):
                self.links.add(situation)
                transfer = Transfer(observation, situation, travellers.trips, travellers.group, drawn)
                self.runs.append(_Run(name, transfer, travellers, self.links, self.features, horizon))
        self._theta = agent.columns["theta"].start + np.arange(len(self.features))
        self._travellers = travellers
        self._n_runs = n_runs

    def at(self, piece: tuple[Floats, np.random.Generator]) -> dict[str, Any]:
        """Return each quantity under one draw, by scenario. The scenarios share their random numbers."""
        settings, rng = piece
        travellers = self._travellers
        outcomes = [run.at(settings, len(self.links), self._n_runs, copy.deepcopy(rng)) for run in self.runs]
        flow, count, total, values, returns = map(np.array, zip(*outcomes, strict=True))
        is_served = ~np.array([run.transfer.is_stranded for run in self.runs])
        is_compared = is_served & is_served[0]
        theta = settings[:, self._theta]
        group = np.minimum(travellers.group, len(theta) - 1)
        change_by_group = [
            np.bincount(group, each, len(theta)) for each in self._shares(is_compared) * (values - values[0])
        ]
        with np.errstate(divide="ignore", invalid="ignore"):
            is_used = np.bincount(group, minlength=len(theta)) > 0
            in_units = np.array(change_by_group)[:, is_used] @ (1 / abs(theta[is_used]))
            steps = flow.sum(axis=1) / (is_served @ travellers.chance * travellers.scale)
        return {
            "flow": flow,
            "count": count,
            "error": count.std(axis=1, ddof=1) * np.sqrt(travellers.scale / self._n_runs) if self._n_runs > 1 else 0,
            "total": total,
            "steps": steps,
            "welfare": (self._shares(is_served) * values).sum(axis=1),
            "welfare_change": np.sum(change_by_group, axis=1),
            "return": (self._shares(is_served) * returns).sum(axis=1),
            "return_change": (self._shares(is_compared) * (returns - returns[0])).sum(axis=1),
            "in_units": in_units,
            "theta": np.bincount(group, travellers.chance, len(theta)) @ theta / travellers.chance.sum(),
            "signs": [np.sign(theta[is_used]).min(axis=0), np.sign(theta[is_used]).max(axis=0)],
        }

    def _shares(self, is_counted: Bools) -> Floats:
        """Return each trip's share [scenario, trip] among the marked ones; NaN where there is none."""
        weight = is_counted * self._travellers.chance
        total = weight.sum(axis=1, keepdims=True)
        return weight / np.where(total > 0, total, np.nan)


def _summary(draws: Floats, spread: Floats | None = None) -> Floats:
    """Replace the first axis by a last one of `_STATISTICS`. The interval is that of `spread`, if it is given."""
    low, high = np.quantile(draws if spread is None else spread, INTERVAL, axis=0)
    return np.stack([draws.mean(axis=0), low, high], axis=-1)


def _by_link(by_draw: Mapping[str, Floats], factors: Floats, is_exact: bool) -> dict[str, Any]:
    flow = by_draw["flow"]
    change = flow - flow[:, :1]
    arrays = {"flow": _summary(flow, flow * factors), "flow_change": _summary(change, change * factors)}
    if by_draw["count"].size:
        counts = np.moveaxis(by_draw["count"] * factors[:, None], 2, 1).reshape(-1, *flow.shape[1:])
        arrays["count"] = _summary(flow, counts.round().clip(min=0))
    found: dict[str, Any] = {name: (("scenario", "link", "statistic"), array) for name, array in arrays.items()}
    if not is_exact:
        found["flow_error"] = ("scenario", "link"), np.sqrt((by_draw["error"] ** 2).mean(axis=0))
    return found


def _in_unit(by_draw: Mapping[str, Floats], forecast: _Forecast, unit: Hashable) -> tuple[dict[str, Any], Hashable]:
    """Divide by a feature's weight, which must have one sign in every draw and group. Return also which feature."""
    features: Sequence[Hashable] = forecast.features
    theta, lowest, highest = by_draw["theta"], by_draw["signs"].min(axis=(0, 1)), by_draw["signs"].max(axis=(0, 1))
    if unit is None:
        cost = np.where(highest < 0, -(theta * by_draw["total"][:, 0]).mean(axis=0), 0)
        if not (cost > 0).any():
            return {}, None
        unit = features[cost.argmax()]
    at = features.index(unit)
    if lowest[at] * highest[at] <= 0:
        raise InputError(f"the weight of {unit!r} may be 0, so it cannot serve as the unit; choose another")
    return {
        "welfare_change_in_unit": (("scenario", "statistic"), _summary(by_draw["in_units"][..., at])),
        "ratio": (("feature", "statistic"), _summary(theta / theta[:, [at]])),
    }, unit
