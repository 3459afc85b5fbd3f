"""What a planner declares, and the full planner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from bihrl.model.agents.parameters import Parameter
from bihrl.model.agents.problem import Problem
from bihrl.model.io.labels import Labels
from bihrl.model.kernels.tables import Solver
from bihrl.model.solvers.fixed_point import FixedPointSolver
from bihrl.model.solvers.learned import LearnedSolver
from bihrl.model.solvers.values import ValueSolver
from bihrl.model.support.arrays import Ints


class Strata(NamedTuple):
    """What a solver is built for: some *strata*, each a task with the trajectories that share a plan in it."""

    problem: Problem
    solver: Solver
    columns: Mapping[str, slice]  # of each parameter in a job's setting; an optional one only if it is given
    task: Ints  # [stratum]
    starts: Sequence[Ints]  # by stratum, the states that its trajectories start in
    group: Ints  # [stratum]


@dataclass(frozen=True)
class Planner:
    """How an agent values the states that its choices lead to. This one plans nothing, and values all at 0."""

    parameters: ClassVar[Mapping[str, Parameter]] = {}  # beside θ, ω, β and the discount

    @property
    def labels(self) -> Mapping[str, Labels]:
        """The labels on each axis that its parameters bring."""
        return {}

    def solver_for(self, strata: Strata) -> ValueSolver:
        """Return what works out its values."""
        return ValueSolver(strata.problem.tables, strata.solver, strata.task)


@dataclass(frozen=True)
class FullPlanner(Planner):
    """A planner that looks to the end: V = B(V)."""

    def solver_for(self, strata: Strata) -> ValueSolver:
        """Return soft value iteration."""
        problem = strata.problem
        arguments = problem.tables, problem.unfolded, strata.solver, strata.task, strata.starts
        if problem.learned:
            return LearnedSolver(problem.learned, *arguments)
        return FixedPointSolver(*arguments, problem.goal_features, group=strata.group)
