"""Flows, welfare and feature totals under scenarios, draw by draw of a posterior."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.analysis.diagnostics.fits import require_fit_of
from bihrl.analysis.prediction.demand import Demand, Source, own_travellers, read_demand, travellers_of
from bihrl.analysis.prediction.forecast import STUDY, Forecast, blaming_scenario
from bihrl.analysis.prediction.scatter import INTERVAL, excess_scatter, factor
from bihrl.analysis.prediction.situations import Situation
from bihrl.analysis.prediction.transfer import with_new_effects
from bihrl.inference.fitting.sampling import method_of, require_draws
from bihrl.inference.results.draws import group, pooled, settings_at
from bihrl.model.agents.acting.flows import has_short_memory
from bihrl.model.distributions.observations import only_planner
from bihrl.model.io.labels import Vocabulary
from bihrl.model.runtime.limits import as_count, require_memory
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

PREDICTION = "prediction"  # its group in a result
DRAWS = 100
_STATISTICS = ["mean", "q5", "q95"]
_COUNTS = 200  # simulated in all, for their intervals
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
        of steps ``(state, next state)`` or of link ids; and ``"skills"``, which ``"adapt"`` or are ``"kept"``. A new
        link's effect is drawn from its prior.
    horizon : int, optional
        The most steps in a trip. It is needed where trips may not end.
    unit : label of a feature, optional
        By default, that with a surely negative weight which costs the trips most.
    draws : int
        How many of the posterior's draws to use, at most.
    simulations : int, optional
        How often the demand is simulated under each draw. The default is 200 times in all or, where flows are not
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
          ``is_closed`` and ``ends`` are for maps.
        - By scenario, for one trip: ``steps``, ``welfare``, ``welfare_change`` and ``welfare_change_in_unit``; for a
          bounded planner, also ``return`` and ``return_change``. ``stranded`` counts the trips that have no way to
          their goal, which are left out of both sides of a change.
        - By feature: ``total``, for each scenario's whole demand; and ``ratio``, its weight over the unit's.

        The attribute ``scatter`` is above 0 if the data's counts scatter more than the model allows. Intervals by link
        are then widened by a log-normal factor with that sd, or are NaN if none will do.
    """
    situation = Situation.of(only_planner(model, "predict").problem)
    settings = {"horizon": horizon, "unit": unit, "draws": draws, "simulations": simulations}
    trips = None if demand is None else read_demand(demand, situation)
    changed = situations_under(situation, scenarios or {})
    return predict_in(situation, idata, model, trips, changed, **settings, seed=seed, progressbar=progressbar)


def predict_in(
    situation: Situation,
    idata: xr.DataTree,
    model: pm.Model,
    demand: Demand | None,
    scenarios: Mapping[str, Situation],
    *,
    horizon: Any = None,
    unit: Any = None,
    draws: Any = DRAWS,
    simulations: Any = None,
    seed: int | None = None,
    progressbar: bool = False,
) -> xr.Dataset:
    """Do what `predict` does, once the demand and the scenarios have been read."""
    observation = only_planner(model, "predict")
    situations = {STUDY: situation, **scenarios}
    travellers = own_travellers(observation) if demand is None else travellers_of(demand, observation, situation)
    require_draws(method_of(idata), "a prediction")
    require_fit_of(idata, model)
    sizes = group(idata, "posterior").sizes
    n_draws = min(as_count(draws, "draws", least=1), sizes["chain"] * sizes["draw"])
    points = pooled(idata, model, most=n_draws)
    drawn = settings_at(model, points)
    is_exact = has_short_memory(observation.design.agent)
    if simulations is None:
        simulations = math.ceil(_COUNTS / n_draws) if is_exact else _RUNS_WITH_LONG_MEMORY
    n_runs = as_count(simulations, "simulations", least=0 if is_exact else 2)
    horizon = None if horizon is None else as_count(horizon, "horizon", least=1)

    forecast = Forecast(observation, situations, travellers, drawn, horizon, n_runs)
    unit = None if unit is None else Vocabulary("feature", forecast.features).find(unit)
    n_numbers = len(situations) * len(forecast.links) * n_draws * (1 + n_runs)
    require_memory(32.0 * n_numbers, "the flows and counts", "use fewer draws or scenarios")
    *streams, rng = np.random.default_rng(seed).spawn(n_draws + 1)
    progress = "Predicting" if progressbar else None
    extended = with_new_effects(drawn, forecast.new_effects, model, points, rng)
    found = run_pieces(Forecast.at, forecast, list(zip(extended, streams, strict=True)), progress=progress)
    by_draw = {name: np.array([each[name] for each in found]) for name in found[0]}
    scatter, coverage = excess_scatter(observation, drawn, rng)

    result = _by_link(by_draw, factor(scatter, rng.standard_normal((n_draws, 1, len(forecast.links)))), is_exact)
    result |= {name: (("scenario", "statistic"), _summary(by_draw[name])) for name in forecast.by_trip}
    in_unit, unit = _in_unit(by_draw, forecast, unit)
    weight = travellers.weight
    result |= in_unit | {
        "total": (("scenario", "feature", "statistic"), _summary(by_draw["total"])),
        "stranded": ("scenario", [weight @ run.transfer.is_stranded for run in forecast.runs]),
        "is_closed": (("scenario", "link"), forecast.is_closed),
        "ends": (("link", "end", "axis"), forecast.links.ends()),
    }
    coords = {"scenario": list(situations), "statistic": _STATISTICS, "feature": list(map(str, forecast.features))}
    attrs = {"trips": weight.sum(), "draws": n_draws, "simulations": n_runs, "is_exact": int(is_exact)}
    attrs |= {"scatter": scatter, "coverage": coverage}
    optional = {"unit": None if unit is None else str(unit), "horizon": horizon, "crs": forecast.links.crs}
    attrs |= {name: value for name, value in optional.items() if value is not None}
    return xr.Dataset(result, coords | forecast.links.coords(), attrs)


def situations_under(study: Situation, scenarios: Mapping[str, Mapping[str, Any]]) -> dict[str, Situation]:
    """Check and apply the scenarios."""
    if not isinstance(scenarios, Mapping):
        raise InputError('scenarios must be a mapping by name, such as {"works": {"close": [("A", "B")]}}')
    if STUDY in scenarios:
        raise InputError(f"the scenario {STUDY!r} is the unchanged world; choose another name")
    situations = {}
    for name, scenario in scenarios.items():
        with blaming_scenario(name):
            situations[str(name)] = study.under(scenario)
    return situations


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


def _in_unit(by_draw: Mapping[str, Floats], forecast: Forecast, unit: Hashable) -> tuple[dict[str, Any], Hashable]:
    """Divide by a feature's weight, which must have one sign in every draw and group. Return also which feature."""
    features: Sequence[Hashable] = forecast.features
    theta, lowest, highest = by_draw["theta"], by_draw["signs"].min(axis=(0, 1)), by_draw["signs"].max(axis=(0, 1))
    if unit is None:
        cost = np.where(highest < 0, -(theta * by_draw["total"][:, 0]).mean(axis=0), 0)
        if not (cost > 0).any():
            return {}, None
        unit = features[int(cost.argmax())]
    at = features.index(unit)
    if lowest[at] * highest[at] <= 0:
        raise InputError(f"the weight of {unit!r} may be 0, so it cannot serve as the unit; choose another")
    return {
        "welfare_change_in_unit": (("scenario", "statistic"), _summary(by_draw["in_units"][..., at])),
        "ratio": (("feature", "statistic"), _summary(theta / theta[:, [at]])),
    }, unit
