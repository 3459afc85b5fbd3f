"""An agent is a planner, cues and a lapse. It declares its parameters, and nothing above it needs their names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bihrl.model.agents.cues.catalogue import CUES, HABITS, Cue, as_cues
from bihrl.model.agents.parameters import COMMON, Parameter
from bihrl.model.agents.planners.planner import FullPlanner, Planner
from bihrl.model.agents.planners.registry import PLANNERS
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.io.labels import Labels, coordinate
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import features_of_kind
from bihrl.model.worlds.tasks import Worlds

MEMORY = ("subject", "task", "goal")


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Agent:
    """A kind of mind, without the values of its parameters.

    `log_likelihood`, `simulate` and `HierarchicalPlanner` take one as ``agent``, and its parameters as keywords.
    Every agent has these, and its planner may bring more:

    - ``theta``, ``omega`` and ``beta``, as in `plan`.
    - ``lapse``, ε: the probability that a decision is an action drawn evenly from those available.
    - ``perseveration``, κ: added to the logit of the action that repeats an earlier one.
    - ``backtracking``, ρ: added to each action's logit in proportion to its probability of returning to the state just
      left.
    - ``discount``, γ, in place of the world's.
    - ``cues``: the weights of its cues, with the axis ``cue``.
    - ``learning_rate``, η, and ``trace``, λ, if it has the cue ``"learned"``.

    Parameters
    ----------
    planner : LookAhead, optional
        By default it plans to the end. Where β is fixed at 0, nothing is planned.
    cues : sequence, optional
        Each gives every action a number, whose weight times it is added to the action's logit, and to an option's by
        the mean over its first action. The planner does not foresee them. An entry is one of these:

        - The name of a built-in cue: ``"stay"``, ``"toward_goal"``, ``"revisit"``, ``"familiar"``, ``"last_choice"``
          or ``"learned"``.
        - A table or its file, keyed by any of the columns ``previous``, ``previous_action``, ``state``, ``action``,
          ``next`` and ``goal``. Each other column is a cue, which is 0 where no row matches.
        - A function ``f(history, action, next_state)``, or a mapping from names to such. The cue is its expectation
          over the next state. ``history`` has the ``states`` and ``actions`` of this trajectory so far, its
          ``subject``, ``task``, ``goal`` and ``extra``, and the ``earlier`` histories in the same memory.
    memory : sequence of str
        The columns whose values have separate memories, for the cues that remember across trajectories.

    Attributes
    ----------
    parameters : dict
        All that it can be given, by name.
    """

    planner: Planner
    cues: Mapping[str, Cue]
    memory: tuple[str, ...]

    def __init__(
        self, planner: Planner | None = None, cues: Iterable[Any] = (), memory: Iterable[str] = MEMORY
    ) -> None:
        if not isinstance(planner, Planner | None):
            raise InputError(f"planner must be an instance, such as bihrl.LookAhead(depth=3), not {planner!r}")
        if planner and (taken := planner.parameters.keys() & _parameters_of([], CUES).keys()):
            raise InputError(f"{planner!r} declares the parameter {min(taken)!r}, which agents have already; rename it")
        if isinstance(memory, str):
            raise InputError(f"memory must be a list of columns; try [{memory!r}]")
        vars(self).update(planner=planner or FullPlanner(), cues=as_cues(cues), memory=tuple(memory))

    @property
    def parameters(self) -> dict[str, Parameter]:
        """All that it can be given, by name."""
        return _parameters_of([self.planner], self.cues)

    @property
    def labels(self) -> dict[str, Labels]:
        """The labels on the axes of its parameters, but for the world's features and options."""
        return {**self.planner.labels, "cue": tuple(self.cues)}

    def __repr__(self) -> str:
        return f"Agent({self.planner!r}, cues={list(self.cues)}, memory={list(self.memory)})"


def _parameters_of(planners: Iterable[Planner | type[Planner]], cues: Mapping[str, Cue]) -> dict[str, Parameter]:
    found = COMMON | {name: Parameter(is_optional=True) for name in HABITS}
    if cues:
        found["cues"] = Parameter("cue")
    for part in (*planners, *cues.values()):
        found |= part.parameters
    return found


PARAMETERS = _parameters_of(PLANNERS.values(), CUES)  # of any agent that a study file can describe


def as_agent(given: Agent | None) -> Agent:
    """Check an argument, whose default is the full planner with no cues."""
    if not isinstance(given, Agent | None):
        raise InputError(f"agent must be a bihrl.Agent, not {given!r}")
    return given or Agent()


def coords(mdp: Worlds, options: Options = (), agent: Agent | None = None) -> dict[str, list[int] | list[str]]:
    """Return the coordinates of the parameters, for ``pm.Model(coords=...)``.

    Parameters
    ----------
    mdp : MDP, or a mapping from task to MDP
    options : sequence of Option, or a mapping from task to such a sequence
    agent : Agent, optional

    Returns
    -------
    dict
        ``"feature"`` and ``"option"``, each in order of first appearance, and ``"cue"`` and ``"heuristic_feature"`` if
        the agent has any. Labels that are neither all integers nor all text, such as tuples, become text, so that
        results can be saved.
    """
    labels = Problem(mdp, options).labels | {axis: some for axis, some in as_agent(agent).labels.items() if some}
    labels["feature"] = features_of_kind(labels["feature"], None)  # effects are variables of their own
    return {axis: coordinate(some) for axis, some in labels.items()}
