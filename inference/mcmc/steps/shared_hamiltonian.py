"""Hamiltonian moves of what a large population shares, which carry its members along by their regression on it.

The members' own posteriors are skewed. Hundreds of them would add to the error of a path that moved them all, and they
put the shared variables several standard errors from the mode. So the paths here keep to the few directions that move
what is shared, and tuning finds the Gaussian that they follow afresh.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.steps.hamiltonian import FIRST_STEP, SplitHamiltonian, tuned_step
from bihrl.inference.mcmc.steps.step import Info, Tuning
from bihrl.inference.objective.curvature import Objective, dense_scale
from bihrl.inference.objective.density import Density, Point
from bihrl.inference.objective.gradient import CompiledPullback, ModelObjective
from bihrl.inference.objective.standardised import Standardised
from bihrl.model.support.arrays import Floats, Ints

_WINDOW_ENDS = np.array([0.15, 0.35, 0.7])  # how far through tuning
_LEAST_CURVATURE = 0.25  # against the last estimate, as one point may lie where the density is flat


class SharedProposal(NamedTuple):
    """The longest step, a Gaussian along the directions, and the tuning draws since that was estimated."""

    longest: float
    centre: Floats  # [direction]
    scale: Floats  # [direction, direction]
    window: Floats  # [draw, direction]


class _Subspace:
    """The positions that some `directions` lead to from `through`, in coordinates that a proposal standardises."""

    def __init__(self, whole: Standardised, directions: Floats, through: Floats, proposal: SharedProposal) -> None:
        z = whole.coordinates(through)
        self._whole = whole
        self._origin = z + directions @ (proposal.centre - z @ directions)
        self._scale = directions @ proposal.scale

    def position(self, z: Floats) -> tuple[Floats, float]:
        return self._whole.position(self._origin + self._scale @ z)

    def coordinates(self, position: Floats) -> Floats:
        return np.linalg.lstsq(self._scale, self._whole.coordinates(position) - self._origin)[0]

    def evaluate(self, objective: Objective, z: Floats) -> tuple[float, Floats]:
        log_density, gradient = self._whole.evaluate(objective, self._origin + self._scale @ z)
        return log_density, gradient @ self._scale


class SharedHamiltonian:
    """Moves on the coordinates that are in none of the members' `rows`."""

    def __init__(self, pullback: CompiledPullback, standardised: Standardised, rows: Ints) -> None:
        self._pullback = pullback
        self._standardised = standardised
        self._directions = np.linalg.qr(np.delete(standardised.mode.scale, rows.ravel(), axis=0).T)[0]

    def init(self, point: Point) -> SharedProposal:
        """Begin with Laplace's approximation."""
        size = self._directions.shape[1]
        return SharedProposal(FIRST_STEP, np.zeros(size), np.eye(size), np.zeros((0, size)))

    def step(
        self, rng: np.random.Generator, density: Density, point: Point, proposal: SharedProposal
    ) -> tuple[Point, Info]:
        """Follow one path."""
        position = ModelObjective(density, self._pullback, point).position
        subspace = _Subspace(self._standardised, self._directions, position, proposal)
        return SplitHamiltonian(self._pullback, subspace).step(rng, density, point, proposal.longest)

    def adapt(
        self,
        rng: np.random.Generator,
        density: Density,
        point: Point,
        proposal: SharedProposal,
        info: Info,
        tuning: Tuning,
    ) -> tuple[Point, SharedProposal]:
        """Tune the step. At the end of each window, measure the curvature at the mean of its draws."""
        objective = ModelObjective(density, self._pullback, point)
        longest = tuned_step(proposal.longest, info, tuning)
        window = np.vstack([proposal.window, self._standardised.coordinates(objective.position) @ self._directions])
        if tuning.draw not in (_WINDOW_ENDS * tuning.length).astype(int):
            return point, proposal._replace(longest=longest, window=window)
        recent = window[len(window) // 3 :]  # the chain may still have been arriving
        proposal = SharedProposal(longest, recent.mean(axis=0), proposal.scale, window[:0])
        evaluate = partial(
            _Subspace(self._standardised, self._directions, objective.position, proposal).evaluate, objective
        )
        origin = np.zeros(len(proposal.centre))
        log_density, gradient = evaluate(origin)
        if log_density == -np.inf:
            return point, proposal
        scale, curvatures = dense_scale(evaluate, origin, gradient, np.ones(len(origin)))
        scale *= np.sqrt(np.minimum(abs(curvatures) / _LEAST_CURVATURE, 1))
        return point, proposal._replace(scale=proposal.scale @ scale)
