"""A fitted agent on other trips, or in another world."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pymc as pm

from bihrl.analysis.prediction.situations import Key, Situation
from bihrl.inference.objective.density import UNCOMPILED
from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.agents.design import Design, design_for
from bihrl.model.agents.inputs import STEP_LOGP
from bihrl.model.agents.parameters import COEFFICIENTS
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.effects import sd_name
from bihrl.model.distributions.observations import Observation
from bihrl.model.options.discounting import discounted
from bihrl.model.solvers.learned import Coefficients, n_columns
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.graphs import reachable_from
from bihrl.model.worlds.effects import kind_of_effect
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
    rows : array
        The steps of the moving trips, if they have any.

    Link and turn effects that the fit lacks are appended to `new_effects`. `drawn` are some of the fit's settings.
    """

    def __init__(
        self,
        observation: Observation,
        situation: Situation,
        trips: Sequence[Trajectory],
        group: Ints,
        drawn: Floats,
        new_effects: list[Hashable] | None = None,
        history: Sequence[Trajectory] = (),
    ) -> None:
        fitted = observation.design.agent
        keys = [situation.key_of(trip) for trip in trips]
        remembered = [situation.key_of(trip) for trip in history if fitted.has_long_memory]
        worlds = situation.worlds_for([*keys, *remembered])
        if worlds and fitted.problem.has_free_discount:
            worlds = dict(zip(worlds, Tasks(discounted(worlds)).mdps, strict=True))
        self.is_stranded, has_arrived = _prospects(trips, keys, worlds)
        self.moving = np.flatnonzero(~self.is_stranded & ~has_arrived)
        self.design: Design | None = None
        if len(self.moving):
            used = {key: worlds[key] for key in [*(keys[at] for at in self.moving), *remembered]}
            keywords = observation.rv.owner.op.keywords | {"history": history, "group": group[self.moving]}
            del keywords["horizon"]
            # Only whether a parameter is given counts here, and whether β is ever above 0.
            given: dict[str, Any] = {name: True for name in observation.process.shapes if name != STEP_LOGP}
            given["beta"] = drawn[..., fitted.columns["beta"]].max()
            moving = [trips[at] for at in self.moving.tolist()]
            self.design, encoded = design_for(used, situation.options_for(used), moving, given, **keywords)
            self.rows = encoded.rows
            self._columns = _columns_by_label(fitted, self.design.agent, new_effects)

    def settings(self, fitted: Floats) -> Floats:
        """Lay out a fit's settings [..., group, parameter] for this design."""
        return np.ascontiguousarray(fitted[..., self._columns])


def _prospects(trips: Sequence[Trajectory], keys: Sequence[Key], worlds: dict[Key, MDP]) -> tuple[Bools, Bools]:
    """Mark the trips that are stranded, and those that start at their end."""

    @cache
    def has_a_way(key: Key) -> Bools:
        mdp = worlds[key]
        if mdp.discount == 1 and not (mdp.base and mdp.base.terminal.any()):  # then any state with no way is dead
            return ~mdp.dead
        ends = mdp.terminal if mdp.goal is None else mdp.place == mdp.goal_number
        return (reachable_from(mdp.graph.T, ends) | (not ends.any())) & ~mdp.dead

    is_stranded, has_arrived = np.ones(len(trips), bool), np.zeros(len(trips), bool)
    for at, (trip, key) in enumerate(zip(trips, keys, strict=True)):
        if key in worlds and trip.n_steps:
            is_stranded[at] = False
        elif key in worlds and (start := worlds[key].state_number.get(trip.states[0])) is not None:
            has_arrived[at] = worlds[key].terminal[start] or trip.states[0] == trip.goal
            is_stranded[at] = not (has_arrived[at] or has_a_way(key)[start])
    return is_stranded, has_arrived


def _columns_by_label(fitted: CompiledAgent, agent: CompiledAgent, new_effects: list[Hashable] | None) -> Ints:
    """Give each column of the agent's settings its column in the fit's, or in the new effects that follow those."""
    columns = []
    for name in agent.parameters:
        column = {label: at for at, label in enumerate(_entries(fitted, name), fitted.columns[name].start)}
        for label in _entries(agent, name):
            if label in column:
                columns.append(column[label])
            elif new_effects is not None and kind_of_effect(label):
                new_effects += [label] * (label not in new_effects)
                columns.append(fitted.support.shape[1] + new_effects.index(label))
            else:
                raise InputError(f"this world has the feature {label!r}, of which the fit knows nothing")
    return np.array(columns)


def _entries(agent: CompiledAgent, name: str) -> Sequence[Hashable]:
    """Name each column of a parameter in a way that does not depend on the world."""
    if name != COEFFICIENTS:
        return agent.labels[axis] if (axis := agent.parameters[name].axis) else [None]
    features = agent.problem.feature_names
    layout = Coefficients.unpacked(np.arange(n_columns(len(features))), len(features))
    named = {
        int(at): (part, feature)
        for part, places in layout._asdict().items()
        for at, feature in zip(np.ravel(places), features if np.ndim(places) else [None], strict=True)
    }
    return [(option, *named[at]) for option in agent.problem.learned_kinds for at in sorted(named)]


def with_new_effects(
    drawn: Floats, names: Sequence[Hashable], model: pm.Model, points: Sequence[Any], rng: np.random.Generator
) -> Floats:
    """Append draws of some effects from their prior to the settings [draw, group, parameter] at these `points`."""
    if not names:
        return drawn
    kinds = [str(kind_of_effect(name)) for name in names]
    sds = [model[sd_name(kind)] for kind in dict.fromkeys(kinds)]
    sds_at = pm.compile(model.free_RVs, sds, on_unused_input="ignore", **UNCOMPILED)
    sd = np.array([sds_at(*point) for point in points])[:, list(map(list(dict.fromkeys(kinds)).index, kinds))]
    return np.concatenate([drawn, rng.normal(0, sd)[:, None].repeat(drawn.shape[1], axis=1)], axis=-1)
