"""A base world in which any state may be the goal, and the choice of a kernel to plan for those goals."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from bihrl.model.agent.problem import Options, Tasks
from bihrl.model.kernels.job_lanes.solve import (
    CONVERGED,
    OUT_OF_RANGE,
    UNAVAILABLE,
    Block,
    Graph,
    solve_blocks,
    start_block,
)
from bihrl.model.kernels.simd.aligned import aligned_like
from bihrl.model.kernels.simd.lanes import BYTES, EXP_LIMIT
from bihrl.model.kernels.state_lanes.iteration import ROUNDING
from bihrl.model.kernels.state_lanes.solve import Solution, solve
from bihrl.model.kernels.tables import ABSENT, LOGSUMEXP, Setting, Solver, World
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.failures import NOT_CONVERGED, ConvergenceError
from bihrl.model.support.graphs import reachable_from
from bihrl.model.support.labels import Labels, require_distinct, unknown
from bihrl.model.worlds.mdp import MDP

type GoalFeatures = Mapping[Hashable, ArrayLike] | None

LOOSE_TOLERANCE = 1e-3  # from here on, single precision is enough
_SINGLE_ROUNDING = 2.0**-20
_BLOCKS_PER_PIECE, _ENTRIES_PER_PIECE = 16, 2_000_000
_LEAST_BETA = 1e-5  # below it, `UNAVAILABLE` would not rule an option out


class GoalProblem:
    """The tables that all goals share, whatever the parameters."""

    def __init__(self, mdp: MDP, options: Options, goal_reward: float, goal_features: GoalFeatures) -> None:
        if not isinstance(mdp, MDP) or mdp.goal is not None:
            raise ValueError("mdp must be a single MDP that has no goal yet")
        if not isinstance(goal_reward, Real) or not math.isfinite(goal_reward):
            raise ValueError(f"goal_reward must be a finite number, not {goal_reward!r}")
        self.mdp: MDP = mdp
        self.tasks: Tasks = Tasks(mdp, options)
        self.goal_reward: float = float(goal_reward)
        self.goal_features: list[Any] = [
            _as_goal_feature(name, own, mdp) for name, own in (goal_features or {}).items()
        ]
        self.feature_names: Labels = (*mdp.feature_names, *(goal_features or ()))
        require_distinct(self.feature_names, "the features")
        world = self.tasks.tables()
        self.world: World = world
        n_choices, n_states = len(world.label), len(mdp.states)
        features = (world.feature_value, world.feature_index, world.feature_start)
        self.features: sparse.csr_array = sparse.csr_array(features, (n_choices, len(mdp.feature_names)))
        self.exits: sparse.csr_array = sparse.csr_array(
            (world.exit_weight, world.exit_state, world.exit_start), (n_choices, n_states)
        )

    def numbers_of(self, goals: Sequence[Hashable]) -> Ints:
        """Look up goals, and check that each gives every state a value."""
        mdp = self.mdp
        for goal in goals:
            if goal not in mdp._state_number:
                raise ValueError(f"goals: {unknown('state', goal, mdp.states)}")
        numbers = np.array([mdp._state_number[goal] for goal in goals], np.int64)
        if mdp.discount == 1:  # goals in one strongly connected block are reached from the same states
            for number in numbers[np.unique(mdp._block[numbers], return_index=True)[1]]:
                if not reachable_from(mdp._graph.T, mdp.terminal | (np.arange(len(mdp.states)) == number)).all():
                    mdp.with_goal(mdp.states[number], reward=0)  # which names the state
        return numbers

    @cached_property
    def option_choice(self) -> NDArray[np.int32]:
        """Each option's choice in each state, [state, option], or ABSENT."""
        start, table = self.world.option_start, np.full((len(self.mdp.states), len(self.tasks.option_names)), ABSENT)
        choices = np.arange(start[0], start[-1])
        table[np.repeat(np.arange(len(table)), np.diff(start)), self.world.label[choices]] = choices
        return table.astype(np.int32)

    @cached_property
    def is_dead_end(self) -> Bools:
        """The terminal states in which an option can end. As a goal, one would be that option's second landmark."""
        ends = self.world.exit_state[self.world.exit_start[self.world.pair_start[-1]] :]
        return self.mdp.terminal & (np.bincount(ends, minlength=len(self.mdp.states)) > 0)

    @cached_property
    def landmarks(self) -> Ints | None:
        """The one non-terminal state that each option ends in; None if one has more, or an action is stochastic."""
        first_option = self.world.pair_start[-1]
        exits = (self.exits[first_option:] @ sparse.diags_array(1.0 * ~self.mdp.terminal)).tocoo()
        landmarks = np.zeros(len(self.tasks.option_names), np.int64)
        option = self.world.label[first_option + exits.row]
        landmarks[option] = exits.col
        is_deterministic = 0 < first_option == self.mdp._pairs.transitions.nnz
        return landmarks if is_deterministic and (landmarks[option] == exits.col).all() else None


