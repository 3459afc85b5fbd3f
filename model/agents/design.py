"""All that is fixed about an experiment before any step is taken or any parameter is known."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bihrl.model.agents.agent import Agent
from bihrl.model.agents.chronology import chronology_of, remembered_among, with_goals_of
from bihrl.model.agents.compiled import CompiledAgent, as_group, as_solver
from bihrl.model.agents.cues import history as kernels
from bihrl.model.agents.cues.functions import FunctionCues
from bihrl.model.agents.inputs import Inputs
from bihrl.model.agents.planners.planner import Strata
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.agents.steps import Steps, read_steps
from bihrl.model.data.trajectories import Encoded, Trajectory, as_trajectories, encode, name_of
from bihrl.model.kernels.rows import ABSENT, ACTION, FIELDS, STATE, TRAJECTORY, Rows, Starts
from bihrl.model.kernels.support import INSIDE, UNDEFINED, locate
from bihrl.model.kernels.tables import Jobs
from bihrl.model.solvers.values import ValueSolver
from bihrl.model.support.arrays import Floats, Ints, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.tasks import Tasks, Worlds

_NO_ROWS = np.zeros((0, len(FIELDS)), np.int32)


class Design:
    """Trajectories' starts, sorted into *strata*: one for each distinct (group, task), which is planned for once.

    An agent whose cues have memories or are functions also needs the `trajectories`, for their names and columns. Those
    of `history` enter its memory, and are not modelled.

    Attributes
    ----------
    stratum : array, shape (trajectory,)
    group : array, shape (stratum,)
        Strata are in order of group. Where settings have one row, it serves every group.
    trajectory, member_start : arrays, shapes (member,) and (stratum + 1,)
        The trajectories in order of stratum.
    planner : ValueSolver
    groups_are_independent : bool
        False if a group's scores depend on other groups' settings, as a learner's may.
    """

    def __init__(
        self,
        agent: CompiledAgent,
        starts: Starts,
        group: Ints | None = None,
        trajectories: Sequence[Trajectory] = (),
        history: Sequence[Trajectory] = (),
        *,
        solver_for: Callable[[Strata], ValueSolver] | None = None,
    ) -> None:
        self.agent = agent
        self.problem = problem = agent.problem
        self.dynamics = problem.dynamics
        self.starts = starts
        self.groups_are_independent = True
        n_tasks = len(problem.mdps)
        keys, self.stratum = np.unique(starts.task + (0 if group is None else group) * n_tasks, return_inverse=True)
        self.group, task = np.divmod(keys, n_tasks)
        self.trajectory = np.argsort(self.stratum, stable=True)
        self.member_start = starts_of(np.bincount(self.stratum))
        first_states = np.split(starts.state[self.trajectory], self.member_start[1:-1])
        strata = Strata(problem, agent.solver, agent.columns, task, first_states, self.group)
        self.planner = (solver_for or agent.planner.solver_for)(strata)

        self.history = tuple(history)
        self._named = (*trajectories, *history) if agent.has_long_memory else ()
        self._remembered_rows = _NO_ROWS
        if history:
            encoded = encode(problem, [*(each.beginning() for each in trajectories), *history])
            require_known_actions(agent, encoded, self._named)
            starts, self._remembered_rows = encoded.starts, encoded.rows[len(trajectories) :]
        self.chronology = chronology_of(agent, starts, self.group[self.stratum], self._named)

    def rows_for(self, strata: Ints, settings: Floats) -> Floats:
        """Give each of these strata its group's row of `settings` [group, parameter]."""
        return settings.take(self.group[strata], axis=0, mode="clip")

    def jobs(self, strata: Ints, rows: Floats) -> Jobs:
        """Pair each of these strata with the planner's part of one of the `rows` [job, parameter]."""
        return self.planner.jobs(strata, rows[:, : self.agent.n_planned].copy())

    def locate(self, settings: Floats) -> int:
        """Say whether contiguous `settings` [group, parameter] are `INSIDE` the support, `OUTSIDE` or `UNDEFINED`."""
        return locate(settings, self.agent.support)

    def locate_inputs(self, inputs: Inputs) -> int:
        """Say the same of all the inputs. A log density may be −inf, but no other number that is not finite."""
        place = self.locate(inputs.settings)
        return UNDEFINED if place == INSIDE and inputs.step_logp.size and not inputs.step_logp.max() < np.inf else place

    def read_steps(self, rows: Rows) -> Steps:
        """Read a table of trajectories that have these starts, and after them those that are only remembered."""
        rows = np.concatenate([rows, self._remembered_rows], dtype=np.int32, casting="unsafe")
        return read_steps(self.planner.tables, self.dynamics, self.chronology.starts, np.ascontiguousarray(rows))

    @contextmanager
    def python_cues(self) -> Iterator[None]:
        """Let this thread's kernels call the cues that are Python functions, for one pass through the trajectories."""
        kernels.python_cues.fill = FunctionCues(self.agent.cues, self.problem, self.chronology, self._named)
        try:
            yield
        finally:
            del kernels.python_cues.fill

    def note_what_varies(self, names: Iterable[str]) -> None:
        """Set `groups_are_independent`, given which parameters may differ between groups."""
        learning = {"theta", "discount"}.union(*(cue.parameters for cue in self.agent.cues.values()))
        if self.agent.learns and learning.intersection(names):
            pairs = np.unique([self.chronology.memory, self.chronology.group], axis=1)
            self.groups_are_independent = len(set(pairs[0])) == len(pairs[0])


