"""A design's trajectories, drawn as a table of rows."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from bihrl.model.agents.acting.rollout import Actor, new_actor, roll_out
from bihrl.model.agents.design import Design
from bihrl.model.agents.inputs import CUE_VALUES
from bihrl.model.kernels.rows import ABSENT, FIELDS, Rows
from bihrl.model.kernels.tables import Jobs, Solution
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.solvers.values import require_solved
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError

_VALUES_AT_A_TIME = 8_000_000  # jobs × states


class Plans(NamedTuple):
    """Some trajectories, in the order in which they are drawn, and their solved jobs."""

    trajectories: Ints
    their_jobs: Ints
    jobs: Jobs
    solution: Solution


def draw_rows(
    design: Design, horizons: Ints, settings: Floats, rng: np.random.Generator, executor: Executor | None = None
) -> Rows:
    """Draw every trajectory, for at most `horizons` [trajectory] steps, under `settings` [group, parameter]."""
    return draw_planned(design, plans_of(design, settings, executor), horizons, settings, rng)


def plans_of(
    design: Design, settings: Floats, executor: Executor | None = None, *, in_turn: bool = False
) -> Iterator[Plans]:
    """Plan for every trajectory under `settings` [group, parameter]. With `in_turn`, one piece of work at a time."""
    agent, planner = design.agent, design.planner
    if agent.has_cue_values:
        raise InputError(f"{CUE_VALUES} belong to the observed steps, so this agent cannot take any others")
    # A long memory needs the trajectories in order, even at the price of planning a task again.
    order = design.chronology.order if agent.has_long_memory else design.trajectory
    stratum = design.stratum.take(order, mode="clip")  # any will do for one that is only remembered
    in_turn = in_turn or bool(design.problem.learned)
    most_jobs = planner.piece_size(len(design.group)) if in_turn else max(_VALUES_AT_A_TIME // planner.n_values, 1)
    changes = np.flatnonzero(np.diff(stratum)) + 1
    cuts = changes[most_jobs - 1 :: most_jobs] if len(design.group) > most_jobs else changes[:0]
    for trajectories, their_strata in zip(np.split(order, cuts), np.split(stratum, cuts), strict=True):
        strata, their_jobs = np.unique(their_strata, return_inverse=True)
        jobs = design.jobs(strata, design.rows_for(strata, settings))
        solution = planner.solve(jobs) if in_turn else _solve_in_pieces(design, jobs, executor)
        require_solved(solution.outcome)
        yield Plans(trajectories, their_jobs, jobs, solution)


def draw_planned(
    design: Design, plans: Iterable[Plans], horizons: Ints, settings: Floats, rng: np.random.Generator
) -> Rows:
    """Draw every trajectory from what `plans_of` gives."""
    planner = design.planner
    rows = np.full((horizons.sum() + len(horizons), len(FIELDS)), ABSENT, np.int32)
    remembered = design.read_steps(rows[:0])
    actor = actor_for(design, settings, len(rows) + len(remembered.number))
    used = 0
    with design.python_cues():
        for trajectories, their_jobs, jobs, solution in plans:
            acting = actor._replace(dynamics=planner.dynamics_under(jobs, design.dynamics))
            solved = jobs, solution.values, planner.n_states, planner.mixture(jobs)
            used += roll_out(acting, remembered, horizons, trajectories, their_jobs, *solved, rng, rows[used:])
    return rows[:used]


def actor_for(design: Design, settings: Floats, n_rows: int) -> Actor:
    """Return a design's agent before its first step, with a memory for this many states."""
    agent = design.agent
    parts = design.planner.tables, design.dynamics, agent.cue_tables, design.chronology, np.array(settings, order="C")
    return new_actor(*parts, agent.learner_columns, n_rows)


def _solve_in_pieces(design: Design, jobs: Jobs, executor: Executor | None) -> Solution:
    pieces = [Jobs._make(part[piece] for part in jobs) for piece in design.planner.pieces(len(jobs.stratum))]
    if len(pieces) == 1 or not design.planner.has_batches:
        return design.planner.solve(jobs)
    solutions = run_pieces(
        type(design.planner).solve, design.planner, pieces, executor=executor, resident=design.problem
    )
    return Solution(*map(np.concatenate, zip(*solutions, strict=True)))
