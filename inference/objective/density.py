"""A model's log density, as the Metropolis steps evaluate it.

Planning is the dear part. So the planners are scored outside the compiled graph, by group: a proposal for one subject
plans for that subject alone, and nothing is scored twice while it is remembered.
"""

import math
import threading
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from bihrl.inference.objective.likelihood import Likelihood
from bihrl.inference.objective.memory import Memory
from bihrl.model.agents.inputs import Inputs
from bihrl.model.distributions.observations import observation_of, planners_of
from bihrl.model.distributions.ops import inputs_of
from bihrl.model.kernels.support import INSIDE
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.failures import failures_so_far, points_without_values, report_failure, report_no_values

type Point = dict[str, np.ndarray]

FAILURES = "likelihood_failures"
WITHOUT_VALUES = "points_without_values"
# For graphs that run a few thousand times at most, which is over before Numba would have compiled them.
UNCOMPILED: dict[str, Any] = {"mode": "FAST_COMPILE"}
GRAPH_LOCK = threading.RLock()  # a PyTensor function keeps its inputs and outputs in itself


def logp_without(model: pm.Model, left_out: Sequence[Any]) -> Any:
    """Return the logp of a model's other variables and potentials."""
    others = [term for term in [*model.basic_RVs, *model.potentials] if term not in left_out]
    return model.logp(others) if others else pm.math.constant(0.0)


def parts_of(model: pm.Model) -> list[Any]:
    """Return a model's logp without its planners, and then for each planner a list of the `Inputs` that it has."""
    planners = planners_of(model)
    return [logp_without(model, planners), *(model.replace_rvs_by_values(inputs_of(planner)) for planner in planners)]


class _Grouping(NamedTuple):
    """Which inputs a group's scores depend on."""

    group_of_step: Ints
    is_independent: bool  # or else a learner's memory runs across groups

    @classmethod
    def of(cls, scorer: Scorer) -> "_Grouping":
        return cls(scorer.group_of_step, scorer.groups_are_independent)

    def changed(self, old: Inputs, new: Inputs) -> Bools:
        is_changed = old.groups_unlike(new, self.group_of_step)
        return is_changed if self.is_independent else np.full(len(is_changed), is_changed.any())


class CompiledModel:
    """The compiled rest of a model: its logp without the planners, and each planner's `Inputs`."""

    def __init__(self, model: pm.Model, compile_kwargs: dict[str, Any] | None = None) -> None:
        settings = {"point_fn": False, "on_unused_input": "ignore"} | (compile_kwargs or {})
        self._dtypes = {var.name: var.dtype for var in model.value_vars}
        rest, *by_planner = parts_of(model)
        self._spans = list(starmap(slice, pairwise(accumulate(map(len, by_planner), initial=1))))
        self._function = model.compile_fn([rest, *chain(*by_planner)], inputs=model.value_vars, **settings)
        self._function.trust_input = True
        self._groupings = [_Grouping.of(observation_of(model, rv).scorer()) for rv in planners_of(model)]

    def own_copy(self, point: Point) -> Point:
        """Copy `point` into the order and the types that the compiled function takes on trust."""
        return {name: np.array(point[name], dtype, order="C") for name, dtype in self._dtypes.items()}

    def __call__(self, point: Point) -> list[Any]:
        """Evaluate a point from `own_copy`."""
        with GRAPH_LOCK, np.errstate(all="ignore"):  # a search may try a point where the prior has no density
            outputs = self._function(*point.values())
        return [outputs[0], *[Inputs(*outputs[span]) for span in self._spans]]

    def changed_groups(self, point: Point, other: Point) -> Bools:
        """Mark the groups whose inputs differ at two points. A planner with a single row of settings has none."""
        before = [inputs.copied() for inputs in self(point)[1:]]
        tables = zip(before, self(other)[1:], self._groupings, strict=True)
        changed = [grouping.changed(old, new) for old, new, grouping in tables if len(old.settings) > 1]
        return np.concatenate([np.zeros(0, bool), *changed])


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
        self._remembered = Memory[bytes, float]()
        self._last: dict[Likelihood, tuple[Inputs, Floats]] = {}  # the inputs, and each group's total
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
            logp = self.unreported(point)
            if math.isnan(logp):
                report_failure()
                logp = -math.inf
            self._remembered.keep({key: logp}, len(key))
        return logp

    def unreported(self, point: Point) -> float:
        """Return the logp, or NaN where it could not be computed."""
        rest, *by_planner = self.graph(point)
        logp = float(rest)
        for likelihood, inputs in zip(self.likelihoods, by_planner, strict=bool(self.likelihoods)):
            if logp > -math.inf:
                if len(inputs.settings) == 1:
                    logp += likelihood.of_all(inputs)[0]
                else:
                    logp += float(self._by_group(likelihood, inputs).sum())
                if logp == -math.inf and likelihood.scorer.design.locate_inputs(inputs.copied()) == INSIDE:
                    report_no_values()
        return logp

    def by_group(self, point: Point) -> Floats:
        """Return the log-likelihood of each of the only planner's several groups."""
        return self._by_group(self.likelihoods[0], self.graph(point)[1])

    def _by_group(self, likelihood: Likelihood, inputs: Inputs) -> Floats:
        """Return the total of each of several groups. Only those that have changed are looked up."""
        if likelihood in self._last:
            before, totals = self._last[likelihood]
            changed = np.flatnonzero(_Grouping.of(likelihood.scorer).changed(before, inputs))
        else:
            totals = np.zeros(len(inputs.settings))
            changed = np.arange(len(totals))
        inputs = inputs.copied()
        totals[changed] = [total for total, _ in likelihood.of_groups(inputs, changed)]
        self._last[likelihood] = inputs, totals
        return totals.copy()
