"""A planner that looks a few choices ahead, and guesses the rest. `solvers/sweeps/` has the recursion."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bihrl.model.agents.distances import distances
from bihrl.model.agents.keyed_tables import KeyedTable, is_table, read_keyed_table, require_list
from bihrl.model.agents.parameters import PROBABILITY, Parameter
from bihrl.model.agents.planners.planner import Planner, Strata
from bihrl.model.agents.problem import Problem
from bihrl.model.io.labels import Labels, require_distinct
from bihrl.model.kernels.tables import MAX, Cotangents, Jobs, Solution
from bihrl.model.runtime.limits import MAX_DEPTH, MAX_TABLE_ENTRIES, as_count, require_within
from bihrl.model.solvers.values import ValueSolver
from bihrl.model.support.arrays import Floats, Ints, distinct_rows
from bihrl.model.support.errors import InputError

BUILT_IN = ("unsolved", "distance")
_USUAL_DEPTH = 10  # to size pieces of work by, where the depth is a parameter
_LEAST_CHANCE = 1e-300
_MANY_JOBS = 50  # among which some may well have the same plan


@dataclass(frozen=True, init=False, eq=False, repr=False)
class LookAhead(Planner):
    """A bounded planner, for an `Agent`. It looks a few choices ahead, and guesses the value of the states there.

    Its guess is V_0(s) = features(s, goal) · ψ, and 0 at terminal states. Depth counts choices, so an option lets it
    see further. It brings the agent three parameters:

    - ``heuristic`` is ψ, with the axis ``heuristic_feature``.
    - ``foresight`` is the probability p of looking one choice further, so that at each decision
      P(d) = (1 − p) p^(d−1), up to the depth. Without it, the agent always looks that far.
    - ``depth`` replaces the one given here. It may be a discrete variable.

    Parameters
    ----------
    depth : int, optional
        The most choices that it looks ahead.
    heuristic : sequence, optional
        The features of the guess: ``"unsolved"``, which is 1; ``"distance"``, the straight line to the goal in mean
        lengths of a step; and tables or their files. A table has the columns ``state``, perhaps ``goal``, and one for
        each feature. A state that it leaves out has 0.
    """

    parameters: ClassVar[Mapping[str, Parameter]] = {
        "heuristic": Parameter("heuristic_feature"),
        "foresight": PROBABILITY._replace(is_optional=True),
        "depth": Parameter(None, None, 1, MAX_DEPTH, f"a whole number from 1 to {MAX_DEPTH}", True, is_integer=True),
    }

    depth: int | None
    heuristic: Mapping[str, KeyedTable | None]

    def __init__(self, depth: int | None = None, heuristic: Iterable[Any] = ()) -> None:
        if depth is not None:
            require_within(as_count(depth, "depth", least=1), MAX_DEPTH, "choices to look ahead")
        require_list(heuristic, "heuristic")
        named: list[tuple[str, KeyedTable | None]] = []
        for entry in heuristic:
            table = (
                read_keyed_table(entry, ("state", "goal")) if is_table(entry, "heuristic feature", BUILT_IN) else None
            )
            named += [(name, table) for name in (table.columns if table else [entry])]
        require_distinct([name for name, _ in named], "the heuristic's features")
        vars(self).update(depth=depth, heuristic=dict(named))

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"LookAhead(depth={self.depth}, heuristic={list(self.heuristic)})"

    @property
    def labels(self) -> Mapping[str, Labels]:
        """The names of the heuristic's features, on the axis ``heuristic_feature``."""
        return {"heuristic_feature": tuple(self.heuristic)}

    def solver_for(self, strata: Strata) -> ValueSolver:
        """Return what works out its values."""
        if self.depth is None and "depth" not in strata.columns:
            raise InputError("a planner that looks ahead needs a depth, or a prior on it")
        return _LookAheadSolver(strata, self.depth, heuristic_features(self.heuristic, strata.problem))


