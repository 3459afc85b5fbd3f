"""The choices of a search: which flat rival, how many skills of each kind, and how strong the priors."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bihrl.inference.discovery import named
from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.fitting import fitted, train
from bihrl.inference.discovery.ingredients import Ingredients
from bihrl.inference.discovery.training_data import TrainingData
from bihrl.model.runtime.store import stage
from bihrl.model.support.arrays import Bools
from bihrl.model.support.failures import ConvergenceError

CLEARLY = 2.0  # standard errors

_FROM_SCRATCH = 400  # updates of Adam
_TO_ADJUST = 120
_GENTLY = 0.5  # Adam's pace, when it adjusts
_SCATTER = 0.3  # of a new learned skill's coefficients, in the units of Adam's rate
_FIRST_LEARNED = 3
_DOUBTFUL = 100  # nats: the rest may make up for a cue whose loss is less
_MOST_RESCALINGS = 3
_MOST_SHARPNESS = 6
_FIRST_ROOT_OF_WEIGHT = 0.3


class Split(NamedTuple):
    """Two parts of the trajectories."""

    is_fitted: Bools
    is_validating: Bools


def first_flat(data: TrainingData, ingredients: Ingredients, is_fitted: Bools) -> Estimate:
    """Fit an agent without skills."""
    start = _indifferent(data, data.flat(ingredients))
    if not np.isfinite(data.scores(start)).all():
        raise ConvergenceError("no rewards that were tried have values; lower the discount, or raise max_sweeps")
    return fitted(data, start, is_fitted)


def with_habits(data: TrainingData, plain: Estimate, split: Split, rng: np.random.Generator) -> Estimate:
    """Give a flat agent the rival's habits, and those of its cues that add anything."""
    richest = fitted(data, data.with_ingredients(plain, data.rivals.richest), split.is_fitted, measure_scale=True)
    return with_best_priors(data, without_idle_cues(data, richest, split.is_fitted), split, rng)


def short_sighted(data: TrainingData, flat: Estimate, is_fitted: Bools) -> Estimate:
    """Return a flat agent with limited foresight, if that is worth its price."""
    if not data.rivals.can_be_short_sighted:
        return flat
    # Rewards and cues that have stood in for limited foresight would be a poor start.
    start = _indifferent(data, data.with_ingredients(flat, data.rivals.richest._replace(is_short_sighted=True)))
    other = without_idle_cues(data, fitted(data, start, is_fitted, measure_scale=True), is_fitted)
    return other if named.merit(data, other, is_fitted) > named.merit(data, flat, is_fitted) else flat


def without_idle_cues(data: TrainingData, estimate: Estimate, is_fitted: Bools) -> Estimate:
    """Drop the rival's cues that are not worth their price, from the weakest up."""
    labels = [label for _, label in data.priors(estimate.ingredients).entries]
    whole = data.scores(estimate)[is_fitted].sum()
    switched_off = {cue: estimate.others * [label != cue for label in labels] for cue in estimate.ingredients.cues}
    losses = {
        cue: whole - data.scores(estimate._replace(others=off))[is_fitted].sum() for cue, off in switched_off.items()
    }
    for cue in sorted((cue for cue in losses if losses[cue] < _DOUBTFUL), key=losses.__getitem__):
        kept = tuple(other for other in estimate.ingredients.cues if other != cue)
        smaller = fitted(data, data.with_ingredients(estimate, estimate.ingredients._replace(cues=kept)), is_fitted)
        if named.merit(data, smaller, is_fitted) >= named.merit(data, estimate, is_fitted):
            estimate = smaller
    return estimate


def _indifferent(data: TrainingData, estimate: Estimate) -> Estimate:
    """Take away an agent's rewards and habits. If it then has no values, give it ever higher costs until it has."""
    centre, sd = data.prior(estimate)
    for sharpness in range(_MOST_SHARPNESS):
        others = centre.others.copy()
        others[0] += sharpness * (sd.others[0] > 0)
        for cost in (0, 2**sharpness):
            estimate = estimate._replace(reward=-cost * (sd.reward > 0).astype(float), others=others)
            if np.isfinite(data.scores(estimate)).all():
                return estimate
    return estimate


def adjusted(data: TrainingData, estimate: Estimate, is_fitted: Bools, rng: np.random.Generator) -> Estimate:
    """Fit again after a small change to the skills, the priors or the data."""
    if estimate.n_learned:
        return train(data, estimate, is_fitted, _TO_ADJUST, rng, _GENTLY)
    return fitted(data, estimate, is_fitted)


def finished(data: TrainingData, estimate: Estimate, rng: np.random.Generator) -> Estimate:
    """Fit the chosen learned skills to all the trajectories, at leisure."""
    return train(data, estimate, np.ones(len(data.lengths), bool), _FROM_SCRATCH, rng, _GENTLY)


