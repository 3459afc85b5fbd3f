"""PyMC's No-U-Turn sampler, as one of a chain's steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt
from pytensor.graph import Apply, Op

from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.mcmc.population_start import with_all_kinds
from bihrl.inference.mcmc.steps.assignment import local_steps
from bihrl.inference.mcmc.steps.mode_jump import ModeJump
from bihrl.inference.mcmc.steps.step import Info, Step, Tuning
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.mcmc.variables import is_real
from bihrl.inference.objective.density import GRAPH_LOCK, Density, Point
from bihrl.inference.objective.gradient import CompiledPullback, ModelObjective
from bihrl.inference.objective.hierarchy import Hierarchy
from bihrl.inference.objective.optimiser import Mode, best_on_line
from bihrl.inference.objective.standardised import Standardised, marginal_mode
from bihrl.inference.objective.uncompiled import BY_NUMPY
from bihrl.model.runtime.parallel import checkpoint
from bihrl.model.support.failures import points_without_values

DIVERGING = "diverging"
_STATISTICS = ("energy", "tree_depth", "n_steps", "step_size", "acceptance_rate")
_PYMC_NAMES = {"n_steps": "tree_size", "acceptance_rate": "mean_tree_accept"}
_MOST_TRIES = 100
_LEEWAY = 2  # nats, for each root of the number of coordinates
_MOST_HALVINGS = 6
_TRUST = 30  # how many draws the first scales count for


class GradientSampler(Sampler):
    """A sampler whose chains start where the gradient can lead on, and give their real variables to NUTS."""

    is_resumable = False

    def __init__(self, model: pm.Model, start: Point) -> None:
        super().__init__(model, start, uses_metropolis=not all(map(is_real, model.free_RVs)))
        self.pullback = CompiledPullback(model, self.reals)
        self.centre = self.graph.own_copy(model.initial_point(0) | start)
        self.hierarchy = Hierarchy(model, self.reals, self.centre, self.structure.own_reals)

    def first_point(self, density: Density, rng: np.random.Generator) -> Point:
        """Return the best point on the way from the prior's centre to one of its draws."""
        if self.start.keys() >= set(self.reals):
            return super().first_point(density, rng)
        centre = ModelObjective(density, self.pullback, self.centre).position
        for _ in range(_MOST_TRIES):
            objective = ModelObjective(density, self.pullback, self.graph.own_copy(self.draw_prior(rng) | self.start))
            if (position := best_on_line(objective.log_density, centre, objective.position)) is not None:
                return objective.moved_to(position)
        return super().first_point(density, rng)

    def start_of_chain(self, structure: Structure, density: Density, tune: int, rng: np.random.Generator) -> Point:
        """Leave the members as they are, since the chain first ascends to a mode."""
        return with_all_kinds(rng, density, self.first_point(density, rng), structure, tune, self.start)

    def steps(self, structure: Structure) -> list[Step[Any]]:
        """Return the steps of a draw. With real variables alone, each chain's ascent to a mode is all its search."""
        if discrete := local_steps(structure, held=self.reals):
            return [
                *discrete,
                Nuts(self.pullback, self.hierarchy),
                ModeJump(structure, structure.levels, self.draw_prior),
            ]
        return [Nuts(self.pullback, self.hierarchy)]


def near_mode(objective: ModelObjective, standardised: Standardised, rng: np.random.Generator) -> Point:
    """Return a draw from Laplace's approximation, moved inwards if the posterior is far lower there."""
    z = rng.normal(size=len(standardised.mode.position))
    least = objective.log_density(standardised.mode.position) - z @ z / 2 - _LEEWAY * np.sqrt(len(z))
    for share in 0.5 ** np.arange(_MOST_HALVINGS):
        position, log_jacobian = standardised.position(share * z)
        if objective.log_density(position) + log_jacobian > least:
            return objective.moved_to(position)
    return objective.moved_to(standardised.mode.position)


class _Scaled(Op):
    """The logp and its gradient in standardised coordinates."""

    def __init__(self, objective: ModelObjective, standardised: Standardised) -> None:
        self.objective = objective
        self.standardised = standardised

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [pt.dscalar(), inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        checkpoint(0)  # one path may take a thousand gradients
        log_density, gradient = self.standardised.evaluate(partial(self.objective, is_search=False), inputs[0])
        output_storage[0][0] = np.array(log_density)
        output_storage[1][0] = gradient

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1]]


@dataclass
class _Kernel:
    """One chain's PyMC step, which is made at the first draw. It tunes itself in place, so it cannot be saved."""

    scaled: _Scaled | None = None
    nuts: Any = None


class Nuts:
    """Moves on all real variables at once.

    The chain first ascends to a mode, and then works in coordinates in which the curvature there is the identity.
    Tuning need only correct those. Where it finds no mode, it starts where it was, with unit scales.
    """

    def __init__(self, pullback: CompiledPullback, hierarchy: Hierarchy) -> None:
        self._pullback = pullback
        self._hierarchy = hierarchy

    def init(self, point: Point) -> _Kernel:
        """Leave all to the first draw."""
        return _Kernel()

    def step(self, rng: np.random.Generator, density: Density, point: Point, kernel: _Kernel) -> tuple[Point, Info]:
        """Follow one path, and give the statistics that ArviZ reads."""
        if kernel.scaled is None:
            point, kernel.scaled, kernel.nuts = self._begin(point, density, rng)
        scaled = kernel.scaled
        scaled.objective.point = point
        before = points_without_values()
        x = scaled.standardised.coordinates(scaled.objective.position)  # another step may have moved it
        moved, (stats,) = kernel.nuts.step({"x": x})
        point = scaled.objective.moved_to(scaled.standardised.position(moved["x"])[0])
        # A path that runs into rewards with no values ends there, as it should.
        has_diverged = stats[DIVERGING] and points_without_values() == before
        stats["tree_depth"] = stats["depth"]
        recorded = {name: stats[_PYMC_NAMES.get(name, name)] for name in _STATISTICS}
        return point, Info(recorded | {DIVERGING: has_diverged})

    def adapt(
        self, rng: np.random.Generator, density: Density, point: Point, kernel: _Kernel, info: Info, tuning: Tuning
    ) -> tuple[Point, _Kernel]:
        """Let the next draw tune, unless this was the last that may."""
        kernel.nuts.tune = tuning.draw + 1 < tuning.length
        return point, kernel

    def _begin(self, point: Point, density: Density, rng: np.random.Generator) -> tuple[Point, _Scaled, pm.NUTS]:
        objective = ModelObjective(density, self._pullback, point)
        mode = marginal_mode(objective, self._hierarchy, objective.position)
        size = len(mode.position)
        if mode.converged:
            scaled = _Scaled(objective, Standardised(self._hierarchy, mode))
            point = near_mode(objective, scaled.standardised, rng)
        else:
            parents_first = np.argsort(~np.isin(np.arange(size), self._hierarchy.parents), stable=True)
            here = Mode(objective.position, mode.log_density, np.eye(size)[:, parents_first], converged=False)
            scaled = _Scaled(objective, Standardised(self._hierarchy, here))
        with GRAPH_LOCK, pm.Model(model=None):
            x = pm.Flat("x", shape=size)
            pm.Potential("logp", scaled.make_node(x).outputs[0])
            step_rng, mass_rng = rng.spawn(2)
            mass = QuadPotentialDiagAdapt(size, np.zeros(size), np.ones(size), _TRUST, rng=mass_rng)
            nuts = pm.NUTS(potential=mass, rng=step_rng, compile_kwargs=BY_NUMPY)
        nuts.stop_tuning()
        return point, scaled, nuts
