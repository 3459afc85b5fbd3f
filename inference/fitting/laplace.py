"""A model's mode, and Laplace's approximation: a Gaussian there, checked and corrected by importance sampling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bihrl.inference.mcmc.chain_log import Chain, stacked
from bihrl.inference.mcmc.nuts import GradientSampler
from bihrl.inference.objective.density import Density, Likelihood, Point
from bihrl.inference.objective.gradient import ModelObjective
from bihrl.inference.objective.importance import resampled, weigh
from bihrl.inference.objective.optimiser import Mode, find_mode_diagonally
from bihrl.inference.objective.standardised import Standardised, marginal_mode
from bihrl.model.runtime.parallel import checkpoint, run_pieces
from bihrl.model.runtime.store import stage
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

_DIFFERENCE = 1e-3  # standard errors, for the derivatives of the variables' own scales
_MOST_DENSE = 60  # coordinates whose whole curvature is worth measuring only to find the mode


class Approximation(NamedTuple):
    """What an approximate method gives beside its draws."""

    mode: Mode
    estimates: dict[str, np.ndarray]  # of each variable, [(mode, standard error), ...]; empty for a mode alone
    checks: dict[str, Any]

    @property
    def is_sound(self) -> bool:
        """Whether it passed its checks."""
        return self.mode.converged and bool(self.checks.get("is_reliable", True))


def at_mode(
    sampler: GradientSampler, likelihoods: Sequence[Likelihood], rng: np.random.Generator
) -> tuple[list[Chain], Approximation]:
    """Return the mode as one chain of one draw."""
    objective = _at_start(sampler, likelihoods, rng)

    def find() -> Mode:
        if len(objective.position) > _MOST_DENSE and not sampler.hierarchy.blocks:
            return find_mode_diagonally(objective, objective.position)
        return marginal_mode(objective, sampler.hierarchy, objective.position)

    mode = stage("mode", find)
    draw = _draw_at(sampler, objective.density, objective.moved_to(mode.position), {})
    return [Chain.of_draws([draw])], Approximation(mode, {}, {"found_mode": int(mode.converged)})


def approximate(
    sampler: GradientSampler,
    likelihoods: Sequence[Likelihood],
    draws: int,
    rngs: Sequence[np.random.Generator],
    share: float,
    **running: Any,
) -> tuple[list[Chain], Approximation]:
    """Return independent draws, as one chain for each generator. `running` goes to `run_pieces`.

    Where the importance weights can be trusted, the draws are resampled by them.
    """
    objective = _at_start(sampler, likelihoods, rngs[0])
    mode = stage("mode", lambda: marginal_mode(objective, sampler.hierarchy, objective.position))
    standardised = Standardised(sampler.hierarchy, mode)
    shared = sampler, likelihoods, objective.point, standardised, share
    normals = [rng.normal(size=(draws, len(mode.position))) for rng in rngs]
    chains = run_pieces(_weigh_draws, shared, normals, kept_as="draws", **running)
    log_ratios = np.concatenate([chain.stats.pop("log_weight") for chain in chains])
    is_possible = log_ratios > -np.inf
    if not is_possible.any():
        raise InputError('no draw near the mode has a likelihood; use the method "nuts" or "metropolis"')
    weights = weigh(log_ratios[is_possible])
    log_weights = weights.log if weights.is_reliable else np.zeros(is_possible.sum())
    chosen = np.flatnonzero(is_possible)[resampled(log_weights, len(log_ratios), rngs[0])]
    checks = {
        "found_mode": int(mode.converged),
        "pareto_k": weights.pareto_k,
        "importance_ess": weights.ess,
        "is_reliable": int(weights.is_reliable),
    }
    return _rearranged(chains, chosen), Approximation(mode, _estimates(sampler, objective, standardised), checks)


def _at_start(sampler: GradientSampler, likelihoods: Sequence[Likelihood], rng: np.random.Generator) -> ModelObjective:
    density = Density(sampler.graph, likelihoods)
    return ModelObjective(density, sampler.pullback, sampler.first_point(density, rng))


def _draw_at(sampler: GradientSampler, density: Density, point: Point, stats: dict[str, Any]) -> Chain:
    scores = list(map(Likelihood.by_trajectory, density.likelihoods, sampler.graph(point)[1:]))
    return Chain(sampler.values_at(point), scores, stats | density.failures())


def _weigh_draws(
    shared: tuple[GradientSampler, Sequence[Likelihood], Point, Standardised, float], normals: Floats
) -> Chain:
    sampler, likelihoods, start, standardised, share = shared
    density = Density(sampler.graph, likelihoods)
    objective = ModelObjective(density, sampler.pullback, start)
    draws = []
    for normal in normals:
        position, log_jacobian = standardised.position(normal)
        point = objective.moved_to(position)
        draws.append(
            _draw_at(sampler, density, point, {"log_weight": density(point) + log_jacobian + normal @ normal / 2})
        )
        checkpoint(share / len(normals))
    return Chain.of_draws(draws)


def _rearranged(chains: list[Chain], chosen: np.ndarray) -> list[Chain]:
    """Deal out the chosen draws. Each chain keeps its own count of failures."""
    values, scores, _ = Chain.joined(chains)
    return [
        Chain({name: drawn[part] for name, drawn in values.items()}, [table[part] for table in scores], chain.stats)
        for chain, part in zip(chains, np.split(chosen, len(chains)), strict=True)
    ]


def _estimates(
    sampler: GradientSampler, objective: ModelObjective, standardised: Standardised
) -> dict[str, np.ndarray]:
    """Carry the mode and its errors to each variable's own scale, by the delta method."""
    centre = sampler.values_at(objective.moved_to(standardised.mode.position))
    steps = _DIFFERENCE * np.eye(len(objective.position))
    moved = stacked([sampler.values_at(objective.moved_to(standardised.position(step)[0])) for step in steps])
    errors = {name: np.linalg.norm((moved[name] - 1.0 * centre[name]) / _DIFFERENCE, axis=0) for name in centre}
    return {name: np.array([centre[name], errors[name]]) for name in centre}
