"""An agent in a problem's worlds: which parameters it has, where a setting holds them, and its cues as tables.

A *setting* is a row of numbers. The planner's come first, and end with the discount, ω and β, as its kernels expect.
Then come those that it does not foresee: the lapse, the cues' weights, and the cues' own parameters.
"""

from collections.abc import Collection, Mapping
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.agents.agent import PARAMETERS, Agent, as_agent
from bihrl.model.agents.cues import history
from bihrl.model.agents.cues.catalogue import CUES, HABITS, Cue, can_repeat_at_once, cue_tables
from bihrl.model.agents.cues.learner import Columns
from bihrl.model.agents.inputs import CUE_VALUES
from bihrl.model.agents.parameters import COEFFICIENTS, Parameter
from bihrl.model.agents.planners.planner import FullPlanner, Planner
from bihrl.model.agents.problem import Problem
from bihrl.model.io.labels import unknown
from bihrl.model.io.weights import as_weights
from bihrl.model.kernels.rows import ABSENT
from bihrl.model.kernels.tables import BACKUPS, LOGSUMEXP, Solver
from bihrl.model.runtime.limits import as_count
from bihrl.model.support.arrays import Floats, Ints, as_floats, starts_of
from bihrl.model.support.errors import InputError

type Backup = Literal["boltzmann", "max", "logsumexp"]
type Repeats = Literal["previous", "state"]

REPEATS = ("previous", "state")


class CompiledAgent:
    """An `Agent` that has those of its optional parameters that are `given`.

    Attributes
    ----------
    description : Agent
    planner : Planner
        The agent's own, unless it `plans` nothing, as where β is fixed at 0.
    cues : dict of Cue
        With the habits first.
    parameters, columns : dict
        Each parameter that it has, and its slice of a setting, in order.
    labels : dict
        Those on each axis.
    n_planned : int
        How many columns are the planner's.
    """

    def __init__(
        self,
        problem: Problem,
        solver: Solver,
        agent: Agent | None = None,
        given: Collection[str] = (),
        repeats: str = "previous",
        *,
        plans: bool = True,
    ) -> None:
        self.problem = problem
        self.solver = solver
        self.repeats = repeats
        self.description = agent = as_agent(agent)
        self.planner = agent.planner if plans or problem.learned_kinds else Planner()
        self.has_cue_values = CUE_VALUES in given
        self.plans = plans
        declared = agent.parameters
        _refuse_strays(given, declared)
        if problem.learned_kinds and (type(agent.planner) is not FullPlanner or "discount" in given):
            raise InputError("learned options need the full planner, and a fixed discount")
        self.cues = _with_habits(agent.cues, given, repeats, problem)

        declared = {name: each for name, each in declared.items() if name in given or not each.is_optional}
        declared |= {COEFFICIENTS: Parameter(COEFFICIENTS)} if problem.n_coefficients else {}
        order = [
            "theta",
            COEFFICIENTS,
            *agent.planner.parameters,
            "discount",
            "omega",
            "beta",
            "lapse",
            *HABITS,
            "cues",
        ]
        self.parameters = {name: declared[name] for name in order if name in declared} | declared
        self.labels = problem.labels | agent.labels | {COEFFICIENTS: tuple(range(problem.n_coefficients))}
        bounds = starts_of([len(self.labels[axis]) if axis else 1 for axis, *_ in self.parameters.values()]).tolist()
        self.columns = dict(zip(self.parameters, map(slice, bounds[:-1], bounds[1:]), strict=True))
        self.n_planned = self.columns["beta"].stop

    def check(self, name: str, given: Any) -> Floats:
        """Check one parameter, with any leading axes. None stands for its default."""
        axis, default, lowest, highest, *_, is_integer = parameter = self.parameters[name]
        if given is None and default is None and (axis is None or self.labels[axis]):
            raise InputError(f"this agent needs {name}")
        if axis is None:
            values = as_floats(default if given is None else given, name)
        else:
            values = as_weights(given, name, axis, self.labels[axis], default or 0.0)
        is_fit = np.isfinite(values) & (values >= lowest) & (values <= highest)
        if len(bad := np.argwhere(~(is_fit & (values == values.round()) if is_integer else is_fit))):
            which = name if axis is None else f"{name} for {axis} {self.labels[axis][bad[0, -1]]!r}"
            raise InputError(f"{which} must be {parameter.support}, not {values[tuple(bad[0])]}")
        if name == "beta" and self._divides_by_beta and (values == 0).any():
            raise InputError('beta must be above 0 under the "logsumexp" backup, which divides by it')
        return values

    def settings(self, given: Mapping[str, Any], group: Ints | None = None) -> Floats:
        """Check the parameters, and join them as [..., group, parameter]; there is one group if all is shared."""
        arrays = {}
        for name, parameter in self.parameters.items():
            values = given[name] if name == COEFFICIENTS else self.check(name, given.get(name))
            arrays[name] = values if parameter.axis else values[..., None]
        try:
            leading = np.broadcast_shapes(*(array.shape[:-1] for array in arrays.values()))
        except ValueError:
            shapes = ", ".join(f"{name} {array.shape[:-1]}" for name, array in arrays.items())
            raise InputError(f"the leading axes do not broadcast: {shapes}") from None
        for name, array in arrays.items():
            if group is not None and array.ndim > 1:
                require_groups(array.shape[-2], name, group)
        parts = [np.broadcast_to(array, (*leading, array.shape[-1])) for array in arrays.values()]
        settings = np.concatenate(parts, axis=-1)
        return np.ascontiguousarray(settings if group is not None and leading else settings[..., None, :])

    @cached_property
    def support(self) -> Floats:
        """The lowest and the highest value [2, parameter] of each column of a setting."""
        widths = [part.stop - part.start for part in self.columns.values()]
        bounds = np.repeat([(each.lowest, each.highest) for each in self.parameters.values()], widths, axis=0).T
        if self._divides_by_beta:
            bounds[0, self.columns["beta"]] = np.finfo(float).tiny
        return np.ascontiguousarray(bounds, float)

    @cached_property
    def cue_tables(self) -> history.Cues:
        """The cues, as the kernels read them."""
        return cue_tables(self.cues, self.problem)

    @cached_property
    def learner_columns(self) -> Columns:
        """Where a setting has the learner's parameters. They are ABSENT if there is none."""
        kinds = [cue.kind for cue in self.cues.values()]
        if history.LEARNED not in kinds:
            return Columns(ABSENT, ABSENT, ABSENT, ABSENT)
        starts = {name: part.start for name, part in self.columns.items()}
        weight = starts["lapse"] + 1 + kinds.index(history.LEARNED)
        return Columns(weight, starts["learning_rate"], starts["trace"], starts.get("discount", ABSENT))

    @property
    def learns(self) -> bool:
        """Whether it has a model-free learner."""
        return self.learner_columns.weight != ABSENT

    @property
    def has_cues_by_step(self) -> bool:
        """Whether the values of some cues depend on parameters, so that no two decisions are known to be alike."""
        return self.learns or self.has_cue_values

    @property
    def divisions(self) -> list[tuple[str, ...]]:
        """The columns that divide its memory, and then those of the cues that have memories of their own."""
        own = [cue.memory for cue in self.cues.values() if cue.memory]
        return list(dict.fromkeys([self.description.memory, *own]))

    @property
    def has_long_memory(self) -> bool:
        """Whether a decision may depend on other trajectories."""
        return any(cue.has_memory or cue.kind == history.REPEAT_IN_STATE for cue in self.cues.values())

    @property
    def _divides_by_beta(self) -> bool:
        return self.solver.backup == LOGSUMEXP and (self.plans or bool(self.problem.learned_kinds))


