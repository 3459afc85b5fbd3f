"""What an agent has beside rewards and skills, out of all that the strongest flat rival has, and the priors on it."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, expit, polygamma

from bihrl.model.agents import rival as flat
from bihrl.model.agents.agent import Agent
from bihrl.model.agents.design import unclear_step
from bihrl.model.agents.parameters import Parameter
from bihrl.model.agents.planners.planner import FullPlanner
from bihrl.model.agents.problem import Problem
from bihrl.model.data.trajectories import Encoded, Trajectory
from bihrl.model.support.arrays import Floats

_OWN_AXES = ("feature", "option")  # of the rewards and the skills' weights, which an estimate holds apart
_WEIGHT_SD = 2.0  # in logits, where the rival states none


class Ingredients(NamedTuple):
    """What is added to the agent that the user gave."""

    has_habits: bool = False  # and a lapse, and notice of turns
    cues: tuple[str, ...] = ()
    is_short_sighted: bool = False


class Priors(NamedTuple):
    """An agent's other parameters, β first, as coordinates with Normal priors: logarithms or logits, where bounded."""

    agent: Agent
    entries: list[tuple[str, Hashable]]  # [coordinate], the parameter, and the label on its axis or None
    centre: Floats
    sd: Floats  # 0 where it is fixed
    lowest: Floats
    highest: Floats

    def values(self, coordinates: Floats) -> tuple[Floats, Floats]:
        """Return the parameters' values, and the derivative of each in its coordinate."""
        kinds = [np.isfinite(self.highest), np.isfinite(self.lowest)]
        lowest, span = np.where(kinds[1], self.lowest, 0), np.where(kinds[0], self.highest - self.lowest, 1)
        share, growth = expit(coordinates), np.exp(coordinates * kinds[1])
        values = lowest + np.select(kinds, [span * share, growth], coordinates)
        return values, np.select(kinds, [span * share * (1 - share), growth], 1)

    def starting_from(self, other: "Priors", coordinates: Floats) -> Floats:
        """Carry over another agent's `coordinates`. Those that it lacks are at their centres."""
        known = dict(zip(other.entries, coordinates, strict=True))
        return np.array(list(map(known.get, self.entries, self.centre)))


class Rivals:
    """The flat agents that some trajectories can tell apart. β is fixed only where there is no base reward."""

    def __init__(
        self,
        problem: Problem,
        encoded: Encoded,
        trajectories: Sequence[Trajectory],
        agent: Agent,
        repeats: str,
        beta: float | None,
    ) -> None:
        self._own = agent
        self._rival = rival = flat.strongest_flat(problem, encoded, trajectories, agent)
        self._short_sighted = flat.short_sighted(problem)
        self._reward_scale = flat.reward_scale(problem)
        self.gaps = rival.gaps
        self.richest = Ingredients(has_habits=True, cues=tuple(rival.cues))
        self.can_be_short_sighted = type(agent.planner) is FullPlanner

        knows_last_step = all(base.turns and base.turns.has_each for base in problem.bases)
        self._habits = {} if knows_last_step else dict(rival.habits)  # a reward for each turn would only repeat them
        if repeats == "state" and unclear_step(problem, encoded) is None and "perseveration" not in agent.cues:
            self._habits["perseveration"] = _WEIGHT_SD
        has_base_reward = problem.tables.choices.base_reward.any() or problem.tables.tasks["goal_value"].any()
        self._beta = math.log(beta or 1 / self._reward_scale), flat.LOG_BETA_SD * has_base_reward

    def priors(self, ingredients: Ingredients) -> Priors:
        """Return those of the agent with these ingredients."""
        own = self._own
        planner = self._short_sighted if ingredients.is_short_sighted else own.planner
        agent = Agent(
            planner, [own.cues, {name: self._rival.agent.cues[name] for name in ingredients.cues}], own.memory
        )
        rows: list[tuple[Any, ...]] = [(("beta", None), *self._beta, 0.0, math.inf)]
        for name, parameter in agent.parameters.items():
            is_extra = ingredients.has_habits and name in (*self._habits, *flat.SHARES)
            if (is_extra or parameter.is_always_stated) and name != "beta" and parameter.axis not in _OWN_AXES:
                for label in agent.labels[parameter.axis] if parameter.axis else [None]:
                    rows.append(
                        ((name, label), *self._normal(name, label, parameter), parameter.lowest, parameter.highest)
                    )
        entries, *columns = zip(*rows, strict=True)
        return Priors(agent, list(entries), *map(np.array, columns))

    def _normal(self, name: str, label: Hashable, parameter: Parameter) -> tuple[float, float]:
        """Return a coordinate's prior mean and sd. A Beta distribution gives those of its logit."""
        if name in flat.SHARES:
            shape = np.array(flat.SHARES[name])
            return -np.diff(digamma(shape)).item(), math.sqrt(polygamma(1, shape).sum())
        if parameter.axis in self._short_sighted.labels:
            return 0.0, flat.HEURISTIC_SD * self._reward_scale
        return 0.0, self._rival.cues.get(str(label), self._habits.get(name, _WEIGHT_SD))
