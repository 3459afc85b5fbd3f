"""Plans for many goals in one world."""

from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
import pandas as pd
import xarray as xr

from bihrl.model.agent.goal_problem import GoalFeatures, GoalPlanner, GoalProblem
from bihrl.model.agent.parameters import (
    MAX_SWEEPS,
    TOLERANCE,
    Backup,
    Weights,
    as_beta,
    as_omega,
    as_solver,
    as_weights,
)
from bihrl.model.agent.problem import Options
from bihrl.model.agent.simulation import DEFAULT_HORIZON, SimulatedTrajectory, decode, same_horizon
from bihrl.model.data.trajectories import Trajectory, as_trajectories, encode
from bihrl.model.kernels.goal_filter import NEVER, Belief, Solved, advance
from bihrl.model.kernels.goal_walks import Goal, Slopes, draw_walks, explain_walks
from bihrl.model.kernels.gradient import Pull
from bihrl.model.kernels.scores import Steps, read_steps
from bihrl.model.kernels.tables import NOTHING, SCALARS, Jobs, Rows
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.labels import Labels, plain, require_distinct
from bihrl.model.support.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.support.parallel import run_pieces
from bihrl.model.worlds.mdp import MDP


@dataclass(frozen=True, eq=False, repr=False)
class GoalPlan:
    """A solved planner for each of many goals, as `plan_goals` returns it.

    Attributes
    ----------
    goals : tuple
        The states that were planned for.
    values : xarray.DataArray, dims (goal, state)
        V(s) under each goal; it is 0 at the goal.
    sweeps : ndarray, shape (goal,)
        How many backups each took, starting from the optimal values.
    """

    goals: Labels
    sweeps: Ints
    _planner: GoalPlanner
    _solved: Solved

    @cached_property
    def values(self) -> xr.DataArray:
        """V(s), with dims (goal, state)."""
        states = self._planner.problem.mdp.states
        table = self._solved.values.transpose(0, 2, 1).reshape(-1, len(states))[: len(self.goals)].copy()
        table[np.arange(len(table)), self._solved.goal.ravel()[: len(table)].astype(int)] = 0
        return xr.DataArray(table, {"goal": as_index(self.goals), "state": as_index(states)}, ("goal", "state"))

    def log_likelihood(self, trajectories: Iterable[Trajectory]) -> Floats:
        """Return each trajectory's log probability under its own `goal`, given its first state.

        Parameters
        ----------
        trajectories : sequence of Trajectory

        Returns
        -------
        ndarray, shape (trajectory,)
        """
        walks = GoalWalks.of(self._planner.problem, as_trajectories(trajectories, "trajectories"))
        result, pull = np.zeros(len(walks.jobs.job)), walks.empty_pull()
        for goal, members in walks.members.items():
            result[members] = walks.explain(self._planner, self._goal(goal), members, pull)[0]
        return result

    def simulate(
        self,
        starts: Iterable[Trajectory],
        *,
        horizon: int = DEFAULT_HORIZON,
        seed: int | np.random.Generator | None = None,
    ) -> list[SimulatedTrajectory]:
        """Draw one walk from each trajectory's first state towards its `goal`.

        Parameters
        ----------
        starts : sequence of Trajectory
        horizon : int
            The most steps that a walk takes. One that has not arrived by then is marked as `cut`.
        seed : int or numpy.random.Generator, optional

        Returns
        -------
        list of SimulatedTrajectory
        """
        twins = [Trajectory(own.states[:1], **own._names()) for own in as_trajectories(starts, "starts")]
        problem, rng = self._planner.problem, np.random.default_rng(seed)
        walks, _ = GoalWalks.of(problem, twins), same_horizon(horizon, len(twins))
        drawn = [
            draw_walks(problem.world, walks.jobs, members, self._goal(goal), self._planner.setting, horizon, rng)
            for goal, members in walks.members.items()
        ]
        return decode(problem.tasks, twins, np.concatenate([walks.steps.rows[:0], *drawn]), with_goals=False)

    def __repr__(self) -> str:
        return f"<GoalPlan: {len(self.goals):,} goals among {self._solved.values.shape[1]:,} states>"

    @cached_property
    def _place(self) -> dict[int, int]:
        return {int(state): at for at, state in enumerate(self._solved.goal.ravel()[: len(self.goals)])}

    def _goal(self, state: int) -> Goal:
        if state not in self._place:
            raise ValueError(f"the goal {self._planner.problem.mdp.states[state]!r} was not planned for")
        block, lane = divmod(self._place[state], self._planner.width)
        _, *tables = self._solved
        return Goal(state, self._planner.reward, *(own[block % len(own), :, lane].astype(np.float64) for own in tables))

    def _first_belief(self) -> Belief:
        world, (n_blocks, width) = self._planner.problem.world, self._solved.goal.shape
        n_phases = np.diff(world.phase_start)[self._planner.setting.omega > 0].sum()
        return Belief(
            np.zeros_like(self._solved.goal), np.full((n_blocks, n_phases, width), NEVER, self._planner.precision)
        )

    def _advance(self, rows: Rows, belief: Belief) -> Floats:
        """Take more steps into `belief`, and return the log-likelihood [step, goal] after each."""
        planner = self._planner
        result = advance(planner.problem.world, planner.reward, planner.setting, self._solved, rows, belief)
        return result.reshape(len(result), belief.free.size)[:, : len(self.goals)].astype(np.float64)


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
    goals are asked for. Deterministic worlds whose options each end in one state get a kernel that is vectorised
    across goals; any other world gets that of `plan`, goal by goal.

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
    problem, solver = GoalProblem(mdp, options, goal_reward, goal_features), as_solver(backup, tolerance, max_sweeps)
    vectors = as_weights(theta, "theta", "feature", problem.feature_names, 0.0), as_omega(omega, problem.tasks)
    if any(own.ndim > 1 for own in vectors) or np.ndim(beta):
        raise ValueError("plan_goals takes one setting of theta, omega and beta, not a batch")
    if isinstance(goals, str):
        raise ValueError(f"goals must be a list of states; try [{goals!r}]")
    planner = GoalPlanner(problem, *vectors, float(as_beta(beta, solver)), solver)
    return solve_goals(planner, mdp.states if goals is None else tuple(map(plain, goals)), executor, progressbar)


