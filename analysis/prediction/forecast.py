"""All scenarios under one draw of the parameters."""

import copy
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bihrl.analysis.prediction.demand import Travellers
from bihrl.analysis.prediction.links import LinkList
from bihrl.analysis.prediction.situations import Situation
from bihrl.analysis.prediction.transfer import Transfer
from bihrl.model.agents.acting.flows import Trips
from bihrl.model.agents.planners.planner import FullPlanner
from bihrl.model.distributions.observations import Observation
from bihrl.model.io.labels import Labels
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import features_of_kind, kind_of_effect

STUDY = "study"  # the scenario in which nothing changes


@contextmanager
def blaming_scenario(scenario: str) -> Iterator[None]:
    """Put a scenario's name before the message of any bad input."""
    try:
        yield
    except InputError as error:
        raise type(error)(str(error) if scenario == STUDY else f"scenario {scenario!r}: {error}") from None


class _Outcome(NamedTuple):
    """One scenario under one draw, for the whole demand."""

    flow: Floats  # [link]
    counts: Floats  # [run, link]
    estimates: Floats  # [run, link], of the flow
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
        self._n_features = len(features)
        if transfer.design:
            moving = transfer.moving
            chance, row, scale = travellers.chance[moving], travellers.row[moving], travellers.scale[moving]
            self._trips = Trips(transfer.design, chance, row, horizon, scale)
            self._link, self._features = links.tallies(transfer.design, features)

    def at(self, fitted: Floats, n_links: int, n_runs: int, rng: np.random.Generator) -> _Outcome:
        """Follow the trips under one of the fit's settings."""
        transfer = self.transfer
        values, returns = np.zeros((2, len(transfer.is_stranded)))
        if not transfer.design:
            none = np.zeros((n_runs, n_links))
            return _Outcome(np.zeros(n_links), none, none, np.zeros(self._n_features), values, returns)
        with blaming_scenario(self.name):
            traffic = self._trips.traffic(transfer.settings(fitted), n_runs, rng)
        by_outcome = [traffic.flows, *traffic.counts, *traffic.estimates]
        by_link = np.array([np.bincount(self._link, some, n_links) for some in by_outcome])
        flow, counts, estimates = by_link[0], by_link[1 : 1 + n_runs], by_link[1 + n_runs :]
        values[transfer.moving] = traffic.values
        returns[transfer.moving] = traffic.returns if len(traffic.returns) else 0
        return _Outcome(flow, counts, estimates, traffic.flows @ self._features, values, returns)


class Forecast:
    """The demand in every scenario.

    Attributes
    ----------
    features : tuple
        Without link and turn effects.
    by_trip : list of str
        The quantities of `at` that are means over the trips, and apply to this agent.
    new_effects : list
        Those that only scenarios have. The settings that `at` takes end with them.
    is_closed : array, shape (scenario, link)
    """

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
        self.features = features_of_kind(agent.labels["feature"], None)
        self.by_trip = ["steps", "welfare", "welfare_change"]
        self.by_trip += [] if isinstance(agent.planner, FullPlanner) else ["return", "return_change"]
        self.links = LinkList(situations[STUDY])
        self.new_effects: list[Hashable] = []
        self.runs = []
        open_links = []
        for name, situation in situations.items():
            with blaming_scenario(name):
                open_links.append(self.links.add(situation))
                transfer = Transfer(observation, situation, travellers.trips, travellers.group, drawn, self.new_effects)
                self.runs.append(_Run(name, transfer, travellers, self.links, self.features, horizon))
        is_open = np.array([np.isin(np.arange(len(self.links)), some) for some in open_links])
        self.is_closed = is_open[0] & ~is_open
        is_ordinary = [kind_of_effect(feature) is None for feature in agent.labels["feature"]]
        self._theta = agent.columns["theta"].start + np.flatnonzero(is_ordinary)
        self._travellers = travellers
        self._n_runs = n_runs

    def at(self, piece: tuple[Floats, np.random.Generator]) -> dict[str, Any]:
        """Return each quantity under one draw, by scenario. The scenarios share their random numbers."""
        settings, rng = piece
        travellers = self._travellers
        outcomes = [run.at(settings, len(self.links), self._n_runs, copy.deepcopy(rng)) for run in self.runs]
        flow, count, estimates, total, values, returns = map(np.array, zip(*outcomes, strict=True))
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
            steps = flow.sum(axis=1) / (is_served @ travellers.weight)
        return {
            "flow": flow,
            "count": count,
            "error": estimates.std(axis=1, ddof=1) / np.sqrt(self._n_runs) if self._n_runs > 1 else 0,
            "total": total,
            "steps": steps,
            "welfare": (self._shares(is_served) * values).sum(axis=1),
            "welfare_change": np.sum(change_by_group, axis=1),
            "return": (self._shares(is_served) * returns).sum(axis=1),
            "return_change": (self._shares(is_compared) * (returns - returns[0])).sum(axis=1),
            "in_units": in_units,
            "theta": np.bincount(group, travellers.weight, len(theta)) @ theta / travellers.weight.sum(),
            "signs": [np.sign(theta[is_used]).min(axis=0), np.sign(theta[is_used]).max(axis=0)],
        }

    def _shares(self, is_counted: Bools) -> Floats:
        """Return each trip's share [scenario, trip] among the marked ones; NaN where there is none."""
        weight = is_counted * self._travellers.weight
        total = weight.sum(axis=1, keepdims=True)
        return weight / np.where(total > 0, total, np.nan)