def design_for(
    mdp: Worlds,
    options: Options,
    trajectories: Sequence[Trajectory],
    parameters: Mapping[str, Any],
    *,
    agent: Agent | None,
    group: ArrayLike | None,
    history: Iterable[Trajectory],
    backup: Any,
    repeats: Any,
    tolerance: Any,
    max_sweeps: Any,
) -> tuple[Design, Encoded]:
    """Check the arguments that the likelihood, the simulation and the PyMC variable share."""
    solver = as_solver(backup, tolerance, max_sweeps)
    given = [name for name, value in parameters.items() if value is not None]
    beta = parameters["beta"]
    plans = not isinstance(beta, int | float | np.number | np.ndarray) or bool(np.any(beta))

    def compiled(worlds: Worlds) -> CompiledAgent:
        problem = Problem(worlds, options, free_discount="discount" in given)
        return CompiledAgent(problem, solver, agent, given, repeats, plans=plans)

    options = list(options) if isinstance(options, Iterator) else options
    mind = compiled(mdp)
    if remembered := remembered_among(as_trajectories(history, "history"), trajectories, mind):
        mind = compiled(with_goals_of(remembered, mdp))
    encoded = encode(mind.problem, trajectories)
    require_known_actions(mind, encoded, trajectories)
    return Design(mind, encoded.starts, as_group(group, len(trajectories)), trajectories, remembered), encoded


def require_known_actions(agent: CompiledAgent, encoded: Encoded, trajectories: Sequence[Trajectory]) -> None:
    """Refuse a cue that remembers actions, where those were not recorded and do not follow from the states."""
    needy = [name for name, cue in agent.cues.items() if cue.needs_actions]
    if needy and (row := unclear_step(agent.problem, encoded)) is not None:
        number = int(encoded.rows[row, TRAJECTORY])
        raise InputError(
            f"{name_of(trajectories, number)}, row {row - encoded.row_start[number]}: several actions fit this step, "
            f"and {needy[0]} needs to know which was taken; record the actions"
        )


def unclear_step(tasks: Tasks, encoded: Encoded) -> int | None:
    """Return the first row whose action was not recorded and does not follow from the states."""
    rows = encoded.rows
    unrecorded = encoded.steps[rows[encoded.steps, ACTION] == ABSENT]
    for base, steps in tasks.by_base(unrecorded, encoded.task[rows[:, TRAJECTORY]]):
        ways: sparse.csr_array = base.mix_pairs(np.ones(len(base.pairs.state))) @ base.pairs.transitions.sign()
        if len(unclear := steps[ways[rows[steps, STATE], rows[steps + 1, STATE]] > 1]):
            return int(unclear[0])
    return None