def _refuse_strays(given: Collection[str], declared: Mapping[str, Parameter]) -> None:
    for name in given:
        if name in PARAMETERS and name not in declared:
            raise InputError(f"this agent has no {name}; pass an agent whose planner or cues have it")
        if name not in (*declared, CUE_VALUES, COEFFICIENTS):
            raise InputError(unknown("parameter", name, declared))


def _with_habits(cues: Mapping[str, Cue], given: Collection[str], repeats: str, problem: Problem) -> dict[str, Cue]:
    if repeats not in REPEATS:
        raise InputError(unknown("value of repeats", repeats, REPEATS))
    habits = {name: CUES[name] for name in HABITS if name in given}
    if twice := habits.keys() & cues.keys():
        raise InputError(f"{min(twice)} is among the cues, and also has a weight under its own name; keep one")
    found = habits | dict(cues)
    for name, cue in found.items():
        if cue.kind == history.REPEAT and repeats == "state":
            found[name] = cue._replace(kind=history.REPEAT_IN_STATE)
        elif cue.kind == history.REPEAT and not can_repeat_at_once(problem):
            raise InputError(
                "no action here can ever be taken twice in a row, so perseveration would do nothing; use "
                'repeats="state", or give actions names that states share, such as directions'
            )
    return found


def as_solver(backup: str, tolerance: float, max_sweeps: int) -> Solver:
    """Check the solver's settings."""
    if backup not in BACKUPS:
        raise InputError(unknown("backup", backup, BACKUPS))
    if not isinstance(tolerance, Real) or not 0 < tolerance < np.inf:
        raise InputError(f"tolerance must be a positive number, not {tolerance!r}")
    return Solver(BACKUPS.index(backup), float(tolerance), as_count(max_sweeps, "max_sweeps", least=1))


def as_group(group: ArrayLike | None, n_trajectories: int) -> Ints | None:
    """Check that there is a group's number for each trajectory, if there are groups."""
    if group is None:
        return None
    numbers = np.asarray(group)
    if numbers.shape != (n_trajectories,) or (numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0)):
        raise InputError(f"group must hold one integer, 0 or more, for each of the {n_trajectories} trajectories")
    return numbers.astype(np.int64)


def as_one_setting(settings: Floats, caller: str) -> Floats:
    """Refuse batch axes, for callers that take a single value of each parameter."""
    if batch := settings.shape[:-2]:
        raise InputError(f"{caller} takes one setting of theta, omega and beta, not a batch of shape {batch}")
    return settings


def require_groups(n_groups: int, argument: str, group: Ints) -> None:
    """Check that a parameter is shared, or has an entry for every group."""
    if n_groups != 1 and group.max(initial=0) >= n_groups:
        raise InputError(f"group runs up to {group.max(initial=0)}, but {argument} has only {n_groups} groups")
