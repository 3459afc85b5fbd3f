"""A Gibbs step among candidate rows, for all the members of a population at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bihrl.inference.mcmc.populations import Population
from bihrl.inference.mcmc.steps.random_walk import Block, Directions, walk
from bihrl.inference.mcmc.steps.step import Tuning
from bihrl.inference.objective.density import Density, Point
from bihrl.model.support.arrays import Bools, Floats

_PARENT_SWEEPS = 3
_LEAST_IN_DOUBT = 3  # members; fewer do not hold their parents back


class Choice(NamedTuple):
    """The outcome of `choose`."""

    point: Point
    has_moved: Bools  # [member]
    is_accepted: Bools  # [sweep, 1, direction], of the parents' steps


def choose(
    rng: np.random.Generator,
    density: Density,
    point: Point,
    population: Population,
    others: Sequence[Floats],
    log_weights: Floats,
    parents: tuple[Block, Directions] | None = None,
) -> Choice:
    """Let each member keep its row, or take one of `others`, which are each [member, column].

    `log_weights` [candidate, member], with the present row first, is the log probability of having drawn the other
    candidates had that one been the present row, up to a constant (Tjelmeland 2004). It is −inf for no candidate.

    A rate in the population, and whether each member has the skill, would hold each other back. So once every
    candidate's likelihood is known, such `parents` are moved with the choice summed out, which needs no planning.
    """
    is_offered = log_weights > -np.inf
    n_in_doubt = is_offered[1:].any(axis=0).sum()
    is_accepted = np.zeros((0, 1, 1), bool)
    if not n_in_doubt:
        return Choice(point, np.zeros(population.size, bool), is_accepted)
    if not (parents and len(parents[0].place)) or n_in_doubt < _LEAST_IN_DOUBT:
        parents = None  # so what the prior rules out stays ruled out, and need not be scored
        is_offered[1:] &= [
            population.log_priors(point | population.values_of(each, point))[0] > -np.inf for each in others
        ]
    present = population.read(point)
    rows = np.where(is_offered[..., None], [present, *others], present)
    candidates = [population.values_of(each, point) for each in rows]
    log_likelihoods = np.array([population.reported_log_likelihoods(density, point | each) for each in candidates])
    fixed = np.where(is_offered, log_weights + log_likelihoods, -np.inf)

    def log_priors(point: Point) -> tuple[Floats, float]:
        by_member, rest = zip(*[population.log_priors(point | each) for each in candidates], strict=True)
        return np.array(by_member), rest[0]

    def summed_out(point: Point) -> float:
        by_member, rest = log_priors(point)
        return rest + np.logaddexp.reduce(by_member + fixed).sum()

    # Each member's choice is held as a quantile of its candidates, in a random order. Moving that on by a half leaves
    # the present row as often as can be: for two candidates, it is Metropolis's rule (Suwa & Todo 2010; Neal 2024).
    members = np.arange(population.size)
    order = rng.random(fixed.shape).argsort(axis=0)
    priors = log_priors(point)[0]
    bounds = _quantiles((priors + fixed)[order, members])
    place = order.argmin(axis=0)
    quantile = (rng.uniform(bounds[place, members], bounds[place + 1, members]) + 0.5) % 1
    if parents:
        with np.errstate(invalid="ignore"):  # a NaN is rejected
            point, _, is_accepted = walk(rng, summed_out, point, *parents, _PARENT_SWEEPS)
        priors = log_priors(point)[0]
        bounds = _quantiles((priors + fixed)[order, members])
    chosen = order[(bounds[1:] <= quantile).sum(axis=0), members]
    point = point | population.values_of(rows[chosen, members], point)
    population.require_independence(density, point, (priors + log_likelihoods)[chosen, members])
    return Choice(point, chosen > 0, is_accepted)


def adapt_parents(block: Block, directions: Directions, point: Point, choice: Choice, tuning: Tuning) -> Directions:
    """Tune the proposal for the parents that `choose` moves, if there are any."""
    return directions.adapted(block.read(point), choice.is_accepted, tuning) if len(block.place) else directions


def _quantiles(log_weights: Floats) -> Floats:
    """Return [candidate + 1, member], the cumulative probabilities from 0 to 1."""
    totals = np.exp(log_weights - log_weights.max(axis=0)).cumsum(axis=0)
    return np.vstack([np.zeros(totals.shape[1]), totals / totals[-1]])
