"""PyMC's No-U-Turn sampler, as one of a chain's steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt
from pytensor.graph import Apply, Op

from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.mcmc.steps.random_walk import RandomWalk
from bihrl.inference.objective.density import GRAPH_LOCK, UNCOMPILED, Density, Point
from bihrl.inference.objective.gradient import CompiledPullback, Surface
from bihrl.inference.objective.peak import find_peak, towards_centre
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.arrays import Floats
from bihrl.model.support.failures import points_without_values

DIVERGING = "diverging"
_STATISTICS = ("energy", "tree_depth", "n_steps", "step_size", "acceptance_rate")
_PYMC_NAMES = {"n_steps": "tree_size", "acceptance_rate": "mean_tree_accept"}
_MOST_TRIES = 100
_TRUST = 30  # how many draws the first scales count for


class GradientSampler(Sampler):
    """A sampler whose chains start where the gradient can lead on, and give their real variables to NUTS."""

    def __init__(self, model: pm.Model, start: Point) -> None:
        super().__init__(model, start)
        self.pullback = CompiledPullback(model, self.reals)
        self._centre = self.graph.own_copy(model.initial_point(0) | start)

    def first_point(self, density: Density, rng: np.random.Generator) -> Point:
        """Return the best point on the way from the prior's centre to one of its draws."""
        if self.start.keys() >= set(self.reals):
            return super().first_point(density, rng)
        centre = Surface(density, self.pullback, self._centre).position
        for _ in range(_MOST_TRIES):
            surface = Surface(density, self.pullback, self.graph.own_copy(self.draw_prior(rng) | self.start))
            if (position := towards_centre(surface, centre)) is not None:
                return surface.moved_to(position)
        return super().first_point(density, rng)

    def _walked(self) -> list[str]:
        return list(self.sets)

    def steps(self, point: Point, tune: int) -> list[Any]:
        """Return fresh steps. With real variables alone, each chain's climb to a mode is all its search."""
        if not self.sets and not self.integers:
            return [Nuts(self.pullback)]
        return [Nuts(self.pullback) if isinstance(step, RandomWalk) else step for step in super().steps(point, tune)]


class _Height(Op):
    """The logp and its gradient at `origin + root @ x`."""

    def __init__(self, surface: Surface, origin: Floats, root: Floats) -> None:
        self.surface = surface
        self.origin = origin
        self.root = root

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [pt.dscalar(), inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        checkpoint(0)  # one path may take a thousand gradients
        height, slope = self.surface(self.origin + self.root @ inputs[0], is_search=False)
        output_storage[0][0] = np.array(height)
        output_storage[1][0] = slope @ self.root

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1]]


class Nuts:
    """One chain's moves on all real variables at once.

    The chain first climbs to a mode, and then works in coordinates in which the curvature there is the identity.
    Tuning need only correct those. Where it finds no mode, as in a funnel, it starts where it was, with unit scales.
    """

    def __init__(self, pullback: CompiledPullback) -> None:
        self._pullback = pullback
        self._height: _Height | None = None

    def move(self, point: Point, density: Density, rng: np.random.Generator, *, tune: bool) -> dict[str, Any]:
        """Move `point` in place, and return the statistics that ArviZ reads."""
        height = self._height or self._begin(point, density, rng)
        if self._step.tune and not tune:
            self._step.stop_tuning()
        before = points_without_values()
        x = np.linalg.solve(height.root, height.surface.position - height.origin)  # another step may have moved it
        moved, (stats,) = self._step.step({"x": x})
        point.update(height.surface.moved_to(height.origin + height.root @ moved["x"]))
        # A path that runs into rewards with no values ends there, as it should.
        has_diverged = stats[DIVERGING] and points_without_values() == before
        stats["tree_depth"] = stats["depth"]
        return {name: stats[_PYMC_NAMES.get(name, name)] for name in _STATISTICS} | {DIVERGING: has_diverged}

    def _begin(self, point: Point, density: Density, rng: np.random.Generator) -> _Height:
        surface = Surface(density, self._pullback, point)
        peak = find_peak(surface)
        size = len(peak.position)
        if peak.converged:
            self._height = _Height(surface, peak.position, peak.root)
            nearby = peak.position + peak.root @ rng.normal(size=size)
            point.update(surface.moved_to(nearby if surface.height(nearby) > -np.inf else peak.position))
        else:
            self._height = _Height(surface, surface.position, np.eye(size))
        with GRAPH_LOCK, pm.Model(model=None):
            x = pm.Flat("x", shape=size)
            pm.Potential("logp", self._height.make_node(x).outputs[0])
            step_rng, scales_rng = rng.spawn(2)
            scales = QuadPotentialDiagAdapt(size, np.zeros(size), np.ones(size), _TRUST, rng=scales_rng)
            self._step = pm.NUTS(potential=scales, rng=step_rng, compile_kwargs=UNCOMPILED)
        return self._height
