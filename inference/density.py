"""A model's log density, as the Metropolis steps evaluate it.

Planning is the dear part. So the planners are scored outside the compiled graph, one group at a time: a proposal for
one subject plans for that subject alone, and no setting is planned twice while it is remembered. Groups are never
planned together here, so that a group's score does not depend on which others changed with it.
"""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.xtensor.type import XTensorVariable

from bihrl.model.agent.scorer import Scorer
from bihrl.model.distributions.observations import observation_of, planners_of
from bihrl.model.distributions.ops import settings_of
from bihrl.model.kernels.support import INSIDE, OUTSIDE
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.failures import failures_so_far, points_without_values, report_failure, report_no_values

type Point = dict[str, np.ndarray]

FAILURES = "likelihood_failures"
WITHOUT_VALUES = "points_without_values"
# For graphs that run a few thousand times at most, which is over before Numba would have compiled them.
UNCOMPILED: dict[str, Any] = {"mode": "FAST_COMPILE"}
GRAPH_LOCK = threading.RLock()  # a PyTensor function keeps its inputs and outputs in itself
_MAX_REMEMBERED_BYTES = 50_000_000


def as_plain(variable: Any) -> Any:
    """Return a tensor without the names that ``pymc.dims`` gives its axes."""
    return variable.values if isinstance(variable, XTensorVariable) else variable


def shape_of(variable: Any) -> tuple[int, ...]:
    """Return a variable's shape."""
    return tuple(as_plain(variable).shape.eval(**UNCOMPILED).tolist())


def parts_of(model: pm.Model) -> list[Any]:
    """Return a model's logp without its planners, and then each planner's table of settings."""
    planners = planners_of(model)
    others = [term for term in [*model.basic_RVs, *model.potentials] if term not in planners]
    rest = model.logp(others) if others else pm.math.constant(0.0)
    return [rest, *model.replace_rvs_by_values(list(map(settings_of, planners)))]


class CompiledModel:
    """The compiled rest of a model: its logp without the planners, and each planner's table of settings."""

    def __init__(self, model: pm.Model, compile_kwargs: dict[str, Any] | None = None) -> None:
        settings = {"point_fn": False, "on_unused_input": "ignore"} | (compile_kwargs or {})
        self._dtypes = {var.name: var.dtype for var in model.value_vars}
        self._function = model.compile_fn(parts_of(model), inputs=model.value_vars, **settings)
        self._function.trust_input = True

    def own_copy(self, point: Point) -> Point:
        """Copy `point` into the order and the types that the compiled function takes on trust."""
        return {name: np.array(point[name], dtype, order="C") for name, dtype in self._dtypes.items()}

    def __call__(self, point: Point) -> list[Floats]:
        """Evaluate a point from `own_copy`."""
        with GRAPH_LOCK:
            return self._function(*point.values())


class Likelihood:
    """One planner's scores, remembered by group and setting. Chains may share it.

    Only the trajectories that are `included` count towards the density.
    """

    def __init__(self, scorer: Scorer, included: Bools | None = None) -> None:
        self.scorer = scorer
        self._included = np.ones(len(scorer.design.cohort), bool) if included is None else included
        self._remembered: dict[tuple[int, bytes], tuple[float, Floats]] = {}

    def of_group(self, settings: Floats, group: int) -> tuple[float, Floats]:
        """Return a group's total, and its members' scores: −inf outside the support, and NaN where planning failed."""
        key = group, settings[group].tobytes()
        if (found := self._remembered.get(key)) is None:
            row = settings[group : group + 1].copy()
            members = self.scorer.members(group, len(settings))
            place = self.scorer.design.locate(row)
            if place == INSIDE:
                scores = self.scorer.of_group(row, group, len(settings))
                found = float(scores.sum(where=self._included[members] | ~np.isfinite(scores))), scores
            else:
                total = -math.inf if place == OUTSIDE else math.nan
                found = total, np.full(len(members), total)
            if len(self._remembered) * (row.nbytes + found[1].nbytes + 400) > _MAX_REMEMBERED_BYTES:
                self._remembered.clear()
            self._remembered[key] = found
        return found

    def with_gradient(self, settings: Floats) -> tuple[float, Floats]:
        """Return the total, which is −inf or NaN as in `of_group`, and its slope in the settings."""
        place = self.scorer.design.locate(settings)
        if place != INSIDE:
            return -math.inf if place == OUTSIDE else math.nan, np.zeros(settings.shape)
        total, slopes = self.scorer.total_and_gradient(settings, self._included)
        if total == -math.inf:
            report_no_values()
        return total, slopes

    def by_trajectory(self, settings: Floats) -> Floats:
        """Return the score of every trajectory, included or not."""
        scores = np.empty(len(self._included))
        for group in range(len(settings)):
            scores[self.scorer.members(group, len(settings))] = self.of_group(settings, group)[1]
        return scores


def likelihoods_of(model: pm.Model) -> list[Likelihood]:
    """Return the likelihood of what each planner observes."""
    return [Likelihood(observation_of(model, rv).scorer()) for rv in planners_of(model)]


class Density:
    """One chain's logp. It depends on the point alone; what it remembers only saves time.

    With no likelihoods, it is the prior's.
    """

    def __init__(self, graph: CompiledModel, likelihoods: Sequence[Likelihood]) -> None:
        self.graph = graph
        self.likelihoods = likelihoods
        self._remembered: dict[bytes, float] = {}
        self._last: dict[Likelihood, tuple[Floats, Floats]] = {}  # the settings, and each group's total
        self._failures_before = failures_so_far()
        self._without_values_before = points_without_values()

    def failures(self) -> dict[str, int]:
        """Return, as statistics, at how many of this chain's points planning failed, and how many had no values."""
        return {
            FAILURES: failures_so_far() - self._failures_before,
            WITHOUT_VALUES: points_without_values() - self._without_values_before,
        }

    def __call__(self, point: Point) -> float:
        """Return the logp of a point from `CompiledModel.own_copy`. A NaN is reported, and becomes −inf."""
        key = b"".join([value.tobytes() for value in point.values()])
        if (logp := self._remembered.get(key)) is None:
            if len(self._remembered) * (len(key) + 100) > _MAX_REMEMBERED_BYTES:
                self._remembered.clear()
            logp = self.unreported(point)
            if math.isnan(logp):
                report_failure()
                logp = -math.inf
            self._remembered[key] = logp
        return logp

    def unreported(self, point: Point) -> float:
        """Return the logp, or NaN where it could not be computed."""
        rest, *tables = self.graph(point)
        logp = float(rest)
        for likelihood, settings in zip(self.likelihoods, tables, strict=bool(self.likelihoods)):
            if logp > -math.inf:
                logp += self._total(likelihood, settings)
                if logp == -math.inf and likelihood.scorer.design.locate(np.array(settings, order="C")) == INSIDE:
                    report_no_values()
        return logp

    def _total(self, likelihood: Likelihood, settings: Floats) -> float:
        if len(settings) == 1:
            return likelihood.of_group(settings, 0)[0]
        before, totals = self._last.get(likelihood) or (np.nan, np.zeros(len(settings)))
        for group in np.flatnonzero((settings != before).any(axis=1)).tolist():
            totals[group] = likelihood.of_group(settings, group)[0]
        self._last[likelihood] = settings.copy(), totals
        return float(totals.sum())
