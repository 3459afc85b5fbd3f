"""A design's trajectories, drawn as a table of rows."""

from concurrent.futures import Executor

import numpy as np

from bihrl.model.agents.design import Design
from bihrl.model.agents.recall import IN_STATE, empty_memory
from bihrl.model.agents.rollout import roll_out
from bihrl.model.kernels.rows import ABSENT, FIELDS, Rows
from bihrl.model.kernels.tables import Jobs, Solution
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.solvers.planner import require_solved
from bihrl.model.support.arrays import Floats, Ints

_VALUES_AT_A_TIME = 8_000_000  # jobs × states


def draw_rows(
    design: Design, horizons: Ints, settings: Floats, rng: np.random.Generator, executor: Executor | None = None
) -> Rows:
    """Draw every trajectory, for at most `horizons` [trajectory] steps, under `settings` [group, parameter]."""
    planner = design.planner
    rows = np.full((horizons.sum() + len(horizons), len(FIELDS)), ABSENT, np.int32)
    memory = empty_memory(design.dynamics, design.repeats)
    # A subject's memory needs their trajectories in order, even at the price of planning a task again.
    order = design.by_subject if design.repeats == IN_STATE else design.trajectory
    most_jobs = max(_VALUES_AT_A_TIME // planner.n_states, 1)
    changes = np.flatnonzero(np.diff(design.stratum[order])) + 1
    used = 0
    for trajectories in np.split(order, changes[most_jobs - 1 :: most_jobs] if len(design.group) > most_jobs else []):
        strata, their_jobs = np.unique(design.stratum[trajectories], return_inverse=True)
        jobs = design.jobs(strata, settings)
        solution = _solve_in_pieces(design, jobs, executor)
        require_solved(solution.outcome)
        used += roll_out(
            planner.tables,
            planner.dynamics_under(jobs, design.dynamics),
            design.starts,
            horizons,
            trajectories,
            their_jobs,
            jobs,
            solution,
            memory,
            rng,
            rows[used:],
        )
    return rows[:used]


def _solve_in_pieces(design: Design, jobs: Jobs, executor: Executor | None) -> Solution:
    pieces = [Jobs._make(part[piece] for part in jobs) for piece in design.planner.pieces(len(jobs.stratum))]
    if len(pieces) == 1:
        return design.planner.solve(jobs)
    solutions = run_pieces(
        type(design.planner).solve, design.planner, pieces, executor=executor, resident=design.problem
    )
    return Solution(*map(np.concatenate, zip(*solutions, strict=True)))
