"""A whole discovery: one search that makes every choice, restarts on resamples, and last fits to all trajectories."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np

from bihrl.inference.discovery import selection
from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.ingredients import Ingredients
from bihrl.inference.discovery.selection import CLEARLY, Split, adjusted, is_better
from bihrl.inference.discovery.training_data import TrainingData
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.runtime.store import stage
from bihrl.model.support.arrays import Bools, Floats

LEAST_TRAJECTORIES = 10
_VALIDATING = 0.2
_RESAMPLED = 0.5  # of all trajectories
_ALIKE = 0.7  # the correlation of two learned skills' shares of the steps, for one to be the other again


class Limits(NamedTuple):
    """The most skills of each kind, and how many searches to make."""

    named: int
    learned: int
    starts: int


class Ladder(NamedTuple):
    """Ever richer agents. A rung that added nothing is the same as the one before."""

    flat: Estimate
    with_habits: Estimate  # the strongest flat rival
    with_named: Estimate
    with_learned: Estimate


class Found(NamedTuple):
    """What a discovery ends with."""

    is_validating: Bools  # [trajectory]
    validated: Ladder  # fitted to the others
    final: Ladder  # fitted to all
    recurrences: Floats  # [skill], in how many of the other searches it was found too


def find_skills(
    data: TrainingData, limits: Limits, rng: np.random.Generator, say: Callable[[str], None], executor: Executor | None
) -> Found:
    """Run a discovery, and `say` how it goes."""
    n_trajectories = len(data.lengths)
    is_validating = rng.permutation(n_trajectories) < _VALIDATING * n_trajectories
    split = Split(~is_validating, is_validating)
    rngs = iter(rng.spawn(6 + limits.starts))

    def step(name: str, work: Callable[[np.random.Generator], Estimate]) -> Estimate:
        own_rng = next(rngs)
        found = stage(name, lambda: work(own_rng))
        loss = -data.scores(found)[is_validating].sum() / max(data.lengths[is_validating].sum(), 1)
        say(f"{name}: {len(found.named)} named and {found.n_learned} learned, {loss:.4f} nats a step in validation")
        return found

    def add_named(name: str, rival: Estimate) -> Estimate:
        return step(name, partial(selection.with_named, data, rival, split, limits.named)) if limits.named else rival

    flat = selection.first_flat(data, Ingredients(), split.is_fitted)
    far_sighted = step("Rewards, habits and cues", partial(selection.with_habits, data, flat, split))
    with_habits = step(
        "The strongest flat rival", lambda _: selection.short_sighted(data, far_sighted, split.is_fitted)
    )
    best = with_named = add_named("Named skills", far_sighted)
    if limits.learned:
        best = step("Learned skills", partial(selection.with_learned, data, with_named, split, limits.learned))
    if best.n_learned and limits.named and not with_named.named:  # some may matter only beside the learned ones
        again = partial(selection.afresh, data, far_sighted, best, split.is_fitted, limits.named)
        other = step("Named skills, beside the learned", again)
        best = other if other.named and is_better(data, other, best, split, by=0) else best
    if with_habits.ingredients.is_short_sighted:  # for which those skills may only have stood in
        other = add_named("Named skills, with limited foresight", with_habits)
        if not best.n_skills or not is_better(data, best, other, split, by=CLEARLY * (best.n_skills > other.n_skills)):
            best = with_named = other

    restarts = run_pieces(
        _restart,
        (data, Ladder(flat, with_habits, with_named, best), split, limits.named),
        [next(rngs) for _ in range(limits.starts - 1)],
        executor=executor,
        kept_as="restart",
    )
    searches = [best, *(on_resample for on_resample, _ in restarts)]
    winner = 0
    for number, (_, rival) in enumerate(restarts, start=1):
        if is_better(data, rival, best, split, by=CLEARLY):
            best, winner = rival, number
    del searches[winner]
    validated = Ladder(flat, with_habits, with_named if best.n_learned else best, best)

    everything = np.ones(n_trajectories, bool)
    own_rng = next(rngs)
    flat, with_habits, with_named = (adjusted(data, rung, everything, own_rng) for rung in validated[:3])
    best = selection.finished(data, best, own_rng) if best.n_learned else with_named
    final = Ladder(flat, with_habits, with_named, best)
    return Found(is_validating, validated, final, _recurrences(data, final.with_learned, searches))


def _restart(shared: tuple[TrainingData, Ladder, Split, int], rng: np.random.Generator) -> tuple[Estimate, Estimate]:
    """Search afresh on a resample, with the first search's priors and its number of learned skills.

    Return what that finds, and the same skills fitted as the first search's were.
    """
    data, first, split, most_named = shared
    chosen = rng.permutation(np.flatnonzero(split.is_fitted))[: round(_RESAMPLED * len(split.is_fitted))]
    is_resampled = np.isin(np.arange(len(split.is_fitted)), chosen)
    planning = first.with_habits.ingredients._replace(is_short_sighted=first.with_learned.ingredients.is_short_sighted)
    found = adjusted(data, data.with_ingredients(first.with_habits, planning), is_resampled, rng)
    found = selection.afresh(data, found, first.with_learned, is_resampled, most_named, rng)
    return found, adjusted(data, found, split.is_fitted, rng)


def _recurrences(data: TrainingData, best: Estimate, others: list[Estimate]) -> Floats:
    """Count the searches that found each named skill by name, and a like skill for each learned one."""
    counts = np.zeros(best.n_skills)
    n_named = len(best.named)
    acting = _standardised(data.acting(best)[:, n_named:])
    for other in others:
        names = {skill.name for skill in other.named}
        counts[:n_named] += [skill.name in names for skill in best.named]
        counts[n_named:] += (acting.T @ _standardised(data.acting(other)) >= _ALIKE).any(axis=1)
    return counts


def _standardised(columns: Floats) -> Floats:
    centred = columns - columns.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=0).clip(np.finfo(float).tiny)
