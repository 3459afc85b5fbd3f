"""The search for subgoals and sequences: grow by the gradients in their weights near 0, fit together, and prune."""

import math

import numpy as np

from bihrl.inference.discovery import proposals
from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.fitting import fitted
from bihrl.inference.discovery.training_data import TrainingData
from bihrl.inference.results.totals import Total, clusters_of
from bihrl.model.options.named import Named
from bihrl.model.support.arrays import Bools, Floats

_MOST_ROUNDS = 8
_WORTH_ANOTHER_ROUND = 1e-3  # nats a step
# Near 0, one lucky stretch of steps can make a gradient. Further out it cannot, but candidates crowd one another.
_TRIAL_WEIGHTS = (1e-3, 0.02)
_FIRST_WEIGHT = 0.03
_SCORED_AT_A_TIME = 160
_MOST_SUBGOALS = 4  # that are tried from one ranking
_MOST_SEQUENCES = 2
_SHORT_LENGTHS = 4
_NEGLIGIBLE = 0.3  # of its price: those that add less go without a trial
_DOUBTFUL = 6  # times its price: the others may make up for a skill that adds less


def search(
    data: TrainingData, flat: Estimate, is_fitted: Bools, most: int, rng: np.random.Generator, *, must_lead: bool = True
) -> Estimate:
    """Return an agent with up to `most` named skills, each of which adds more than its price to the likelihood."""
    subgoals = proposals.subgoals(data, is_fitted)
    estimate = flat
    best = merit(data, flat, is_fitted)
    for _ in range(_MOST_ROUNDS):
        sequences = proposals.surprising_runs(data, estimate, is_fitted, rng) + proposals.edited_sequences(estimate)
        retied = proposals.with_seen_ties(data, estimate, is_fitted)
        pool = [skill for skill in dict.fromkeys(subgoals + sequences + retied) if skill not in estimate.named]
        rankings = [_by_gradient(data, estimate, pool, weight, is_fitted) for weight in _TRIAL_WEIGHTS]
        tried = list(dict.fromkeys(skill for ranked in rankings for skill in _shortlist(ranked)))
        if not tried:
            break
        grown = fitted(data, estimate.with_named(tried, _FIRST_WEIGHT), is_fitted)
        grown = _pruned(data, grown, is_fitted, most)
        reached = merit(data, grown, is_fitted)
        if not reached > best or set(grown.named) == set(estimate.named):
            break
        estimate, gain, best = grown, reached - best, reached
        if gain < _WORTH_ANOTHER_ROUND * data.lengths[is_fitted].sum():
            break
    return _without_mimicked(data, estimate, is_fitted, must_lead)


def prices(data: TrainingData, estimate: Estimate, is_fitted: Bools) -> Floats:
    """Return the nats that it takes to state each named skill, and its weight as closely as the data tell it."""
    base = data.problem.bases[0]
    for_state = math.log(len(base.states))
    for_action = math.log(len(base.pairs.state) / base.has_actions.sum())
    for_first_action = math.log(len(base.actions))

    def price(skill: Named) -> float:
        if skill.is_sequence:
            return for_first_action + (len(skill.actions) - 1) * for_action
        return for_state + (for_action if skill.actions else 0)

    return _price_of_number(data, is_fitted) + np.array([price(skill) for skill in estimate.named])


def merit(data: TrainingData, estimate: Estimate, is_fitted: Bools) -> float:
    """Return the log-likelihood less the prices of the named skills and of the other parameters (Rissanen 1978)."""
    price = prices(data, estimate, is_fitted).sum() + len(estimate.others) * _price_of_number(data, is_fitted)
    return data.scores(estimate)[is_fitted].sum() - price


def _price_of_number(data: TrainingData, is_fitted: Bools) -> float:
    return math.log(data.lengths[is_fitted].sum()) / 2


def _by_gradient(
    data: TrainingData, estimate: Estimate, pool: list[Named], weight: float, is_fitted: Bools
) -> list[Named]:
    """Return the candidates whose weights would rise from there, the steepest first. One gradient scores many."""
    ascent: dict[Named, float] = {}
    for first in range(0, len(pool), _SCORED_AT_A_TIME):
        some = pool[first : first + _SCORED_AT_A_TIME]
        _, gradient = data.total_and_gradient(estimate.with_named(some, weight), is_fitted)
        ascent |= zip(some, gradient.root_weight[len(estimate.named) :], strict=True)
    return sorted((skill for skill in pool if ascent[skill] > 0), key=lambda skill: -ascent[skill])


def _shortlist(ranked: list[Named]) -> list[Named]:
    """Take the first few of each kind.

    Two short sequences in a row have a steeper gradient than either, so each short length has a place of its own.
    """
    subgoals = [skill for skill in ranked if not skill.actions]
    retied = [skill for skill in ranked if skill.actions and not skill.is_sequence]
    sequences = [skill for skill in ranked if skill.is_sequence]
    first_by_length = {len(skill.actions): skill for skill in reversed(sequences)}
    short = [first_by_length[length] for length in sorted(first_by_length)[:_SHORT_LENGTHS]]
    return subgoals[:_MOST_SUBGOALS] + retied[:_MOST_SUBGOALS] + sequences[:_MOST_SEQUENCES] + short


def _without_mimicked(data: TrainingData, estimate: Estimate, is_fitted: Bools, must_lead: bool) -> Estimate:
    """Drop the skills that a flat mind imitates: each must pay beside its mimics, and all may have to lead clearly.

    The prices take steps to be independent. So the lead is judged over subjects, whose own ways may pass for a skill.
    """
    if not estimate.named:
        return estimate
    wider, start = data.with_mimics(estimate)
    twin = _pruned(wider, fitted(wider, start, is_fitted), is_fitted, len(estimate.named))
    flat = fitted(wider, twin.without(range(len(twin.named))), is_fitted)
    _, subject = np.unique(data.encoded.subject[is_fitted], return_inverse=True)
    lead = Total.of((wider.scores(twin) - wider.scores(flat))[is_fitted], clusters_of(subject))
    kept = twin.named if lead.is_clear or not must_lead else ()
    dropped = [at for at, skill in enumerate(estimate.named) if skill not in kept]
    return fitted(data, estimate.without(dropped), is_fitted) if dropped else estimate


def _pruned(data: TrainingData, estimate: Estimate, is_fitted: Bools, most: int) -> Estimate:
    """Drop skills until each is worth its price, no target has two, and there are no more than `most`."""
    confirmed = set[Named]()
    while estimate.named:
        named = estimate.named
        worth = data.losses(estimate, range(len(named)), is_fitted) / prices(data, estimate, is_fitted)
        strongest = {named[number].name: number for number in np.argsort(worth)}
        ranked = [number for number in np.argsort(-worth) if strongest[named[number].name] == number]
        # Two skills that explain the same steps both seem negligible, so no more than half go at once.
        n_worthy = int((worth[ranked] >= _NEGLIGIBLE).sum())
        kept = ranked[: max(n_worthy, len(ranked) // 2)][:most]
        if len(kept) < len(named):
            estimate = fitted(data, estimate.without(np.setdiff1d(range(len(named)), kept).tolist()), is_fitted)
            continue
        reached = merit(data, estimate, is_fitted)
        for number in reversed(ranked):
            if worth[number] < _DOUBTFUL and named[number] not in confirmed:
                smaller = fitted(data, estimate.without([number]), is_fitted)
                if merit(data, smaller, is_fitted) >= reached:
                    estimate = smaller
                    break
                confirmed.add(named[number])
        else:
            break
    return estimate
