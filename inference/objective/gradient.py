"""A model's log density as a function of its real variables, with its gradient."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bihrl.inference.objective.density import GRAPH_LOCK, Density, Point, parts_of
from bihrl.inference.objective.uncompiled import BY_NUMPY
from bihrl.model.agents.inputs import Inputs
from bihrl.model.support.arrays import Floats
from bihrl.model.support.failures import report_failure


class CompiledPullback:
    """The chain rule through the rest of a model, from the gradient in each planner's inputs to that in `names`."""

    def __init__(self, model: pm.Model, names: Sequence[str]) -> None:
        self.names = names
        rest, *by_planner = parts_of(model)
        self._n_tables = list(map(len, by_planner))
        tables = [table for inputs in by_planner for table in inputs]
        cotangents = [pt.dmatrix() for _ in tables]
        total = sum(((table * weight).sum() for table, weight in zip(tables, cotangents, strict=True)), rest)
        reals = [var for var in model.value_vars if var.name in names]
        by_variable: Any = pt.grad(total, reals, disconnected_inputs="ignore")
        gradient = pt.concatenate([part.ravel() for part in by_variable])
        self._function = pm.compile([*model.value_vars, *cotangents], gradient, on_unused_input="ignore", **BY_NUMPY)
        self._function.trust_input = True

    def __call__(self, point: Point, cotangents: Sequence[Inputs]) -> Floats:
        """Return the whole gradient, with the variables end to end."""
        tables = [table for inputs, count in zip(cotangents, self._n_tables, strict=True) for table in inputs[:count]]
        with GRAPH_LOCK, np.errstate(all="ignore"):
            return np.array(self._function(*point.values(), *tables))


class ModelObjective:
    """A model's `Objective`. A *position* is the real variables of `point` end to end; its others stay as they are.

    The likelihoods are outside the graph, so one compilation serves other data, or any part of the same.
    """

    def __init__(self, density: Density, pullback: CompiledPullback, point: Point) -> None:
        self.density = density
        self.point = point
        self._pullback = pullback

    @property
    def position(self) -> Floats:
        """Where `point` is."""
        return np.concatenate([self.point[name].ravel() for name in self._pullback.names])

    def moved_to(self, position: Floats) -> Point:
        """Return a copy of `point` at another position."""
        point = self.density.graph.own_copy(self.point)
        first = 0
        for name in self._pullback.names:
            point[name].flat = position[first : first + point[name].size]
            first += point[name].size
        return point

    def log_density(self, position: Floats) -> float:
        """Return the logp. A search may stray where planning fails, and that is no failure of the fit's."""
        logp = self.density.unreported(self.moved_to(position))
        return -math.inf if math.isnan(logp) else logp

    def __call__(self, position: Floats, *, is_search: bool = True) -> tuple[float, Floats]:
        """Return the logp and its gradient, which is 0 where the logp is −inf."""
        point = self.moved_to(position)
        rest, *by_planner = self.density.graph(point)
        if rest > -math.inf:
            pairs = zip(self.density.likelihoods, by_planner, strict=True)
            found = [likelihood.with_gradient(inputs) for likelihood, inputs in pairs]
            logp = float(rest) + sum(total for total, _ in found)
            if logp > -math.inf:
                gradient = self._pullback(point, [by_input for _, by_input in found])
                if np.isfinite(gradient).all():
                    return logp, gradient
            # A prior's gradient may overflow far out, as where a probability rounds to 1. That is only a divergence.
            has_failed = math.isnan(logp) or any(np.isnan(by_input.settings).any() for _, by_input in found)
            if has_failed and not is_search:
                report_failure()
        return -math.inf, np.zeros(len(position))
