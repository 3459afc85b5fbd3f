"""The likelihood of every prefix of a walk under every goal, by the forward recursion in log space, a goal a lane."""

import math
from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.job_lanes.solve import Reals
from bihrl.model.kernels.segmentations import empty_lattice, fit_of
from bihrl.model.kernels.simd.lanes import Lanes, exp, filled, if_below, larger, load, log, magnitude, store
from bihrl.model.kernels.tables import ABSENT, ACTION, STATE, Index, Rows, Setting, World
from bihrl.model.support.arrays import Floats, Ints

NEVER = -1e30  # stands for log 0, as a difference of infinities would be NaN


class Solved(NamedTuple):
    """The plans of all goals, in blocks. Each array's first axis is the block, and its last the lane."""

    goal: Reals
    arrival: Reals  # [state]; it has one block, of zeros, if no feature depends on the goal
    values: Reals  # [state]
    log_partition: Reals  # [state]


class Belief(NamedTuple):
    """The log probability of the steps so far."""

    free: Reals  # [block, lane], with no option running
    run: Reals  # [block, phase in use, lane], with an option about to act in that phase


class _Evidence(NamedTuple):
    """What each step says, whatever the goal. The axes are [step, phase in use], unless others are given."""

    start: Ints  # the choice that starts it here, or ABSENT
    log_weight: Floats
    emission: Floats  # log Σ_a π_o(a|s) T
    ends: Floats  # log α
    goes_on: Floats  # log(1 − α)
    next_column: Ints  # [phase in use]
    fit: Floats  # [step, the state's pair], the probability that it gives this step


@inner_loop
def _log_or_never(probability: float) -> float:
    return math.log(probability) if probability > 0 else NEVER


@subroutine
def _read_evidence(world: World, omega: Floats, rows: Rows) -> _Evidence:
    lattice = empty_lattice(world, omega, 0)
    shape = (len(rows) - 1, len(lattice.phase))
    tables, next_column = np.zeros((4, *shape)), np.zeros(shape[1], np.int64)
    most_pairs = max([world.pair_start[state + 1] - world.pair_start[state] for state in rows[:, STATE]])
    starts, fits = np.full(shape, ABSENT, np.int64), np.zeros((shape[0], most_pairs))
    found = _Evidence(starts, tables[0], tables[1], tables[2], tables[3], next_column, fits)
    found.log_weight[:] = NEVER
    for t in range(shape[0]):
        state, successor = rows[t, STATE], np.int64(rows[t + 1, STATE])
        for choice in range(world.option_start[state], world.option_start[state + 1]):
            column = lattice.column[world.label[choice]]
            if column != ABSENT:
                found.start[t, column], found.log_weight[t, column] = choice, math.log(omega[world.label[choice]])
        for pair in range(world.pair_start[state], world.pair_start[state + 1]):
            fit = fits[t, pair - world.pair_start[state]] = fit_of(world, pair, rows[t, ACTION], successor)
            for k in range(shape[1] if fit > 0 else 0):
                found.emission[t, k] += fit * world.phase_policy[pair, lattice.phase[k]]
        for k, phase in enumerate(lattice.phase):
            ends, next_column[k] = world.phase_termination[successor, phase], k + world.next_phase[phase] - phase
            found.emission[t, k] = _log_or_never(found.emission[t, k])
            found.ends[t, k], found.goes_on[t, k] = _log_or_never(ends), _log_or_never(1 - ends)
    return found


@inner_loop
def _log_add(a: Lanes, b: Lanes) -> Lanes:
    return larger(a, b) + log(1 + exp(0 - magnitude(a - b)))


@inner_loop
def _q(world: World, reward: Floats, values: Reals, first: int, choice: Index) -> Lanes:
    q = filled(values, reward[choice])
    for k in range(np.uint64(world.exit_start[choice]), np.uint64(world.exit_start[choice + 1])):
        q += world.exit_weight[k] * load(values, first + world.exit_state[k] * values.shape[2])
    return q


@kernel
def advance(world: World, reward: Floats, setting: Setting, solved: Solved, rows: Rows, belief: Belief) -> Reals:
    """Take the steps of `rows` into `belief`, and return the log-likelihood [step, block, lane] after each."""
    evidence, (n_blocks, n_states, width) = _read_evidence(world, setting.omega, rows), solved.values.shape
    result, n, run = np.zeros((len(rows) - 1, n_blocks, width), belief.free.dtype), belief.run.shape[1], belief.run
    acting = np.zeros((n, width), run.dtype)
    for block in range(n_blocks):
        free, first, first_run = load(belief.free, block * width), block * n_states * width, block * n * width
        first_arrival = block % len(solved.arrival) * n_states * width
        for t in range(len(rows) - 1):
            state = rows[t, STATE]
            # A walk would have ended at its goal.
            passed = if_below(magnitude(load(solved.goal, block * width) - state), 0.5, NEVER, 0)
            deciding = free + passed - load(solved.log_partition, first + state * width)
            free = filled(free, NEVER)
            for at, fit in enumerate(evidence.fit[t]):
                if fit > 0:
                    pair = np.int64(world.pair_start[state] + at)
                    q = _q(world, reward, solved.values, first, pair)
                    for k in range(world.successor_start[pair], world.successor_start[pair + 1]):
                        arrival = load(solved.arrival, first_arrival + world.successor_state[k] * width)
                        q += world.successor_probability[k] * arrival
                    free = _log_add(free, deciding + setting.beta * q + math.log(fit))
            # Short loops, because the processor cannot overlap the slow steps of a long one.
            for k in range(n):
                choice = evidence.start[t, k]
                q = _q(world, reward, solved.values, first, choice) if choice != ABSENT else filled(free, 0)
                store(acting, k * width, deciding + setting.beta * q + evidence.log_weight[t, k])
            for at in range(0, n * width, width):
                store(acting, at, _log_add(load(run, first_run + at) + passed, load(acting, at)))
            top = filled(free, NEVER)
            for k in range(n - 1, -1, -1):  # downwards, so that a sequence moves into a phase that is already done
                acted = load(acting, k * width) + evidence.emission[t, k]
                if evidence.ends[t, k] > NEVER:
                    free = _log_add(free, acted + evidence.ends[t, k])
                store(run, first_run + k * width, NEVER)
                if evidence.goes_on[t, k] > NEVER:
                    store(run, first_run + evidence.next_column[k] * width, acted + evidence.goes_on[t, k])
                    top = larger(acted + evidence.goes_on[t, k], top)
            top = larger(free, top)
            total = exp(free - top)
            for k in range(n):
                total += exp(load(run, first_run + k * width) - top)
            store(result, (t * n_blocks + block) * width, if_below(top, NEVER / 2, -np.inf, top + log(total)))
        store(belief.free, block * width, free)
    return result
