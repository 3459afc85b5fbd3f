"""Plans for many goals in one world."""

import math
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real

import numpy as np
import xarray as xr

from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.agents.acting.simulation import DEFAULT_HORIZON, SimulatedTrajectory, as_simulated, same_horizon
from bihrl.model.agents.compiled import Backup, CompiledAgent, as_solver
from bihrl.model.agents.design import Design
from bihrl.model.agents.planners.planner import Strata
from bihrl.model.agents.problem import GoalFeatures, Options, Problem
from bihrl.model.data.trajectories import Encoded, Trajectory, as_trajectories, encode, name_of
from bihrl.model.io.labels import Labels, as_index, plain, require_distinct, unknown
from bihrl.model.io.weights import Weights
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.simd.aligned import aligned_zeros
from bihrl.model.kernels.simd.codegen import BYTES
from bihrl.model.kernels.tables import OUTCOME, Jobs, Solution, Solver
from bihrl.model.likelihood.goal_filter import SolvedGoals
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.solvers.batches import precisions_for
from bihrl.model.solvers.fixed_point import MAX_SWEEPS, TOLERANCE, FixedPointSolver
from bihrl.model.solvers.job_lanes.block import Reals
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.failures import ConvergenceError, cause_of_failure
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks

_FATAL = -1e30  # a dead state's value, for the goal filter, whose lanes must hold no infinity


@dataclass(frozen=True, eq=False, repr=False)
class GoalPlan:
    """A solved planner for each of many goals, as `plan_goals` returns it.

    Attributes
    ----------
    goals : tuple
        The states that were planned for.
    values : xarray.DataArray, dims (goal, state)
        V(s) under each goal; it is 0 at the goal, and −inf where s is dead.
    sweeps : ndarray, shape (goal,)
        How many backups each took, starting from the optimal values.
    """

    goals: Labels
    sweeps: Ints
    _problem: Problem  # with a task for each goal
    _solver: Solver
    _settings: Floats  # [1, parameter]
    _solved: SolvedGoals

    @cached_property
    def values(self) -> xr.DataArray:
        """V(s), with dims (goal, state)."""
        (base,) = self._problem.bases
        places = np.arange(len(self.goals))
        table = _from_blocks(self._solved.values, places)
        table[table <= _FATAL / 2] = -np.inf
        table[places, self._problem.tables.tasks["goal"]] = 0
        return xr.DataArray(table, {"goal": as_index(self.goals), "state": as_index(base.states)}, ("goal", "state"))

    def log_likelihood(self, trajectories: Iterable[Trajectory]) -> Floats:
        """Return each trajectory's log probability under its own `goal`, given its first state.

        Parameters
        ----------
        trajectories : sequence of Trajectory

        Returns
        -------
        ndarray, shape (trajectory,)
        """
        encoded = encode_for_goals(self._problem, as_trajectories(trajectories, "trajectories"))
        return Scorer(self._design(encoded), encoded.rows).by_trajectory(self._settings)

    def simulate(
        self,
        starts: Iterable[Trajectory],
        *,
        horizon: int = DEFAULT_HORIZON,
        seed: int | np.random.Generator | None = None,
    ) -> list[SimulatedTrajectory]:
        """Draw one trajectory from each start's first state towards its `goal`.

        Parameters
        ----------
        starts : sequence of Trajectory
        horizon : int
            The most steps that it takes. One that has not arrived by then is marked as `cut`.
        seed : int or numpy.random.Generator, optional

        Returns
        -------
        list of SimulatedTrajectory
        """
        beginnings = [start.beginning() for start in as_trajectories(starts, "starts")]
        design = self._design(encode_for_goals(self._problem, beginnings))
        rows = draw_rows(design, same_horizon(horizon, len(beginnings)), self._settings, np.random.default_rng(seed))
        return as_simulated(self._problem, beginnings, rows)

    def __repr__(self) -> str:
        return f"<GoalPlan: {len(self.goals):,} goals among {self._solved.values.shape[1]:,} states>"

    def _design(self, encoded: Encoded) -> Design:
        # As groups, the goals' numbers keep a seed's draws from depending on the order of `goals`.
        goal = self._problem.tables.tasks["goal"][encoded.task]
        return Design(
            CompiledAgent(self._problem, self._solver), encoded.starts, goal, solver_for=partial(_Recall, self._solved)
        )