def solve_goals(planner: GoalPlanner, goals: Labels, executor: Executor | None, progressbar: bool) -> GoalPlan:
    """Plan the goals block by block."""
    require_distinct(goals, "goals")
    if not goals:
        raise ValueError("there is no goal to plan for")
    entries = 3 * len(goals) * len(planner.problem.mdp.states)
    require_within(entries, MAX_TABLE_ENTRIES, f"table entries for {len(goals):,} goals", "plan fewer at a time")
    pieces, label = planner.pieces_of(planner.problem.numbers_of(goals)), "Planning" if progressbar else None
    found = run_pieces(GoalPlanner.solve, planner, pieces, executor=executor, progress=label, resident=planner.problem)
    blocks = list(chain(*found))
    solved = Solved(
        np.stack([own.goal for own in blocks]),
        np.stack([own.arrival for own in (blocks if planner.problem.goal_features else blocks[:1])]),
        np.stack([own.values for own in blocks]),
        np.stack([own.log_partition for own in blocks]),
    )
    return GoalPlan(goals, np.concatenate([own.sweeps for own in blocks])[: len(goals)], planner, solved)


def as_index(labels: Sequence[Hashable]) -> pd.Index:
    """Return labels as a coordinate, in which a tuple stays one label."""
    return pd.Index(list(labels), tupleize_cols=False)


@dataclass(frozen=True)
class GoalWalks:
    """Trajectories in a base world, sorted by their goals."""

    problem: GoalProblem
    jobs: Jobs
    steps: Steps
    members: dict[int, Ints]  # by the goal's state

    @classmethod
    def of(cls, problem: GoalProblem, trajectories: Sequence[Trajectory]) -> "GoalWalks":
        """Encode trajectories, which must all name their goals."""
        for number, own in enumerate(trajectories):
            if own.goal is None:
                raise ValueError(f"trajectory {number if own.id is None else own.id!r} has no goal")
        encoded = encode(problem.tasks, trajectories, with_goals=False)
        jobs = problem.tasks.jobs(encoded.task, encoded.task, encoded.first_state)
        goals = pd.Series(problem.numbers_of([own.goal for own in trajectories]))
        members = {int(goal): own.astype(np.int64) for goal, own in goals.groupby(goals).indices.items()}
        return cls(problem, jobs, read_steps(problem.world, jobs, encoded.rows, NOTHING), members)

    def empty_pull(self) -> Pull:
        """Allocate the working space of `explain`."""
        return Pull(np.zeros(len(self.problem.world.label)), np.zeros(len(self.problem.mdp.states)))

    def explain(self, planner: GoalPlanner, goal: Goal, members: Ints, pull: Pull) -> tuple[Floats, Slopes]:
        """Return these trajectories' log-likelihoods, and the slopes of their sum with the values held still."""
        setting = planner.setting
        slopes = Slopes(
            np.zeros(len(setting.theta) + len(setting.omega) + len(SCALARS)), *np.zeros((2, len(goal.values)))
        )
        return explain_walks(self.problem.world, self.jobs, self.steps, members, goal, setting, pull, slopes), slopes