class GoalPlanner:
    """Plans blocks of goals under one (θ, ω, β), with the quickest kernel that is exact for each."""

    def __init__(self, problem: GoalProblem, theta: Floats, omega: Floats, beta: float, solver: Solver) -> None:
        own_theta, self.goal_theta = np.split(theta, [len(problem.mdp.feature_names)])
        self.problem, self.solver, self.setting = problem, solver, Setting(own_theta, omega, float(beta), 0.0, 0.0)
        self.reward = problem.world.base_reward + problem.features @ own_theta
        self.precision = np.dtype(np.float32 if solver.tolerance >= LOOSE_TOLERANCE else np.float64)
        self.width = BYTES // self.precision.itemsize
        self.uses_lanes = problem.landmarks is not None and beta >= _LEAST_BETA
        self.option_choice = np.ascontiguousarray(problem.option_choice[:, omega > 0])
        self._graphs: dict[Any, Graph] = {}

    def pieces_of(self, goals: Sequence[Any] | Ints) -> list[Any]:
        """Cut goals into whole blocks: enough to keep the lanes full, in bounded memory, with some for each core."""
        n_blocks = min(_ENTRIES_PER_PIECE // len(self.problem.mdp.states), len(goals) // 4) // self.width
        size = self.width * min(max(n_blocks, 1), _BLOCKS_PER_PIECE)
        return [goals[at : at + size] for at in range(0, len(goals), size)]

    def solve(self, goals: Ints) -> list[Block]:
        """Plan one piece. A goal whose odds outrun the precision is planned again in double, and then on its own."""
        blocks = self.in_lanes(goals, self.precision)
        for block in blocks:
            for lane in np.flatnonzero(block.status == OUT_OF_RANGE):
                (again,) = (
                    [block]
                    if self.precision == np.float64
                    else self.in_lanes(block.goal[[lane]].astype(np.int64), np.dtype(np.float64))
                )
                if again is block or again.status[0] == OUT_OF_RANGE:
                    self._solve_alone(block, int(lane))
                else:
                    for own, better in zip(block, again, strict=True):
                        own[..., lane] = better[..., 0]
            self.require_converged(block)
        return blocks

    def require_converged(self, block: Block) -> None:
        """Raise an error that names the first goal without a plan."""
        if len(failed := block.goal[block.status != CONVERGED]):
            raise ConvergenceError(f"for the goal {self.problem.mdp.states[int(failed[0])]!r}, {NOT_CONVERGED}")

    def in_lanes(self, goals: Ints, precision: np.dtype) -> list[Block]:
        """Plan goals in lanes, if they apply. Spare lanes of the last block repeat its last goal."""
        width, n_goals = BYTES // precision.itemsize, len(goals)
        places = np.pad(goals, (0, -n_goals % width), "edge").reshape(-1, width)
        tables = aligned_like(np.empty((3, len(places) + 1, len(self.problem.mdp.states), width), precision))
        for weight, table in zip(self.goal_theta, self.problem.goal_features, strict=True):
            tables[0, :-1] += weight.astype(precision) * table[places].transpose(0, 2, 1)
        numbers, counts = np.zeros((2, len(places) + 1, width), precision), np.zeros((2, len(places) + 1, width), int)
        numbers[0, :-1] = places
        arrays = (numbers[0], *tables, numbers[1], *counts)
        stacked, (*blocks, work) = Block(*(own[:-1] for own in arrays)), map(Block._make, zip(*arrays, strict=True))
        stacked.status[self.problem.is_dead_end[places] | (not self.uses_lanes)] = OUT_OF_RANGE
        stacked.status.flat[n_goals:] = CONVERGED
        if self.uses_lanes:
            for block in blocks:
                start_block(self.graph(precision), block)
            solve_blocks(self.graph(precision), stacked, work)
        last = (n_goals - 1) % width
        for own in blocks[-1][:-2]:
            own[..., last + 1 :] = own[..., [last]]
        return blocks

    def graph(self, precision: np.dtype) -> Graph:
        """Return the lanes' tables in one precision."""
        if precision not in self._graphs:
            self._graphs[precision] = self._build_graph(precision)
        return self._graphs[precision]

    def _build_graph(self, precision: np.dtype) -> Graph:
        problem, world, choice, (_, omega, beta, *_) = (
            self.problem,
            self.problem.world,
            self.option_choice,
            self.setting,
        )
        assert problem.landmarks is not None
        reward, discount = self.reward[: world.pair_start[-1]], float(problem.mdp.discount)
        unit = (
            max(1 - discount, 0.01) / beta  # its residual has one sign throughout, and so adds up along a path
            if self.solver.backup == LOGSUMEXP
            else min(abs(reward).max() or abs(problem.goal_reward), 1 / beta)
        )
        return Graph(
            world.pair_start,
            world.successor_state.astype(np.uint32),
            reward.astype(precision),
            np.exp(beta * (reward - reward.max())).astype(precision),
            problem.landmarks[omega > 0],
            np.log(omega[omega > 0]).astype(precision),
            np.where(choice == ABSENT, UNAVAILABLE, self.reward[choice]).astype(precision),
            np.where(choice == ABSENT, 0, (problem.exits @ ~problem.mdp.terminal)[choice]).astype(precision),
            float(reward.max()),
            problem.goal_reward / discount,
            discount,
            beta,
            self.solver.backup,
            EXP_LIMIT[8 * precision.itemsize] / 2,
            self.solver.tolerance * float(unit),
            _SINGLE_ROUNDING if precision == np.float32 else ROUNDING,
            self.solver.max_sweeps,
        )

    def _solve_alone(self, block: Block, lane: int) -> None:
        """Use the general kernel, in which a state outside the region has the value 0."""
        problem, mdp, goal = self.problem, self.problem.mdp, int(block.goal[lane])
        pinned, n_pairs = np.zeros(len(mdp.states)), len(mdp._pairs.state)
        pinned[goal] = problem.goal_reward / mdp.discount
        added = problem.exits @ pinned
        added[:n_pairs] += mdp._pairs.transitions @ block.arrival[:, lane]
        region = mdp._planning_order[mdp._planning_order != goal]
        jobs = problem.tasks.whole_job()._replace(
            region_state=region, region_start=np.array([0, len(region)]), is_goal_blind=np.ones(1, bool)
        )
        world = problem.world._replace(base_reward=problem.world.base_reward + added)
        solution = Solution(np.zeros(len(pinned)), np.zeros(len(added)), np.zeros(len(pinned), np.int64))
        ending = solve(world, jobs, 0, self.setting, self.solver, solution)
        q, first = self.reward + added + problem.exits @ solution.values, world.pair_start[region]
        block.values[:, lane], block.log_partition[:, lane] = solution.values + pinned, 0
        block.log_partition[region, lane] = self.setting.beta * q[first] - solution.log_policy[first]
        block.status[lane], block.sweeps[lane] = CONVERGED if ending.converged else OUT_OF_RANGE, ending.sweeps


def _as_goal_feature(name: Hashable, given: ArrayLike, mdp: MDP) -> np.ndarray:
    table, shape = np.asarray(given), (len(mdp.states),) * 2
    if table.shape != shape or table.dtype.kind not in "biuf" or not np.isfinite(table).all():
        raise ValueError(f"goal feature {name!r} must be finite numbers with the axes [goal, state], here {shape}")
    return table