def heuristic_features(heuristic: Mapping[str, KeyedTable | None], problem: Problem) -> Floats:
    """Return [task, state, feature], by the states of the tables."""
    width = max(len(mdp.states) for mdp in problem.unfolded)
    require_within(len(problem.mdps) * width * len(heuristic), MAX_TABLE_ENTRIES, "entries of the heuristic")
    features = np.zeros((len(problem.mdps), width, len(heuristic)))
    for column, (name, table) in enumerate(heuristic.items()):
        if table is None and name == "unsolved":
            features[..., column] = 1
            continue
        by_place = _from_table(table, name, problem) if table else distances(problem, "the heuristic 'distance'")
        for task, mdp in enumerate(problem.unfolded):
            features[task, : len(mdp.states), column] = by_place[task][mdp.place]
    return features


def _from_table(table: KeyedTable, name: str, problem: Problem) -> list[Floats]:
    table.table.require("state")
    state, *goals = table.key_numbers(problem).T
    found = []
    for mdp in problem.mdps:
        keys = problem.state_keys[mdp.base or mdp]
        goal = keys[mdp.goal_number] if mdp.base else None
        applies = goals[0] == goal if goals else np.ones(len(state), bool)
        if not applies.any():
            cause = "trajectories with no goal" if mdp.goal is None else f"the goal {mdp.goal!r}"
            raise InputError(f"{table.table.header_place}: the heuristic has no row for {cause}")
        found.append(np.bincount(state[applies], table.columns[name][applies], len(problem.state_labels))[keys])
    return found


class _LookAheadSolver(ValueSolver):
    """Level j of its values is that of looking depth − j choices ahead."""

    def __init__(self, strata: Strata, depth: int | None, features: Floats) -> None:
        super().__init__(strata.problem.tables, strata.solver, strata.task)
        self.n_values = self.n_states * (depth or _USUAL_DEPTH)
        self._depth = depth
        self._features = features
        self._columns = strata.columns
        self._bears_on_values = np.ones(strata.columns["beta"].stop, bool)
        for name in ["foresight", "beta"] if strata.solver.backup == MAX else ["foresight"]:
            self._bears_on_values[strata.columns.get(name, slice(0))] = False

    def guess(self, jobs: Jobs) -> Floats:
        return np.matvec(self._features[jobs.task], jobs.settings[:, self._columns["heuristic"]])

    def pull_back_guess(self, jobs: Jobs, by_guess: Floats, by_settings: Floats) -> None:
        by_settings[:, self._columns["heuristic"]] += np.vecmat(by_guess, self._features[jobs.task])

    def depth(self, jobs: Jobs) -> Ints:
        if "depth" in self._columns:
            return jobs.settings[:, self._columns["depth"].start].astype(np.int64)
        return np.full(len(jobs.task), self._depth, np.int64)

    def mixture(self, jobs: Jobs) -> Floats:
        if "foresight" not in self._columns:
            return super().mixture(jobs)
        p, (further, stops) = jobs.settings[:, self._columns["foresight"]], self._exponents(jobs)
        return np.where(further >= 0, p ** further.clip(0) * (1 - p) ** stops, 0.0)

    def solve(self, jobs: Jobs, *, apart: bool = False) -> Solution:
        if len(jobs.task) < _MANY_JOBS:
            return super().solve(jobs)
        first, kind = distinct_rows(np.column_stack([jobs.task, jobs.settings[:, self._bears_on_values]]))
        return Solution._make(part[kind] for part in super().solve(Jobs._make(part[first] for part in jobs)))

    def pull_back(self, jobs: Jobs, solution: Solution, cotangents: Cotangents) -> Floats:
        if "foresight" in self._columns:
            p = jobs.settings[:, self._columns["foresight"].start]
            going, stopping = ((cotangents.log_mixture * counts).sum(axis=1) for counts in self._exponents(jobs))
            by_p = going / p.clip(_LEAST_CHANCE) - stopping / (1 - p).clip(_LEAST_CHANCE)
            cotangents.settings[:, self._columns["foresight"].start] += by_p
        return super().pull_back(jobs, solution, cotangents)

    def _exponents(self, jobs: Jobs) -> tuple[Ints, Ints]:
        """Return those of p [job, level] and of 1 − p [level] in each level's probability."""
        depth = self.depth(jobs)
        level = np.arange(depth.max(initial=1))
        return depth[:, None] - 1 - level, level.clip(max=1)
