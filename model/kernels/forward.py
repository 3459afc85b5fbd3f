"""The sum over segmentations, as a forward recursion in log space."""

import math

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.solve import empty_solution, solve
from bihrl.model.kernels.tables import ABSENT, ACTION, STATE, TRAJECTORY, Floats, Ints, Jobs, Rows, Solver, World


@inner_loop
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


@inner_loop
def _transition_probability(world: World, pair: int, successor: int) -> float:
    low, stop = world.successor_start[pair], world.successor_start[pair + 1]
    high = stop
    while low < high:
        middle = (low + high) // 2
        if world.successor_state[middle] < successor:
            low = middle + 1
        else:
            high = middle
    return world.successor_probability[low] if low < stop and world.successor_state[low] == successor else 0.0


@subroutine
def _phases_in_use(world: World, omega: Floats) -> Ints:
    phases, count = np.zeros(len(world.next_phase), np.int64), 0
    for option in range(len(omega)):
        if omega[option] > 0:
            for phase in range(world.phase_start[option], world.phase_start[option + 1]):
                phases[count] = phase
                count += 1
    return phases[:count]


@inner_loop
def _forward(
    world: World, log_policy: Floats, omega: Floats, phases: Ints, rows: Rows, state_offset: int, scratch: Floats
) -> float:
    """Return log P(rows | first state).

    `free` is the log probability of the steps so far with no option running, and `run[phase]` that of the steps so far
    with an option about to act in that phase. They stay logarithms because, at large β, the two can be further apart
    than any common scale could hold, and the smaller can still end up explaining the data.
    """
    free, run, emission = 0.0, scratch[0], scratch[1]
    for phase in phases:
        run[phase], emission[phase] = -np.inf, 0.0
    for t in range(len(rows) - 1):
        state, action, successor = state_offset + rows[t, STATE], rows[t, ACTION], state_offset + rows[t + 1, STATE]
        primitive = -np.inf  # log Σ_a π(a|s) T, over the one action if it was recorded
        for pair in range(world.pair_start[state], world.pair_start[state + 1]):
            if action != ABSENT and action != world.label[pair]:
                continue
            probability = _transition_probability(world, pair, successor)
            if probability > 0:
                primitive = _log_add(primitive, log_policy[pair] + math.log(probability))
                for phase in phases:
                    emission[phase] += world.phase_policy[pair, phase] * probability
        if primitive == -np.inf:
            return -np.inf

        for choice in range(world.option_start[state], world.option_start[state + 1]):
            phase = world.phase_start[world.label[choice]]
            if omega[world.label[choice]] > 0 and emission[phase] > 0:
                run[phase] = _log_add(run[phase], free + log_policy[choice])
        free += primitive
        for phase in phases[::-1]:  # backwards, so that a sequence moves into a phase that is already done
            acted, run[phase] = run[phase], -np.inf
            if acted > -np.inf and emission[phase] > 0:
                acted += math.log(emission[phase])
                ends = world.phase_termination[successor, phase]
                if ends > 0:
                    free = _log_add(free, acted + math.log(ends))
                if ends < 1:
                    run[world.next_phase[phase]] = acted + math.log1p(-ends)
            emission[phase] = 0.0
    for phase in phases:
        free = _log_add(free, run[phase])
    return free


@inner_loop
def _same_steps(these: Rows, those: Rows) -> bool:
    """Compare two trajectories. Those that were observed alike need not be alike in a simulated table."""
    if len(these) != len(those):
        return False
    for t in range(len(these)):
        if these[t, STATE] != those[t, STATE] or these[t, ACTION] != those[t, ACTION]:
            return False
    return True


@kernel
def score(world: World, jobs: Jobs, rows: Rows, theta: Floats, omega: Floats, beta: Floats, solver: Solver) -> Floats:
    """Return each trajectory's log-likelihood, or NaN where its planning did not converge.

    `theta`, `omega` and `beta` have a leading axis of groups, which may have length 1.
    """
    n_trajectories = len(jobs.first_state)
    start, stop = np.zeros(n_trajectories, np.int64), np.zeros(n_trajectories, np.int64)
    for row in range(len(rows)):
        trajectory = rows[row, TRAJECTORY]
        if 0 <= trajectory < n_trajectories:
            if stop[trajectory] == 0:
                start[trajectory] = row
            stop[trajectory] = row + 1

    result, solution = np.zeros(n_trajectories), empty_solution(world)
    scratch = np.zeros((2, len(world.next_phase)))
    for job, group in enumerate(jobs.group):
        weights = omega[group % len(omega)]
        ending = solve(world, jobs, job, theta[group % len(theta)], weights, beta[group % len(beta)], solver, solution)
        phases = _phases_in_use(world, weights)
        for trajectory in jobs.member[jobs.member_start[job] : jobs.member_start[job + 1]]:
            own, alike = rows[start[trajectory] : stop[trajectory]], jobs.first_alike[trajectory]
            if not ending.converged:
                result[trajectory] = np.nan
            elif len(own) == 0 or own[0, STATE] != jobs.first_state[trajectory]:
                result[trajectory] = -np.inf  # nothing was planned for another start
            elif alike < trajectory and _same_steps(own, rows[start[alike] : stop[alike]]):
                result[trajectory] = result[alike]
            else:
                offset = jobs.state_offset[job]
                result[trajectory] = _forward(world, solution.log_policy, weights, phases, own, offset, scratch)
    return result