def is_better(data: TrainingData, one: Estimate, other: Estimate, split: Split, by: float) -> bool:
    """Say whether `one` predicts the validation part better, by this many standard errors of the difference."""
    gains = data.scores(one)[split.is_validating] - data.scores(other)[split.is_validating]
    if not np.isfinite(gains).all():
        return bool(gains.sum() > 0)
    return bool(gains.sum() > by * gains.std(ddof=1) * math.sqrt(len(gains)))


def with_best_priors(data: TrainingData, estimate: Estimate, split: Split, rng: np.random.Generator) -> Estimate:
    """Halve or double the priors' sds for as long as that helps. A change must be worth a standard error."""
    for factor in (0.5, 2.0) * bool(len(data.size)):
        best = estimate
        for _ in range(_MOST_RESCALINGS):
            other = adjusted(data, best._replace(spread=factor * best.spread), split.is_fitted, rng)
            if not is_better(data, other, best, split, by=1):
                break
            best = other
        if best is not estimate:
            return best
    return estimate


def with_named(data: TrainingData, flat: Estimate, split: Split, most: int, rng: np.random.Generator) -> Estimate:
    """Search for named skills, and drop the weakest for as long as that helps by a standard error.

    Each has paid its price already, and a fifth of the data is too little to confirm them one by one.
    """
    estimate = named.search(data, flat, split.is_fitted, most, rng)
    estimate = _thinned(data, estimate, lambda estimate: range(len(estimate.named)), -1, split, rng)
    return without_idle_cues(data, estimate, split.is_fitted) if estimate.named else flat


def with_learned(data: TrainingData, simpler: Estimate, split: Split, most: int, rng: np.random.Generator) -> Estimate:
    """Add learned skills, if they clearly predict better than the named ones alone.

    Their number doubles up to `most`, as one poor start says little of the next. Then the weakest of the best fit go,
    for as long as they are not missed.
    """
    growing, thinning = rng.spawn(2)
    best = simpler
    count = 0
    while count < most:
        count = min(max(2 * count, _FIRST_LEARNED), most)
        larger = stage("learned", partial(from_scratch, data, simpler, count, split.is_fitted, *growing.spawn(1)))
        if is_better(data, larger, best, split, by=0):
            best = larger
        if best is simpler:
            return simpler
    best = with_best_priors(data, best, split, thinning)
    best = _thinned(data, best, lambda estimate: range(len(estimate.named), estimate.n_skills), 1, split, thinning)
    if not best.n_learned or not is_better(data, best, simpler, split, by=CLEARLY):
        return simpler
    return without_idle_named(data, best, split.is_fitted, thinning)


def afresh(
    data: TrainingData, flat: Estimate, like: Estimate, is_fitted: Bools, most_named: int, rng: np.random.Generator
) -> Estimate:
    """Search for named skills, and fit them with as many learned ones as `like` has, under its priors.

    Learned skills have already shown that the agent is not flat. Beside them, a named one need only pay its price.
    """
    found = named.search(data, flat, is_fitted, most_named, rng, must_lead=not like.n_learned) if most_named else flat
    if not like.n_learned:
        return found
    found = from_scratch(data, found._replace(spread=like.spread), like.n_learned, is_fitted, rng)
    return without_idle_named(data, found, is_fitted, rng)


def from_scratch(
    data: TrainingData, simpler: Estimate, count: int, is_fitted: Bools, rng: np.random.Generator
) -> Estimate:
    """Give an agent this many random learned skills, and fit it afresh.

    Rewards and habits that have stood in for the skills would keep them from ever being chosen.
    """
    start = simpler._replace(log_weight=np.zeros(count), own=np.zeros((count, simpler.own.shape[1])))
    centre, sd = data.prior(start)
    own = centre.own + _SCATTER * sd.own.clip(max=1) * rng.normal(size=start.own.shape)
    root_weight = np.full(len(start.named), _FIRST_ROOT_OF_WEIGHT)
    start = _indifferent(data, start._replace(root_weight=root_weight, log_weight=centre.log_weight, own=own))
    return train(data, start, is_fitted, _FROM_SCRATCH, rng)


def without_idle_named(data: TrainingData, estimate: Estimate, is_fitted: Bools, rng: np.random.Generator) -> Estimate:
    """Drop the named skills that only stood in for learned ones."""
    losses = data.losses(estimate, range(len(estimate.named)), is_fitted)
    idle = np.flatnonzero(losses < named.prices(data, estimate, is_fitted)).tolist()
    return adjusted(data, estimate.without(idle), is_fitted, rng) if idle else estimate


def _thinned(
    data: TrainingData,
    estimate: Estimate,
    skills_of: Callable[[Estimate], range],
    margin: float,
    split: Split,
    rng: np.random.Generator,
) -> Estimate:
    """Drop the weakest of some skills, until the best so far predicts better by `margin` standard errors."""
    best = estimate
    while skills := skills_of(estimate):
        weakest = skills[data.losses(estimate, skills, split.is_fitted).argmin()]
        smaller = adjusted(data, estimate.without([weakest]), split.is_fitted, rng)
        if is_better(data, best, smaller, split, by=margin):
            break
        estimate = smaller
        best = smaller if is_better(data, smaller, best, split, by=0) else best
    return estimate
