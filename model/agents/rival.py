"""The strongest flat rival: all that some trajectories can show of a mind with no options, and the priors on it.

Each extra is 0 where it is absent, and has a Normal prior around that, whose standard deviation is given here. So one
that is absent costs at most about half a nat in prediction. Comparisons and the search for skills both build on this.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from bihrl.model.agents.agent import MEMORY, Agent
from bihrl.model.agents.cues.catalogue import CUES, Cue, as_cues, can_repeat_at_once
from bihrl.model.agents.design import unclear_step
from bihrl.model.agents.distances import has_distances
from bihrl.model.agents.planners.look_ahead import LookAhead
from bihrl.model.agents.problem import Problem
from bihrl.model.data.columns import require_subjects
from bihrl.model.data.trajectories import Encoded, Trajectory
from bihrl.model.io.labels import Labels
from bihrl.model.options.behaviour import ActionSequence
from bihrl.model.options.models import behaviour_of
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks, Worlds

type Places = dict[str, dict[MDP, Labels]]  # by name, the states of each in each world

# Standard deviations. Those of rewards are in typical steps' rewards.
LOG_BETA_SD = 1.0  # around the value that was stated
LOG_HORIZON_SD = 1.0  # of −1 / log γ, around the world's
REWARD_SD = 1.0  # of a feature whose weight was stated
LIKING_SD = 1.0
SUBJECT_LOG_BETA_SD = 0.3
SUBJECT_REWARD_SD = 0.5
HEURISTIC_SD = 3.0
# The two arguments of Beta distributions.
SHARES = {"lapse": (1, 9), "learning_rate": (2, 3), "trace": (2, 2), "foresight": (3, 1.5)}

_HABIT_SD = {"perseveration": 2.0, "backtracking": 3.0}
_CUE_SD = {"stay": 3.0, "toward_goal": 1.0, "revisit": 1.0, "familiar": 0.5, "last_choice": 1.0, "learned": 1.0}
_PAIR_SD = 1.0
_ACROSS_GOALS = ("subject",)
_DEPTH = 6
_MOST_PLACES, _MOST_PAIRS = 20, 20


class Rival(NamedTuple):
    """What an agent lacks of the strongest flat rival, among what the data can show."""

    agent: Agent  # with its own planner and cues, and then the further ones
    habits: dict[str, float]  # the sd of each, with ``repeats="previous"``; any data can also show a lapse
    cues: dict[str, float]  # the sd of each further cue's weight
    gaps: list[str]  # what cannot be ruled out


def strongest_flat(problem: Problem, encoded: Encoded, trajectories: Sequence[Trajectory], agent: Agent) -> Rival:
    """Add the habits, the built-in cues with memory within and across goals, and the `pair_cues`."""
    knows_actions = unclear_step(problem, encoded) is None
    graphs = [base.graph for base in problem.bases]
    is_shown = {
        "perseveration": knows_actions and can_repeat_at_once(problem),
        "backtracking": any(graph.multiply(graph.T).sum() > (graph.diagonal() ** 2).sum() for graph in graphs),
        "stay": any(graph.diagonal().any() for graph in graphs),
        "toward_goal": has_distances(problem),
        "revisit": True,
    }
    cues = {name: CUES[name] for name in _CUE_SD if is_shown.get(name)}
    gaps = []
    if obstacle := _obstacle_to_memory(knows_actions, trajectories):
        gaps.append(f"no rival repeats itself or learns, as {obstacle}")
    else:
        for name in ("familiar", "last_choice"):
            cues[name] = CUES[name]._replace(memory=MEMORY)
            if len(problem.mdps) > 1:
                cues[f"{name}_across_goals"] = CUES[name]._replace(memory=_ACROSS_GOALS)
        cues["learned"] = CUES["learned"]

    def essence(cue: Cue) -> Hashable:
        return cue.kind, frozenset(cue.memory or agent.memory) if cue.has_memory else None

    owned = set(map(essence, agent.cues.values()))
    further, widths = {}, {}
    for name, cue in cues.items():
        if essence(cue) not in owned:
            label = f"further {name}" if name in agent.cues else name
            further[label] = cue
            widths[label] = _CUE_SD[name.removesuffix("_across_goals")]
    if "learned" in widths:
        widths["learned"] /= reward_scale(problem)
    if knows_actions:
        pairs = pair_cues(problem)
        if len(pairs) > _MOST_PAIRS:
            gaps.append(f"only {_MOST_PAIRS} of the candidates' {len(pairs):,} pairs of actions can be habits")
        further |= dict(islice(pairs.items(), _MOST_PAIRS))
        widths |= {name: _PAIR_SD for name in pairs if name in further}
    habits = {name: sd for name, sd in _HABIT_SD.items() if is_shown[name] and name not in agent.cues}
    return Rival(Agent(agent.planner, [agent.cues, further], agent.memory), habits, widths, gaps)


def pair_cues(problem: Problem) -> dict[str, Cue]:
    """Return a habit for each two actions that follow each other in a candidate sequence, the commonest first."""
    kinds = dict.fromkeys(option.kind for options in problem.options for option in options)
    pairs = Counter(pair for kind in kinds if isinstance(kind, ActionSequence) for pair in pairwise(kind.actions))
    return as_cues(
        pd.DataFrame({"previous_action": [first], "action": [second], f"{second!r} after {first!r}": 1.0})
        for (first, second), _ in pairs.most_common()
    )


def _obstacle_to_memory(knows_actions: bool, trajectories: Sequence[Trajectory]) -> str:
    try:
        require_subjects(trajectories, "each subject has a memory of their own")
    except InputError as error:
        return str(error)
    return "" if knows_actions else "the actions are not recorded and do not follow from the states"


def short_sighted(problem: Problem) -> LookAhead:
    """Return the planner of limited foresight. It needs a weight for each feature of its guess, and a ``foresight``."""
    return LookAhead(_DEPTH, ["unsolved", "distance"] if has_distances(problem) else ["unsolved"])


def reward_scale(problem: Problem) -> float:
    """Return what a typical step costs or pays."""
    rewards = np.concatenate([base.pairs.base_reward for base in problem.bases])
    return float(np.median(abs(rewards[rewards != 0]))) if rewards.any() else 1.0


def feature_sizes(problem: Problem) -> Floats:
    """Return the root mean square [feature] of each feature, where it is not 0."""
    choices, n_features = problem.tables.choices, len(problem.feature_names)
    n_entries = choices.feature_start[problem.tables.pair_start[-1]]  # the actions' come before the options'
    index, values = choices.feature_index[:n_entries], choices.feature_value[:n_entries]
    squares = np.bincount(index, values**2, n_features)
    return np.sqrt((squares + (squares == 0)) / np.bincount(index, None, n_features).clip(1))


def places_of(problem: Problem, trajectories: Sequence[Trajectory]) -> tuple[Places, list[str]]:
    """Return the distinct targets of the candidate options, which a flat agent may just like; and any gap."""
    places: Places = {}
    for base, options in dict.fromkeys(zip([mdp.base or mdp for mdp in problem.mdps], problem.options, strict=True)):
        for option in options:
            if (target := behaviour_of(option, base).target) is not None:
                places.setdefault(option.name, {})[base] = tuple(base.states[state] for state in np.flatnonzero(target))
    by_target = {tuple(by_base.items()): name for name, by_base in reversed(places.items())}
    names = [name for name in places if name in by_target.values()]
    gaps = []
    if len(names) > _MOST_PLACES:
        visits = Counter[Hashable](state for trajectory in trajectories for state in trajectory.states)
        gaps.append(f"only the {_MOST_PLACES} most visited of the candidates' {len(names):,} targets can be liked")
        names.sort(key=lambda name: -sum(visits[state] for states in places[name].values() for state in states))
    return {f"place of {name}": places[name] for name in names[:_MOST_PLACES]}, gaps


def with_places(mdp: Worlds, places: Places) -> Worlds:
    """Give the worlds a feature for entering each place."""
    tasks = Tasks(mdp)
    larger = {
        base: base.with_state_features({name: by_base.get(base, ()) for name, by_base in places.items()})
        for base in tasks.bases
    }
    mdps = {name: mdp.with_base(larger[mdp.base or mdp]) for name, mdp in zip(tasks.names, tasks.mdps, strict=True)}
    return mdps if tasks.named else mdps[None]
