"""Chains of Hamiltonian Monte Carlo around one mode, for models with thousands of real variables."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from bihrl.inference.mcmc.nuts import GradientSampler, near_mode
from bihrl.inference.mcmc.steps.assignment import local_steps
from bihrl.inference.mcmc.steps.hamiltonian import SplitHamiltonian
from bihrl.inference.mcmc.steps.sd_walk import SdWalk
from bihrl.inference.mcmc.steps.step import Step
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.objective.density import Density, Likelihood, Point
from bihrl.inference.objective.gradient import ModelObjective
from bihrl.inference.objective.standardised import Standardised, marginal_mode
from bihrl.model.runtime.store import stage


class HamiltonianSampler(GradientSampler):
    """Measuring the curvature is dear, so all chains share that of the sampler that `around_mode` returns."""

    is_resumable = True
    standardised: Standardised | None = None

    def around_mode(self, likelihoods: Sequence[Likelihood], rng: np.random.Generator) -> Self:
        """Return a sampler for these data."""
        density = Density(self.graph, likelihoods)
        objective = ModelObjective(density, self.pullback, self.first_point(density, rng))
        mode = stage("mode", lambda: marginal_mode(objective, self.hierarchy, objective.position))
        ready = copy(self)
        ready.centre = objective.point
        ready.standardised = Standardised(self.hierarchy, mode)
        return ready

    def first_point(self, density: Density, rng: np.random.Generator) -> Point:
        """Return a draw from Laplace's approximation, once there is one."""
        if self.standardised is None:
            return super().first_point(density, rng)
        return near_mode(ModelObjective(density, self.pullback, self.centre), self.standardised, rng)

    def steps(self, structure: Structure) -> list[Step[Any]]:
        """Return the steps of a draw. None searches for other modes."""
        assert self.standardised is not None
        of_sds = [SdWalk(self.pullback, self.standardised)] if self.hierarchy.blocks else []
        return [*local_steps(structure, held=self.reals), *of_sds, SplitHamiltonian(self.pullback, self.standardised)]