class _Recall(FixedPointSolver):
    """A planner that looks its answers up."""

    def __init__(self, solved: SolvedGoals, strata: Strata) -> None:
        problem = strata.problem
        super().__init__(problem.tables, problem.mdps, strata.solver, strata.task, strata.starts, problem.goal_features)
        self._solved = solved

    def solve(self, jobs: Jobs, *, apart: bool = False) -> Solution:
        outcome = np.zeros(len(jobs.task), OUTCOME)
        outcome["converged"] = True
        values = _from_blocks(self._solved.values, jobs.task).astype(np.float64)
        values[values <= _FATAL / 2] = 0
        return Solution(values, np.empty((len(values), 0)), outcome)


def plan_goals(
    mdp: MDP,
    options: Options = (),
    *,
    goal_reward: float,
    beta: float,
    goals: Iterable[Hashable] | None = None,
    theta: Weights = None,
    omega: Weights = None,
    goal_features: GoalFeatures = None,
    backup: Backup = "boltzmann",
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
    executor: Executor | None = None,
    progressbar: bool = False,
) -> GoalPlan:
    """Solve the planner for many goals at once.

    Each goal's plan is that of ``mdp.with_goal(goal, reward=goal_reward, options_see_goal=False)``, whichever other
    goals are asked for. In a deterministic world whose options each end in one state, the work is vectorised across
    goals.

    Parameters
    ----------
    mdp : MDP
        The world without a goal.
    options : sequence of Option
    goal_reward : float
        Added to the step that enters the goal.
    beta, theta, omega, backup, max_sweeps
        As in `plan`.
    goals : sequence of states, optional
        The default is every state.
    goal_features : mapping from a name to an array of shape (state, state), optional
        Further features, which follow the world's in θ. Entry [g, s] counts for an action that enters s when the goal
        is g. Options are valued without them.
    tolerance : float
        As in `plan`, with the goal's reward left out of the unit. At 1e-3 or looser, the work is in single precision.
    executor : concurrent.futures.Executor, optional
        Where blocks of goals are planned. The default is a thread for each processor.
    progressbar : bool

    Returns
    -------
    GoalPlan

    Raises
    ------
    ConvergenceError
        If the tolerance was not reached for some goal.
    """
    if isinstance(goals, str):
        raise InputError(f"goals must be a list of states; try [{goals!r}]")
    require_base_world(mdp, goal_reward)
    if mdp.turns is not None:
        raise InputError("plan_goals takes no world with turns; use goal_tasks with log_likelihood or simulate")
    labels = mdp.states if goals is None else tuple(map(plain, goals))
    entries = 3 * len(labels) * len(mdp.states)
    require_within(entries, MAX_TABLE_ENTRIES, f"table entries for {len(labels):,} goals", "plan fewer at a time")
    problem = goal_problem(mdp, options, labels, goal_reward, goal_features)
    solver = as_solver(backup, tolerance, max_sweeps)
    agent = CompiledAgent(problem, solver)
    settings = agent.settings({"theta": theta, "omega": omega, "beta": beta})
    if settings.ndim > 2:
        raise InputError("plan_goals takes one setting of theta, omega and beta, not a batch")

    tasks = np.arange(len(labels))
    everywhere = [np.arange(len(mdp.states))] * len(labels)
    planner = FixedPointSolver(
        problem.tables, problem.mdps, solver, tasks, everywhere, problem.goal_features, each_alone=True
    )
    like = precisions_for(solver)[0]
    width = BYTES // like.itemsize
    n_pieces = len(planner.pieces(len(tasks)))
    n_pieces += n_pieces % 2 if n_pieces > 1 else 0  # or else, at the end, half of the processors would wait
    size = width * math.ceil(len(tasks) / n_pieces / width)  # so that each piece fills whole blocks
    pieces = np.split(tasks, range(size, len(tasks), size))
    label = "Planning" if progressbar else None
    found = run_pieces(
        _plan_piece,
        (problem, planner, settings[:, : agent.n_planned]),
        pieces,
        executor=executor,
        progress=label,
        resident=problem,
    )
    sweeps, *tables = zip(*found, strict=True)
    solved = SolvedGoals(*(_joined(parts, like) for parts in tables))
    return GoalPlan(labels, np.concatenate(sweeps), problem, solver, settings, solved)


