"""Plan each job, and explain its trajectories."""

from typing import NamedTuple

import numpy as np

from bihrl.model.kernels.compilation import inner_loop, kernel, subroutine
from bihrl.model.kernels.habits import empty_memory, recall, remember
from bihrl.model.kernels.segmentations import Walk, empty_lattice, explain, fit_of, share_out, step_of
from bihrl.model.kernels.state_lanes.solve import empty_solution, solve_menu
from bihrl.model.kernels.tables import (
    ABSENT,
    ACTION,
    NOTHING,
    STATE,
    TRAJECTORY,
    Index,
    Jobs,
    Rows,
    Solver,
    World,
    setting_of,
)
from bihrl.model.support.arrays import Floats, Ints


class Steps(NamedTuple):
    """A table of rows, with what can be read from it before any parameter is known."""

    rows: Rows
    start: Ints  # [trajectory]
    stop: Ints  # [trajectory]
    repeated: Ints  # [row], as in `Walk`
    twin: Ints  # [trajectory], the first that must score the same; ABSENT if nothing was planned for its start


@subroutine
def walk_of(jobs: Jobs, steps: Steps, trajectory: int) -> Walk:
    """Return one trajectory."""
    start, stop = steps.start[trajectory], steps.stop[trajectory]
    return Walk(steps.rows[start:stop], steps.repeated[start:stop], jobs.state_offset[jobs.job[trajectory]])


@subroutine
def members_of(jobs: Jobs, job: int) -> Ints:
    """Return the trajectories that a job serves."""
    return jobs.member[jobs.member_start[job] : jobs.member_start[job + 1]]


@inner_loop
def most_steps(steps: Steps, trajectories: Ints) -> int:
    """Return the length of the longest of these trajectories."""
    most = 0
    for trajectory in trajectories:
        most = max(most, steps.stop[trajectory] - steps.start[trajectory] - 1)
    return most


@inner_loop
def _are_alike(these: Walk, those: Walk) -> bool:
    """Compare two trajectories. Those that were observed alike need not be alike in a simulated table."""
    if len(these.rows) != len(those.rows):
        return False
    for t in range(len(these.rows)):
        if these.rows[t, STATE] != those.rows[t, STATE] or these.rows[t, ACTION] != those.rows[t, ACTION]:
            return False
        if these.repeated[t] != those.repeated[t]:
            return False
    return True


@kernel
def read_steps(world: World, jobs: Jobs, rows: Rows, repeats: int) -> Steps:
    """Find each trajectory in `rows`, and what its agent would have remembered at each step."""
    found = np.zeros((3, len(jobs.job)), np.int64)
    steps = Steps(rows, found[0], found[1], np.full(len(rows), ABSENT, np.int64), found[2])
    for row in range(len(rows)):
        trajectory = rows[row, TRAJECTORY]
        if 0 <= trajectory < len(jobs.job):
            if steps.stop[trajectory] == 0:
                steps.start[trajectory] = row
            steps.stop[trajectory] = row + 1
    if repeats != NOTHING:
        memory = empty_memory(world)
        for trajectory in jobs.by_subject:
            walk = walk_of(jobs, steps, trajectory)
            for t in range(len(walk.rows) - 1):
                state, action, successor = step_of(walk, t)
                walk.repeated[t] = recall(memory, world, jobs, repeats, trajectory, state)
                for pair in range(world.pair_start[state], world.pair_start[state + 1]):
                    if fit_of(world, pair, action, successor) > 0:
                        remember(memory, world, jobs, repeats, trajectory, state, pair)
    for trajectory, alike in enumerate(jobs.first_alike):
        walk = walk_of(jobs, steps, trajectory)
        if len(walk.rows) == 0 or walk.rows[0, STATE] != jobs.first_state[trajectory]:
            steps.twin[trajectory] = ABSENT
        else:
            is_twin = alike < trajectory and _are_alike(walk, walk_of(jobs, steps, alike))
            steps.twin[trajectory] = alike if is_twin else trajectory
    return steps


@kernel
def score(
    world: World, jobs: Jobs, steps: Steps, settings: Floats, solver: Solver, first_job: Index, stop_job: int
) -> Floats:
    """Return the log-likelihoods [batch, member] of some jobs' trajectories; NaN where planning did not converge.

    `settings` has the axes [batch, group, parameter].
    """
    first_member, solution = jobs.member_start[first_job], empty_solution(world)
    result = np.zeros((len(settings), jobs.member_start[stop_job] - first_member))
    by_trajectory = np.empty(len(jobs.job))
    for batch in range(len(settings)):
        for job in range(first_job, stop_job):
            setting = setting_of(world, settings[batch], jobs.group[job])
            ending = solve_menu(world, jobs, job, setting, solver, solution)[0]
            lattice = empty_lattice(world, setting.omega, 0)
            for member in range(jobs.member_start[job], jobs.member_start[job + 1]):
                trajectory = jobs.member[member]
                if not ending.converged:
                    value = np.nan
                elif steps.twin[trajectory] != trajectory:
                    value = -np.inf if steps.twin[trajectory] == ABSENT else by_trajectory[steps.twin[trajectory]]
                else:
                    value = explain(
                        world, solution.log_policy, setting, walk_of(jobs, steps, trajectory), False, lattice
                    )
                result[batch, member - first_member] = by_trajectory[trajectory] = value
    return result


class Attribution(NamedTuple):
    """What each step was part of."""

    acting: Floats  # [row, option + 1], the posterior probability; the last column is a primitive action
    chosen: Ints  # [row], the column that the likeliest segmentation starts here, or ABSENT
    log_share: Floats  # [trajectory], that segmentation's posterior probability; NaN if planning did not converge


@kernel
def attribute(world: World, jobs: Jobs, steps: Steps, settings: Floats, solver: Solver) -> Attribution:
    """Share out every step among the options, under one table of settings."""
    n_options, solution = len(world.phase_start) - 1, empty_solution(world)
    chosen = np.full(len(steps.rows), ABSENT, np.int64)
    found = Attribution(np.zeros((len(steps.rows), n_options + 1)), chosen, np.full(len(jobs.job), np.nan))
    for job, group in enumerate(jobs.group):
        setting = setting_of(world, settings, group)
        if not solve_menu(world, jobs, job, setting, solver, solution)[0].converged:
            continue
        lattice = empty_lattice(world, setting.omega, most_steps(steps, members_of(jobs, job)))
        option = np.full(len(lattice.phase) + 1, n_options, np.int64)
        for own in range(n_options):
            if lattice.column[own] != ABSENT:
                for k in range(world.phase_start[own + 1] - world.phase_start[own]):
                    option[lattice.column[own] + k] = own
        for trajectory in members_of(jobs, job):
            walk, first, log_share = walk_of(jobs, steps, trajectory), steps.start[trajectory], 0.0
            for likeliest in (False, True):
                log_share = explain(world, solution.log_policy, setting, walk, likeliest, lattice) - log_share
                share_out(world, len(walk.rows) - 1, lattice)
                for t in range(len(walk.rows) - 1):
                    for k in range(len(option)):
                        if not likeliest:
                            found.acting[first + t, option[k]] += lattice.ending[t, k]
                        elif lattice.decided[t, k] > 0:
                            found.chosen[first + t] = option[k]
            found.log_share[trajectory] = log_share
    return found
