"""Chains of Hamiltonian Monte Carlo around one mode, for models with thousands of real variables."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from bihrl.inference.mcmc.nuts import GradientSampler, near_mode
from bihrl.inference.mcmc.steps.assignment import local_steps
from bihrl.inference.mcmc.steps.hamiltonian import SplitHamiltonian
from bihrl.inference.mcmc.steps.sd_walk import SdWalk
from bihrl.inference.mcmc.steps.shared_hamiltonian import SharedHamiltonian
from bihrl.inference.mcmc.steps.step import Step, sweep
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.objective.density import Density, Likelihood, Point
from bihrl.inference.objective.gradient import ModelObjective
from bihrl.inference.objective.optimiser import Mode
from bihrl.inference.objective.standardised import Standardised, marginal_mode, rough_mode
from bihrl.model.runtime.store import stage

_EM_ROUNDS, _SWEEPS_A_ROUND = 3, 5
_MANY_MEMBERS, _FEW_COLUMNS = 100, 2  # Metropolis then moves the members for less than a path would cost


class HamiltonianSampler(GradientSampler):
    """Measuring the curvature is dear, so all chains share that of the sampler that `around_mode` returns."""

    is_resumable = True
    standardised: Standardised | None = None

    def around_mode(self, likelihoods: Sequence[Likelihood], rng: np.random.Generator) -> Self:
        """Return a sampler for these data."""
        density = Density(self.graph, likelihoods)

        def find() -> tuple[Point, Mode]:
            objective = ModelObjective(density, self.pullback, self._with_typical_discrete(density, rng))
            return objective.point, marginal_mode(objective, self.hierarchy, objective.position)

        centre, mode = stage("mode", find)
        ready = copy(self)
        ready.centre = centre
        ready.standardised = Standardised(self.hierarchy, mode)
        return ready

    def _with_typical_discrete(self, density: Density, rng: np.random.Generator) -> Point:
        """Sample any discrete variables and maximise the real ones in turn: stochastic EM (Celeux & Diebolt 1985)."""
        point = self.first_point(density, rng)
        steps = local_steps(self.structure, held=self.reals)
        proposals = [step.init(point) for step in steps]
        for _ in range(_EM_ROUNDS if steps else 0):
            objective = ModelObjective(density, self.pullback, point)
            point = objective.moved_to(rough_mode(objective, self.hierarchy, objective.position).position)
            for _ in range(_SWEEPS_A_ROUND):
                point, *_ = sweep(steps, rng, density, point, proposals, None)
        return point

    def start_of_chain(self, structure: Structure, density: Density, tune: int, rng: np.random.Generator) -> Point:
        """Return a draw from Laplace's approximation."""
        assert self.standardised is not None
        return near_mode(ModelObjective(density, self.pullback, self.centre), self.standardised, rng)

    def steps(self, structure: Structure) -> list[Step[Any]]:
        """Return the steps of a draw. Many members accept their own moves one by one. None searches for modes."""
        assert self.standardised is not None
        of_sds = [SdWalk(self.pullback, self.standardised)] if self.hierarchy.blocks else []
        n_members, n_columns = self.hierarchy.rows.shape
        own = structure.own_reals if n_members >= _MANY_MEMBERS and n_columns <= _FEW_COLUMNS else []
        shared = [name for name in self.reals if name not in own]
        steps = [*local_steps(structure, held=shared), *of_sds]
        if not own:
            steps.append(SplitHamiltonian(self.pullback, self.standardised))
        elif shared:
            steps.append(SharedHamiltonian(self.pullback, self.standardised, self.hierarchy.rows))
        return steps
