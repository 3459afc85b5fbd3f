"""A fitted agent on other trips, or in another world."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from bihrl.analysis.prediction.situations import Key, Situation
from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.agents.design import Design, design_for
from bihrl.model.agents.inputs import STEP_LOGP
from bihrl.model.agents.parameters import COEFFICIENTS
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.observations import Observation
from bihrl.model.options.discounting import discounted
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.graphs import reachable_from
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks


class Transfer:
    """The agent of an `observation`, on those of some trips that can be made and that take a step.

    Attributes
    ----------
    is_stranded : array, shape (trip,)
        Whether there is no sure way from its start to its goal.
    moving : array
        The trips that the design has: those that are not stranded, and do not start at their end.
    design : Design or None
        Its tasks are named (task, goal).
    """

    def __init__(
        self, observation: Observation, situation: Situation, trips: Sequence[Trajectory], group: Ints, drawn: Floats
    ) -> None:
        self._fitted = fitted = observation.design.agent
        keys = [situation.key_of(trip) for trip in trips]
        worlds = situation.worlds_for(keys)
        if worlds and fitted.problem.has_free_discount:
            worlds = dict(zip(worlds, Tasks(discounted(worlds)).mdps, strict=True))
        self.is_stranded, has_arrived = _prospects(trips, keys, worlds)
        self.moving = np.flatnonzero(~self.is_stranded & ~has_arrived)
        self.design: Design | None = None
        if len(self.moving):
            used = {keys[at]: worlds[keys[at]] for at in self.moving}
            keywords = observation.rv.owner.op.keywords | {"history": (), "group": group[self.moving]}
            del keywords["horizon"]
            # Only whether a parameter is given counts here, and whether β is ever above 0.
            given = {name: True for name in observation.process.shapes if name != STEP_LOGP}
            beta = {"beta": drawn[..., fitted.columns["beta"]].max()}
            moving = [trips[at] for at in self.moving]
            self.design, _ = design_for(used, situation.options_for(used), moving, given | beta, **keywords)
            self._columns = _columns_by_label(fitted, self.design.agent)

    def settings(self, fitted: Floats) -> Floats:
        """Lay out a fit's settings [..., group, parameter] for this design."""
        return np.ascontiguousarray(fitted[..., self._columns])


def _prospects(trips: Sequence[Trajectory], keys: Sequence[Key], worlds: dict[Key, MDP]) -> tuple[Bools, Bools]:
    """Mark the trips that are stranded, and those that start at their end."""

    @cache
    def has_a_way(key: Key) -> Bools:
        mdp = worlds[key]
        ends = mdp.terminal if mdp.goal is None else mdp.place == mdp.goal_number
        return (reachable_from(mdp.graph.T, ends) | (not ends.any())) & ~mdp.dead

    is_stranded, has_arrived = np.ones(len(trips), bool), np.zeros(len(trips), bool)
    for at, (trip, key) in enumerate(zip(trips, keys, strict=True)):
        if key in worlds and (start := worlds[key].state_number.get(trip.states[0])) is not None:
            has_arrived[at] = worlds[key].terminal[start] or trip.states[0] == trip.goal
            is_stranded[at] = not (has_arrived[at] or has_a_way(key)[start])
    return is_stranded, has_arrived


def _columns_by_label(fitted: CompiledAgent, agent: CompiledAgent) -> Ints:
    """Give each column of the agent's settings its column in the fit's."""
    if COEFFICIENTS in agent.parameters and any(
        agent.labels[axis] != fitted.labels[axis] for axis in ("feature", "option")
    ):
        raise InputError("with learned options, the world must list the same features and options as the fit's")
    columns = []
    for name, (axis, *_) in agent.parameters.items():
        place = {label: at for at, label in enumerate(fitted.labels[axis] if axis else [None])}
        for label in agent.labels[axis] if axis else [None]:
            if label not in place:
                raise InputError(f"this world has the {axis} {label!r}, of which the fit knows nothing")
            columns.append(fitted.columns[name].start + place[label])
    return np.array(columns)
