"""The sum over one trajectory's segmentations, and each step's part in it.

A pass from the last step to the first sums in log space: at large β, two explanations can be further apart than any
common scale could hold, and the smaller can still be the one that survives. A pass forwards then shares out the
posterior probability.
"""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, subroutine
from bihrl.model.kernels.habits import bend_at, log_add, log_decision
from bihrl.model.kernels.tables import ABSENT, ACTION, STATE, Index, Rows, Setting, World
from bihrl.model.support.arrays import Floats, Ints


class Walk(NamedTuple):
    """One trajectory."""

    rows: Rows
    repeated: Ints  # [row], the pair that would repeat the remembered action there, or ABSENT
    state_offset: int


class Lattice(NamedTuple):
    """The ways to explain each step. Column k is the k-th phase in use, and the last is the primitive action."""

    phase: Ints  # [column]
    column: Ints  # [option], its first phase's, or ABSENT where ω = 0
    decided: Floats  # [step, column], P(this is chosen | a decision is made here, and the steps from here on)
    ending: Floats  # [step, column], P(the option ends after this step | it acts here, and the steps from here on)
    work: Floats  # [3, column]


@subroutine
def empty_lattice(world: World, omega: Floats, n_steps: int) -> Lattice:
    """Allocate room to keep `n_steps` steps. With none, `explain` gives the likelihood alone."""
    phase, column, count = np.zeros(len(world.next_phase), np.int64), np.full(len(omega), ABSENT, np.int64), 0
    for option in range(len(omega)):
        if omega[option] > 0:
            column[option] = count
            for own in range(world.phase_start[option], world.phase_start[option + 1]):
                phase[count] = own
                count += 1
    kept = np.zeros((2, n_steps, count + 1))
    return Lattice(phase[:count], column, kept[0], kept[1], np.zeros((3, count + 1)))


@inner_loop
def fit_of(world: World, pair: int, action: int, successor: Index) -> float:
    """Return P(s'|s,a) if the pair has the recorded action, or if none was recorded."""
    if action != ABSENT and action != world.label[pair]:
        return 0.0
    low, stop = world.successor_start[pair], world.successor_start[pair + 1]
    high = stop
    while low < high:
        middle = (low + high) // 2
        if world.successor_state[middle] < successor:
            low = middle + 1
        else:
            high = middle
    return world.successor_probability[low] if low < stop and world.successor_state[low] == successor else 0.0


@inner_loop
def step_of(walk: Walk, t: int) -> tuple[int, int, int]:
    """Return the state, the action's label and the next state."""
    return walk.state_offset + walk.rows[t, STATE], walk.rows[t, ACTION], walk.state_offset + walk.rows[t + 1, STATE]


@inner_loop
def _share(part: float, whole: float, likeliest: bool) -> float:
    if likeliest:
        return 1.0 if part == whole else 0.0
    return math.exp(part - whole) if part > -np.inf else 0.0


@inner_loop
def explain(world: World, log_policy: Floats, setting: Setting, walk: Walk, likeliest: bool, lattice: Lattice) -> float:
    """Return log P(steps | first state), summed over the segmentations or for the likeliest alone.

    `free` is the log probability of the steps from here on if a decision is made here, and `acting[k]` that if an
    option is about to act in phase k.
    """
    n, n_steps, keeps = len(lattice.phase), len(walk.rows) - 1, len(lattice.decided) > 0
    free, acting, emission, terms = 0.0, lattice.work[0], lattice.work[1], lattice.work[2]
    for t in range(n_steps - 1, -1, -1):
        state, action, successor = step_of(walk, t)
        bend = bend_at(world, log_policy, setting, state, walk.repeated[t])
        primitive = -np.inf  # log Σ_a π(a|s) T
        for k in range(n):
            emission[k], terms[k] = 0.0, -np.inf
        for pair in range(world.pair_start[state], world.pair_start[state + 1]):
            fit = fit_of(world, pair, action, successor)
            if fit > 0:
                primitive = log_add(primitive, log_decision(log_policy, bend, pair, True) + math.log(fit))
                for k in range(n):
                    emission[k] += world.phase_policy[pair, lattice.phase[k]] * fit
        if primitive == -np.inf:
            return -np.inf

        for k in range(n):  # upwards, so that a sequence reads its next phase before that is replaced
            if emission[k] == 0:
                acting[k] = -np.inf
                continue
            phase = lattice.phase[k]
            ends = 1.0 if t == n_steps - 1 else world.phase_termination[successor, phase]
            goes_on = acting[k + world.next_phase[phase] - phase]
            if ends == 0 or ends == 1:
                rest = free if ends else goes_on
            else:
                stops, goes_on = free + math.log(ends), goes_on + math.log1p(-ends)
                rest = max(stops, goes_on) if likeliest else log_add(stops, goes_on)
                ends = _share(stops, rest, likeliest)
            acting[k] = math.log(emission[k]) + rest
            if keeps:
                lattice.ending[t, k] = ends

        terms[n] = top = primitive + free
        for choice in range(world.option_start[state], world.option_start[state + 1]):
            k = lattice.column[world.label[choice]]
            if k != ABSENT:
                terms[k] = log_decision(log_policy, bend, choice, False) + acting[k]
                top = max(top, terms[k])
        total = 0.0
        for k in range(n, -1, -1):  # so that a primitive action wins a tie
            terms[k] = 0.0 if likeliest and total > 0 else _share(terms[k], top, likeliest)
            total += terms[k]
        free = top + math.log(total)
        if keeps:
            for k in range(n + 1):
                lattice.decided[t, k] = terms[k] / total
    return free


@inner_loop
def share_out(world: World, n_steps: int, lattice: Lattice) -> None:
    """Turn what `explain` kept into posterior probabilities.

    Afterwards `decided` is the probability that this was chosen at this step, and `ending` that it acted at this step.
    """
    n, free, running = len(lattice.phase), 1.0, lattice.work[0]
    for k in range(n):
        running[k] = 0.0
    for t in range(n_steps):
        for k in range(n + 1):
            lattice.decided[t, k] *= free
        lattice.ending[t, n] = free = lattice.decided[t, n]
        for k in range(n - 1, -1, -1):  # downwards, so that a sequence moves into a phase that is already done
            acted, ends, phase = running[k] + lattice.decided[t, k], lattice.ending[t, k], lattice.phase[k]
            lattice.ending[t, k], running[k] = acted, 0.0
            free += acted * ends
            running[k + world.next_phase[phase] - phase] += acted * (1 - ends)
