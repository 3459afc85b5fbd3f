"""The sum over a trajectory's segmentations into options, and its adjoint. It knows nothing but per-step terms.

Cundy & Filan (2018, Procedure 1) list the segmentations. The same sum is the forward pass of a hidden Markov model,
whose hidden state is what made the last step: a *column* k for each phase of an option in use, or a primitive action
(`FREE`). With j the phase that precedes k, for each step:

    free        = made[FREE] + Σ_k made[k] · end[k]
    made'[FREE] = free · decide[FREE]
    made'[k]    = (free · decide[k] + made[j] · carry_on[j]) · act[k]

The likelihood is Σ_k made[k], as a record may stop inside an option. `made` [step + 1, column] holds these messages.
Both passes take a span of steps, so trajectories that begin alike can share that beginning.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.semiring import VITERBI, from_probability, plus, ratio, times, zero
from bihrl.model.kernels.simd.generic import fetch, put
from bihrl.model.kernels.tables import Index
from bihrl.model.support.arrays import Floats, Ints

FREE = 0  # the first column


class Terms(NamedTuple):
    """Probabilities [step, column], in some semiring. `decide` may have a last axis of lanes, as `made` then has."""

    decide: NDArray[Any]  # of starting this option; for FREE, of a primitive action that makes the step
    act: Floats  # that the option, in this phase, makes the step
    end: Floats  # that it has ended, if it made the step before
    carry_on: Floats  # that it has not; 0 for FREE


@subroutine
def empty_terms(n_steps: Index, n_columns: int) -> Terms:
    """Allocate terms without lanes."""
    space = np.empty((4, n_steps, n_columns))
    return Terms(space[0], space[1], space[2], space[3])


@inner_loop
def begin(semiring: Index, made: Floats) -> None:
    """Set the first message to that of a trajectory's start, where nothing is running."""
    for k in range(made.shape[1]):
        made[0, k] = from_probability(semiring, 1.0 if k == FREE else 0.0)


@inner_loop
def _free(terms: Terms, t: Index, semiring: Index, made: NDArray[Any]) -> Any:
    free = fetch(made, t, FREE)
    for k in range(FREE + 1, made.shape[1]):
        if terms.end[t, k] != zero(semiring):
            free = plus(semiring, free, times(semiring, fetch(made, t, k), terms.end[t, k]))
    return free


@inner_loop
def forward_pass(terms: Terms, preceding: Ints, first: Index, stop: Index, semiring: Index, made: NDArray[Any]) -> None:
    """Carry the message before step `first` through to that before step `stop`."""
    for t in range(first, stop):
        free = _free(terms, t, semiring, made)
        put(made, t + 1, FREE, times(semiring, free, fetch(terms.decide, t, FREE)))
        for k in range(FREE + 1, len(preceding)):
            if terms.act[t, k] == zero(semiring):
                put(made, t + 1, k, zero(semiring))
                continue
            started = times(semiring, free, fetch(terms.decide, t, k))
            running = times(semiring, fetch(made, t, preceding[k]), terms.carry_on[t, preceding[k]])
            put(made, t + 1, k, times(semiring, plus(semiring, started, running), terms.act[t, k]))


@inner_loop
def total(made: Floats, t: Index, semiring: Index) -> float:
    """Return the probability of the first t steps."""
    found = made[t, FREE]
    for k in range(FREE + 1, made.shape[1]):
        found = plus(semiring, found, made[t, k])
    return found


@inner_loop
def seed(made: Floats, t: Index, semiring: Index, weight: float, by_made: Floats) -> None:
    """Add `weight` times the gradient of log `total` in the log of each message."""
    whole = total(made, t, semiring)
    for k in range(made.shape[1]):
        share = weight * ratio(semiring, made[t, k], whole)
        by_made[t, k] += share
        weight -= share * (semiring == VITERBI)


@inner_loop
def backward_pass(
    terms: Terms, preceding: Ints, first: Index, stop: Index, semiring: Index, made: Floats, by_made: Floats, by: Terms
) -> None:
    """Move `by_made` back to step `first`, and write the gradient in each log term: the posterior that it applied.

    Under `VITERBI` that is 1 along the likeliest segmentation and 0 elsewhere; a primitive action wins a tie.
    """
    is_viterbi = semiring == VITERBI
    for t in range(stop - 1, first - 1, -1):
        free = _free(terms, t, semiring, made)
        deciding = by.decide[t, FREE] = by_made[t + 1, FREE]
        by_made[t + 1, FREE] = 0.0
        for k in range(FREE + 1, len(preceding)):
            by.carry_on[t, k] = 0.0
        for k in range(FREE + 1, len(preceding)):
            acted = by.act[t, k] = by_made[t + 1, k]
            by.decide[t, k] = by_made[t + 1, k] = 0.0
            if acted != 0:
                j, whole = preceding[k], made[t + 1, k]
                started = times(semiring, times(semiring, free, terms.decide[t, k]), terms.act[t, k])
                running = times(semiring, times(semiring, made[t, j], terms.carry_on[t, j]), terms.act[t, k])
                by.decide[t, k] = acted * ratio(semiring, started, whole)
                by.carry_on[t, j] = (acted - is_viterbi * by.decide[t, k]) * ratio(semiring, running, whole)
                deciding += by.decide[t, k]
        share = deciding * ratio(semiring, made[t, FREE], free)
        by_made[t, FREE] += share
        for k in range(FREE + 1, len(preceding)):
            deciding -= is_viterbi * share
            share = by.end[t, k] = deciding * ratio(semiring, times(semiring, made[t, k], terms.end[t, k]), free)
            by_made[t, k] += share + by.carry_on[t, k]
