"""Laplace's approximation: a Gaussian at the mode, whose draws are checked and corrected by importance sampling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bihrl.inference.mcmc.chain_log import Chain, stacked
from bihrl.inference.mcmc.nuts import GradientSampler
from bihrl.inference.objective.density import Density, Likelihood, Point
from bihrl.inference.objective.gradient import Surface
from bihrl.inference.objective.importance import resampled, weigh
from bihrl.inference.objective.peak import Peak, find_peak
from bihrl.model.runtime.parallel import checkpoint, run_pieces
from bihrl.model.runtime.store import stage
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError

_NUDGE = 1e-3  # standard errors, for the slopes of the variables' own scales


class Approximation(NamedTuple):
    """What Laplace's method gives beside its draws."""

    estimates: dict[str, np.ndarray]  # of each variable, [(mode, standard error), ...]
    checks: dict[str, Any]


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
    density = Density(sampler.graph, likelihoods)
    surface = Surface(density, sampler.pullback, sampler.first_point(density, rngs[0]))
    peak = stage("peak", lambda: find_peak(surface))
    shared = sampler, likelihoods, surface.point, peak, share
    normals = [rng.normal(size=(draws, len(peak.position))) for rng in rngs]
    chains = run_pieces(_weigh_draws, shared, normals, kept_as="draws", **running)
    log_ratios = np.concatenate([chain.stats.pop("log_weight") for chain in chains])
    is_possible = log_ratios > -np.inf
    if not is_possible.any():
        raise InputError('no draw near the mode has a likelihood; use the method "nuts" or "metropolis"')
    weights = weigh(log_ratios[is_possible])
    log_weights = weights.log if weights.is_reliable else np.zeros(is_possible.sum())
    chosen = np.flatnonzero(is_possible)[resampled(log_weights, len(log_ratios), rngs[0])]
    checks = {
        "found_mode": int(peak.converged),
        "pareto_k": weights.pareto_k,
        "importance_ess": weights.ess,
        "is_reliable": int(weights.is_reliable),
    }
    return _rearranged(chains, chosen), Approximation(_estimates(sampler, surface, peak), checks)


def _weigh_draws(shared: tuple[GradientSampler, Sequence[Likelihood], Point, Peak, float], normals: Floats) -> Chain:
    sampler, likelihoods, start, peak, share = shared
    density = Density(sampler.graph, likelihoods)
    surface = Surface(density, sampler.pullback, start)
    draws = []
    for normal in normals:
        point = surface.moved_to(peak.position + peak.root @ normal)
        stats = {"log_weight": density(point) + normal @ normal / 2} | density.failures()
        scores = list(map(Likelihood.by_trajectory, likelihoods, sampler.graph(point)[1:]))
        draws.append(Chain(sampler.values_at(point), scores, stats))
        checkpoint(share / len(normals))
    return Chain.of_draws(draws)


def _rearranged(chains: list[Chain], chosen: np.ndarray) -> list[Chain]:
    """Deal out the chosen draws. Each chain keeps its own count of failures."""
    values, scores, _ = Chain.joined(chains)
    return [
        Chain({name: drawn[part] for name, drawn in values.items()}, [table[part] for table in scores], chain.stats)
        for chain, part in zip(chains, np.split(chosen, len(chains)), strict=True)
    ]


def _estimates(sampler: GradientSampler, surface: Surface, peak: Peak) -> dict[str, np.ndarray]:
    """Carry the mode and its errors to each variable's own scale, by the delta method."""
    mode = sampler.values_at(surface.moved_to(peak.position))
    nudged = stacked([sampler.values_at(surface.moved_to(peak.position + _NUDGE * step)) for step in peak.root.T])
    errors = {name: np.linalg.norm((nudged[name] - 1.0 * mode[name]) / _NUDGE, axis=0) for name in mode}
    return {name: np.array([mode[name], errors[name]]) for name in mode}
