"""The sum over a trajectory's segmentations into options, and its adjoint. It knows nothing but per-step log terms.

Cundy & Filan (2018, Procedure 1) list the segmentations. The same sum is the forward pass of a hidden Markov model,
whose hidden state is what is running: a *column* k for each phase of an option in use, or nothing (`FREE`). In
probabilities, for each step:

    acted[k]            = (ready[k] + ready[FREE] · decide[k]) · act[k]
    ready'[FREE]        = ready[FREE] · decide[FREE] + Σ_k acted[k] · end[k]
    ready'[following k] = acted[k] · carry_on[k]

All is kept in logs: at large β, two explanations can be further apart than any common scale could hold, and the smaller
can still be the one that survives.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.simd.generic import fetch, log_add, maximum, put
from bihrl.model.kernels.tables import Flag, Index
from bihrl.model.support.arrays import Floats, Ints

FREE = 0  # the first column; deciding on it is taking a primitive action


class Terms(NamedTuple):
    """Log probabilities [step, column]. `decide` may have a last axis of lanes, to score many models at once."""

    decide: NDArray[Any]  # of starting this option; for FREE, of a primitive action that makes the step
    act: Floats  # that the option, in this phase, makes the step
    end: Floats  # that it then ends; −inf where `act` is
    carry_on: Floats  # that it does not; likewise


class Lattice(NamedTuple):
    """The forward messages, with lanes if `decide` has them."""

    ready: NDArray[Any]  # [step + 1, column], log P(the steps before this one, and this is running)
    acted: NDArray[Any]  # [step, column], log P(the steps up to this one, and this made it); unset where `act` is −inf


@subroutine
def empty_terms(n_steps: Index, n_columns: int) -> Terms:
    """Allocate terms without lanes."""
    space = np.empty((4, n_steps, n_columns))
    return Terms(space[0], space[1], space[2], space[3])


@subroutine
def empty_lattice(n_steps: Index, n_columns: int) -> Lattice:
    """Allocate a lattice without lanes."""
    return Lattice(np.empty((n_steps + 1, n_columns)), np.empty((n_steps, n_columns)))


@inner_loop
def begin(lattice: Lattice) -> None:
    """Set the first message to that of a trajectory's start, where nothing is running."""
    for column in range(lattice.ready.shape[1]):
        put(lattice.ready, 0, column, 0.0 if column == FREE else -np.inf)


@inner_loop
def _combine(a: Any, b: Any, likeliest: Flag) -> Any:
    return maximum(a, b) if likeliest else log_add(a, b)


@inner_loop
def forward_pass(terms: Terms, following: Ints, n_steps: int, likeliest: Flag, lattice: Lattice) -> None:
    """Fill the lattice from its first message. With `likeliest`, take maxima in place of sums (Viterbi)."""
    for t in range(n_steps):
        deciding = fetch(lattice.ready, t, FREE)
        # Two short loops, because the processor cannot overlap the slow steps of a long one.
        for k in range(FREE + 1, len(following)):
            put(lattice.ready, t + 1, k, -np.inf)
            if terms.act[t, k] > -np.inf:
                running = _combine(fetch(lattice.ready, t, k), deciding + fetch(terms.decide, t, k), likeliest)
                put(lattice.acted, t, k, running + terms.act[t, k])
        free = deciding + fetch(terms.decide, t, FREE)
        for k in range(FREE + 1, len(following)):
            if terms.end[t, k] > -np.inf:
                free = _combine(free, fetch(lattice.acted, t, k) + terms.end[t, k], likeliest)
            if terms.carry_on[t, k] > -np.inf:
                put(lattice.ready, t + 1, following[k], fetch(lattice.acted, t, k) + terms.carry_on[t, k])
        put(lattice.ready, t + 1, FREE, free)


@inner_loop
def _share(part: float, whole: float, likeliest: Flag) -> float:
    if part == whole:
        return 1.0
    return 0.0 if likeliest or part == -np.inf else math.exp(part - whole)


@subroutine
def backward_pass(
    terms: Terms, following: Ints, n_steps: int, likeliest: Flag, lattice: Lattice, posterior: Terms
) -> None:
    """Write the slope of ``ready[n_steps, FREE]`` in each term, which is the posterior probability that it applied.

    With `likeliest` they are 1 along the likeliest segmentation and 0 elsewhere; a primitive action wins a tie.
    """
    ready = np.zeros(len(following))  # the posterior of what is running after step t
    ready[FREE] = 1.0
    for t in range(n_steps - 1, -1, -1):
        deciding, free = lattice.ready[t, FREE], lattice.ready[t + 1, FREE]
        unclaimed = ready[FREE]
        ready[FREE] = posterior.decide[t, FREE] = unclaimed * _share(deciding + terms.decide[t, FREE], free, likeliest)
        unclaimed -= likeliest * ready[FREE]
        for k in range(FREE + 1, len(following)):  # upwards, so that a phase reads the next before that is replaced
            ended = carried_on = started = running = 0.0
            if terms.end[t, k] > -np.inf:
                ended = unclaimed * _share(lattice.acted[t, k] + terms.end[t, k], free, likeliest)
                unclaimed -= likeliest * ended
            if terms.carry_on[t, k] > -np.inf:
                carried_on = ready[following[k]]
            acted = ended + carried_on
            if acted > 0:
                whole = lattice.acted[t, k]
                started = acted * _share(deciding + terms.decide[t, k] + terms.act[t, k], whole, likeliest)
                running = (acted - likeliest * started) * _share(
                    lattice.ready[t, k] + terms.act[t, k], whole, likeliest
                )
            posterior.decide[t, k] = started
            posterior.act[t, k] = acted
            posterior.end[t, k] = ended
            posterior.carry_on[t, k] = carried_on
            ready[k] = running
            ready[FREE] += started