def require_base_world(mdp: MDP, goal_reward: float) -> None:
    """Check what all the goals share."""
    if not isinstance(mdp, MDP) or mdp.goal is not None:
        raise InputError("mdp must be a single MDP that has no goal yet")
    if not isinstance(goal_reward, Real) or not math.isfinite(goal_reward):
        raise InputError(f"goal_reward must be a finite number, not {goal_reward!r}")


def goal_problem(mdp: MDP, options: Options, goals: Labels, goal_reward: float, goal_features: GoalFeatures) -> Problem:
    """Return a task for each goal, in their order, with options that overlook it."""
    require_distinct(goals, "goals")
    if not goals:
        raise InputError("there is no goal to plan for")
    _require_states(goals, mdp)
    tasks = {(None, goal): mdp.with_goal(goal, reward=goal_reward, options_see_goal=False) for goal in goals}
    problem = Problem(tasks, options, goal_features)
    if problem.learned_kinds:
        name = next(iter(problem.learned_kinds))
        raise InputError(f"option {name!r} is learned, so it cannot overlook the goal, as plans for many goals need")
    return problem


def goals_of(trajectories: Sequence[Trajectory], mdp: MDP) -> Labels:
    """Return the distinct goals of trajectories, which must all name one, in the order of the states."""
    for number, trajectory in enumerate(trajectories):
        if trajectory.goal is None:
            raise InputError(f"{name_of(trajectories, number)} has no goal")
    goals = dict.fromkeys(trajectory.goal for trajectory in trajectories)
    _require_states(goals, mdp)
    return tuple(sorted(goals, key=mdp.state_number.__getitem__))


def encode_for_goals(problem: Problem, trajectories: Sequence[Trajectory]) -> Encoded:
    """Encode trajectories in the tasks of `goal_problem`. One that goes on after its goal is let through."""
    (base,) = problem.bases
    place = {mdp.goal: task for task, mdp in enumerate(problem.mdps)}
    if strays := [goal for goal in goals_of(trajectories, base) if goal not in place]:
        raise InputError(f"the goal {strays[0]!r} was not planned for")
    task = np.array([place[trajectory.goal] for trajectory in trajectories], np.int64)
    return encode(Tasks(base), trajectories, with_goals=False)._replace(task=task)


def _require_states(goals: Iterable[Hashable], mdp: MDP) -> None:
    if strays := [goal for goal in goals if goal not in mdp.state_number]:
        raise InputError(f"goals: {unknown('state', strays[0], mdp.states)}")


def _plan_piece(shared: tuple[Problem, FixedPointSolver, Floats], tasks: Ints) -> tuple[Ints, Reals, Reals, Reals]:
    """Return the sweeps [goal], and the values, the log partitions and the arrivals [block, state, lane]."""
    problem, planner, settings = shared
    jobs = planner.jobs(tasks, settings.repeat(len(tasks), axis=0))
    values, log_partition, outcome = planner.solve(jobs)
    if len(failed := tasks[~outcome["converged"]]):
        cause = cause_of_failure(outcome["has_no_values"][~outcome["converged"]][0])
        raise ConvergenceError(f"for the goal {problem.mdps[failed[0]].goal!r}, {cause}")
    for by_state, dead_row in zip(values, problem.tables.tasks["dead_row"][tasks], strict=True):
        if dead_row != ABSENT:
            by_state[problem.tables.dead[dead_row]] = _FATAL
    like = precisions_for(planner.solver)[0]
    return outcome["sweeps"], _in_blocks(values, like), _in_blocks(log_partition, like), _in_blocks(jobs.arrival, like)


def _in_blocks(table: Floats, like: Reals) -> Reals:
    """Turn [goal, state] into [block, state, lane]. Spare lanes hold 0, and a table with no state has no block."""
    width = BYTES // like.itemsize
    firsts = range(0, len(table) if table.size else 0, width)
    blocks = np.zeros((len(firsts), table.shape[1], width), like.dtype)
    for block, first in zip(blocks, firsts, strict=True):
        block[:, : len(table) - first] = table[first : first + width].T
    return blocks


def _joined(parts: Sequence[Reals], like: Reals) -> Reals:
    blocks = aligned_zeros(sum(part.size for part in parts), like).reshape(sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=blocks)


def _from_blocks(blocks: Reals, places: Ints) -> Reals:
    """Return [goal, state] for the goals at these places."""
    block, lane = np.divmod(places, blocks.shape[2])
    return np.ascontiguousarray(blocks[block, :, lane])
