"""Choices that are made on the validation part: how many skills of each kind, and how strong the priors."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bihrl.inference.discovery import named
from bihrl.inference.discovery.estimate import BETA, LAPSE, Estimate
from bihrl.inference.discovery.evidence import Evidence
from bihrl.inference.discovery.optimisers import maximise, train
from bihrl.model.runtime.store import stage
from bihrl.model.support.arrays import Bools
from bihrl.model.support.failures import ConvergenceError

CLEARLY = 2.0  # standard errors

_FROM_SCRATCH = 400  # updates of Adam
_TO_ADJUST = 120
_GENTLY = 0.5  # Adam's pace, when it adjusts
_SCATTER = 0.3  # of a new learned skill's coefficients, in the units of Adam's rate
_FIRST_LEARNED = 3
_FIRST_ROOT_OF_LAPSE = 0.1  # at 0 it has no slope
_MOST_RESCALINGS = 3
_MOST_SHARPNESS = 6
_FIRST_ROOT_OF_WEIGHT = 0.3


class Split(NamedTuple):
    """Two parts of the trajectories."""

    is_fitted: Bools
    is_validating: Bools


def first_flat(evidence: Evidence, is_fitted: Bools) -> Estimate:
    """Fit an agent without skills."""
    start = _indifferent(evidence, Estimate.flat(len(evidence.size)))
    if not np.isfinite(evidence.scores(start)).all():
        raise ConvergenceError("no rewards that were tried have values; lower the discount, or raise max_sweeps")
    return maximise(evidence, start, is_fitted)


def _indifferent(evidence: Evidence, estimate: Estimate) -> Estimate:
    """Take away an agent's rewards and habits. If it then has no values, give it ever higher costs until it has."""
    _, width = evidence.prior(estimate)
    scalars = np.zeros(len(estimate.scalars))
    scalars[LAPSE] = _FIRST_ROOT_OF_LAPSE * ("lapse" in evidence.habits)
    for sharpness in range(_MOST_SHARPNESS):
        scalars[BETA] = sharpness * (width.scalars[BETA] > 0)
        for cost in (0, 2**sharpness):
            estimate = estimate._replace(reward=-cost * (width.reward > 0).astype(float), scalars=scalars)
            if np.isfinite(evidence.scores(estimate)).all():
                return estimate
    return estimate


def adjusted(evidence: Evidence, estimate: Estimate, is_fitted: Bools, rng: np.random.Generator) -> Estimate:
    """Fit again after a small change to the skills, the priors or the data."""
    if estimate.n_learned:
        return train(evidence, estimate, is_fitted, _TO_ADJUST, rng, _GENTLY)
    return maximise(evidence, estimate, is_fitted)


def finished(evidence: Evidence, estimate: Estimate, rng: np.random.Generator) -> Estimate:
    """Fit the chosen learned skills to all the trajectories, at leisure."""
    return train(evidence, estimate, np.ones(len(evidence.lengths), bool), _FROM_SCRATCH, rng, _GENTLY)


def is_better(evidence: Evidence, one: Estimate, other: Estimate, split: Split, by: float) -> bool:
    """Say whether `one` predicts the validation part better, by this many standard errors of the difference."""
    gains = evidence.scores(one)[split.is_validating] - evidence.scores(other)[split.is_validating]
    if not np.isfinite(gains).all():
        return bool(gains.sum() > 0)
    return bool(gains.sum() > by * gains.std(ddof=1) * math.sqrt(len(gains)))


def with_best_priors(evidence: Evidence, estimate: Estimate, split: Split, rng: np.random.Generator) -> Estimate:
    """Halve or double the priors' widths for as long as that helps. A change must be worth a standard error."""
    for factor in (0.5, 2.0) * bool(len(evidence.size)):
        best = estimate
        for _ in range(_MOST_RESCALINGS):
            other = adjusted(evidence, best._replace(spread=factor * best.spread), split.is_fitted, rng)
            if not is_better(evidence, other, best, split, by=1):
                break
            best = other
        if best is not estimate:
            return best
    return estimate


def with_named(evidence: Evidence, flat: Estimate, split: Split, most: int, rng: np.random.Generator) -> Estimate:
    """Search for named skills, and drop the weakest for as long as that helps by a standard error.

    Each has paid its price already, and a fifth of the data is too little to confirm them one by one.
    """
    estimate = named.search(evidence, flat, split.is_fitted, most, rng)
    estimate = _thinned(evidence, estimate, lambda estimate: range(len(estimate.named)), -1, split, rng)
    return estimate if estimate.named else flat


def with_learned(evidence: Evidence, simpler: Estimate, split: Split, most: int, rng: np.random.Generator) -> Estimate:
    """Add learned skills, if they clearly predict better than the named ones alone.

    Their number doubles up to `most`, as one poor start says little of the next. Then the weakest of the best fit go,
    for as long as they are not missed.
    """
    growing, thinning = rng.spawn(2)
    best = simpler
    count = 0
    while count < most:
        count = min(max(2 * count, _FIRST_LEARNED), most)
        larger = stage("learned", partial(from_scratch, evidence, simpler, count, split.is_fitted, *growing.spawn(1)))
        if is_better(evidence, larger, best, split, by=0):
            best = larger
        if best is simpler:
            return simpler
    best = with_best_priors(evidence, best, split, thinning)
    best = _thinned(evidence, best, lambda estimate: range(len(estimate.named), estimate.n_skills), 1, split, thinning)
    if not best.n_learned or not is_better(evidence, best, simpler, split, by=CLEARLY):
        return simpler
    return without_idle_named(evidence, best, split.is_fitted, thinning)


def from_scratch(
    evidence: Evidence, simpler: Estimate, count: int, is_fitted: Bools, rng: np.random.Generator
) -> Estimate:
    """Give an agent this many random learned skills, and fit it afresh.

    Rewards and habits that have stood in for the skills would keep them from ever being chosen.
    """
    start = simpler._replace(log_weight=np.zeros(count), own=np.zeros((count, simpler.own.shape[1])))
    centre, width = evidence.prior(start)
    own = centre.own + _SCATTER * width.own.clip(max=1) * rng.normal(size=start.own.shape)
    root_weight = np.full(len(start.named), _FIRST_ROOT_OF_WEIGHT)
    start = _indifferent(evidence, start._replace(root_weight=root_weight, log_weight=centre.log_weight, own=own))
    return train(evidence, start, is_fitted, _FROM_SCRATCH, rng)


def without_idle_named(evidence: Evidence, estimate: Estimate, is_fitted: Bools, rng: np.random.Generator) -> Estimate:
    """Drop the named skills that only stood in for learned ones."""
    losses = evidence.losses(estimate, range(len(estimate.named)), is_fitted)
    idle = np.flatnonzero(losses < named.prices(evidence, estimate, is_fitted)).tolist()
    return adjusted(evidence, estimate.without(idle), is_fitted, rng) if idle else estimate


def _thinned(
    evidence: Evidence,
    estimate: Estimate,
    skills_of: Callable[[Estimate], range],
    margin: float,
    split: Split,
    rng: np.random.Generator,
) -> Estimate:
    """Drop the weakest of some skills, until the best so far predicts better by `margin` standard errors."""
    best = estimate
    while skills := skills_of(estimate):
        weakest = skills[evidence.losses(estimate, skills, split.is_fitted).argmin()]
        smaller = adjusted(evidence, estimate.without([weakest]), split.is_fitted, rng)
        if is_better(evidence, best, smaller, split, by=margin):
            break
        estimate = smaller
        best = smaller if is_better(evidence, smaller, best, split, by=0) else best
    return estimate
