"""The log-likelihood of walks to many goals, and its gradient, goal by goal."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import batched

import numpy as np

from bihrl.model.agent.goal_plan import GoalWalks
from bihrl.model.agent.goal_problem import GoalPlanner
from bihrl.model.kernels.goal_walks import Goal
from bihrl.model.kernels.job_lanes.adjoint import ThroughValues, pull_through
from bihrl.model.kernels.job_lanes.solve import OUT_OF_RANGE, Block
from bihrl.model.kernels.simd.aligned import aligned_like
from bihrl.model.kernels.tables import BETA
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.failures import ConvergenceError
from bihrl.model.support.parallel import run_pieces

type Batch = tuple[int, Ints]  # a goal's state, and some of the trajectories that head there


def batches_of(walks: GoalWalks, most: int | None = None) -> list[Batch]:
    """Give each goal a batch of its trajectories, or as many batches as keep each to `most`."""
    return [
        (goal, part)
        for goal, members in walks.members.items()
        for part in np.array_split(members, 1 if most is None else -(-len(members) // most))
    ]


def slopes_by_batch(
    planner: GoalPlanner, walks: GoalWalks, batches: Sequence[Batch], executor: Executor | None
) -> tuple[Floats, Floats]:
    """Return the log-likelihood [batch], and its gradient [batch, parameter] in θ, then ω, then β."""
    shared, pieces = (planner, walks), planner.pieces_of(batches)
    table = np.concatenate(run_pieces(_slopes_of_piece, shared, pieces, executor=executor, resident=planner.problem))
    return table[:, 0], table[:, 1:]


def _slopes_of_piece(
    shared: tuple[GoalPlanner, GoalWalks], batches: Sequence[Batch], in_double: bool = False
) -> Floats:
    """Return a row for each batch: its log-likelihood, and then the gradient."""
    planner, rows = shared[0], []
    blocks = planner.in_lanes(
        np.array([goal for goal, _ in batches]), np.dtype(float) if in_double else planner.precision
    )
    for block, own in zip(blocks, batched(batches, len(blocks[0].goal)), strict=True):
        if not (block.status == OUT_OF_RANGE).any():
            rows.append(_slopes_of_block(*shared, block, own))
        elif block.values.dtype == np.float32:
            rows.append(_slopes_of_piece(shared, own, in_double=True))
        else:
            raise ConvergenceError("β times the range of the values is too large to take a gradient across goals")
    return np.concatenate(rows)


def _slopes_of_block(planner: GoalPlanner, walks: GoalWalks, block: Block, batches: Sequence[Batch]) -> Floats:
    planner.require_converged(block)
    problem, setting, goals = planner.problem, planner.setting, np.array([goal for goal, _ in batches])
    precision = block.values.dtype
    pull, owed, direct, log_likelihoods = walks.empty_pull(), aligned_like(block.values), [], []
    for lane, (state, members) in enumerate(batches):
        tables = (own[:, lane].astype(np.float64) for own in (block.arrival, block.values, block.log_partition))
        scores, slopes = walks.explain(planner, Goal(state, planner.reward, *tables), members, pull)
        owed[:, lane] = slopes.by_value
        direct.append(slopes)
        log_likelihoods.append(scores.sum())

    n_features, is_on, width = len(setting.theta), setting.omega > 0, len(block.goal)
    shapes = (n_features, width), (is_on.sum(), width), (width,), block.values.shape
    through = ThroughValues(*(aligned_like(np.empty(shape, precision)) for shape in shapes))
    if not pull_through(problem.world, planner.graph(precision), planner.option_choice, block, owed, through):
        raise ConvergenceError("the adjoint solve of the gradient did not converge; raise max_sweeps")
    by_theta, by_log_weight, by_beta, by_arrival = (own[..., : len(batches)].T for own in through)
    by_setting = np.array([own.by_setting for own in direct])
    by_omega, by_arrival = by_setting[:, n_features:BETA], by_arrival + [own.by_arrival for own in direct]
    by_omega[:, is_on] += by_log_weight / setting.omega[is_on]
    by_goal_theta = [(by_arrival * table[goals]).sum(axis=1) for table in problem.goal_features]
    columns = [by_setting[:, :n_features] + by_theta, *by_goal_theta, by_omega, by_setting[:, BETA] + by_beta]
    return np.column_stack([log_likelihoods, *columns])
