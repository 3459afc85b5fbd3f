"""A whole discovery: one search that makes every choice, restarts on resamples, and last fits to all trajectories."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from bihrl.inference.discovery import named, selection
from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.evidence import Evidence
from bihrl.inference.discovery.selection import CLEARLY, Split, adjusted, is_better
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
    with_habits: Estimate
    with_named: Estimate
    with_learned: Estimate


class Found(NamedTuple):
    """What a discovery ends with."""

    is_validating: Bools  # [trajectory]
    validated: Ladder  # fitted to the others
    final: Ladder  # fitted to all
    recurrences: Floats  # [skill], in how many of the other searches it was found too


def find_skills(
    evidence: Evidence, limits: Limits, rng: np.random.Generator, say: Callable[[str], None], executor: Executor | None
) -> Found:
    """Run a discovery, and `say` how it goes."""
    n_trajectories = len(evidence.lengths)
    is_validating = rng.permutation(n_trajectories) < _VALIDATING * n_trajectories
    split = Split(~is_validating, is_validating)
    rngs = iter(rng.spawn(3 + limits.starts))

    def step(name: str, work: Callable[[np.random.Generator], Estimate]) -> Estimate:
        own_rng = next(rngs)
        found = stage(name, lambda: work(own_rng))
        loss = -evidence.scores(found)[is_validating].sum() / max(evidence.lengths[is_validating].sum(), 1)
        say(f"{name}: {len(found.named)} named and {found.n_learned} learned, {loss:.4f} nats a step in validation")
        return found

    flat = selection.first_flat(evidence.memoryless(), split.is_fitted)
    with_habits = with_named = step("Rewards and habits", lambda rng: _with_habits(evidence, split, rng))
    if limits.named:
        with_named = step(
            "Named skills", lambda rng: selection.with_named(evidence, with_habits, split, limits.named, rng)
        )
    best = with_named
    if limits.learned:
        best = step(
            "Learned skills", lambda rng: selection.with_learned(evidence, with_named, split, limits.learned, rng)
        )

    restarts = run_pieces(
        _restart,
        (evidence, Ladder(flat, with_habits, with_named, best), split, limits.named),
        [next(rngs) for _ in range(limits.starts - 1)],
        executor=executor,
        kept_as="restart",
    )
    searches = [best, *(on_resample for on_resample, _ in restarts)]
    winner = 0
    for number, (_, rival) in enumerate(restarts, start=1):
        if is_better(evidence, rival, best, split, by=CLEARLY):
            best, winner = rival, number
    del searches[winner]
    validated = Ladder(flat, with_habits, with_named if best.n_learned else best, best)

    everything = np.ones(n_trajectories, bool)
    own_rng = next(rngs)
    flat = adjusted(evidence.memoryless(), flat, everything, own_rng)
    with_habits, with_named = (adjusted(evidence, rung, everything, own_rng) for rung in validated[1:3])
    best = selection.finished(evidence, best, own_rng) if best.n_learned else with_named
    final = Ladder(flat, with_habits, with_named, best)
    return Found(is_validating, validated, final, _recurrences(evidence, final.with_learned, searches))


def _with_habits(evidence: Evidence, split: Split, rng: np.random.Generator) -> Estimate:
    return selection.with_best_priors(evidence, selection.first_flat(evidence, split.is_fitted), split, rng)


def _restart(shared: tuple[Evidence, Ladder, Split, int], rng: np.random.Generator) -> tuple[Estimate, Estimate]:
    """Search afresh on a resample, with the first search's priors and its number of learned skills.

    Return what that finds, and the same skills fitted as the first search's were.
    """
    evidence, first, split, most_named = shared
    chosen = rng.permutation(np.flatnonzero(split.is_fitted))[: round(_RESAMPLED * len(split.is_fitted))]
    is_resampled = np.isin(np.arange(len(split.is_fitted)), chosen)
    found = adjusted(evidence, first.with_habits, is_resampled, rng)
    if most_named:
        found = named.search(evidence, found, is_resampled, most_named, rng)
    if count := first.with_learned.n_learned:
        found = found._replace(spread=first.with_learned.spread)
        found = selection.from_scratch(evidence, found, count, is_resampled, rng)
        found = selection.without_idle_named(evidence, found, is_resampled, rng)
    return found, adjusted(evidence, found, split.is_fitted, rng)


def _recurrences(evidence: Evidence, best: Estimate, others: list[Estimate]) -> Floats:
    """Count the searches that found each named skill by name, and a like skill for each learned one."""
    counts = np.zeros(best.n_skills)
    n_named = len(best.named)
    acting = _standardised(evidence.acting(best)[:, n_named:])
    for other in others:
        names = {skill.name for skill in other.named}
        counts[:n_named] += [skill.name in names for skill in best.named]
        counts[n_named:] += (acting.T @ _standardised(evidence.acting(other)) >= _ALIKE).any(axis=1)
    return counts


def _standardised(columns: Floats) -> Floats:
    centred = columns - columns.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=0).clip(np.finfo(float).tiny)
