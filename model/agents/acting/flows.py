"""What some trips add up to under one setting: exactly where memory is short, and otherwise by simulation."""

import copy
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bihrl.model.agents.acting.chain import add_chain_flows, add_drawn_flows
from bihrl.model.agents.acting.draws import Plans, actor_for, draw_planned, plans_of
from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.agents.cues import history
from bihrl.model.agents.design import Design
from bihrl.model.agents.planners.planner import FullPlanner
from bihrl.model.kernels.rows import ABSENT, CUT, TRAJECTORY, Rows
from bihrl.model.runtime.limits import MAX_ROWS, require_memory
from bihrl.model.solvers.departures import Departures
from bihrl.model.support.arrays import Bools, Floats, Ints, starts_of
from bihrl.model.support.errors import InputError

_OF_THE_STATE = {history.STAY, history.TOWARD_GOAL}
_OF_THE_LAST_STEP = {history.REPEAT, history.BACK, history.TABLE}
_FIRST_LIMIT, _LAST_LIMIT = 16, 70_000  # steps of a simulated trip


class Traffic(NamedTuple):
    """An *outcome* is an entry of P(s'|s,a), as `Dynamics` lays them out."""

    flows: Floats  # [outcome], the expected number of times that it happens
    counts: Floats  # [run, outcome], the number on one occasion
    estimates: Floats  # [run, outcome], of the flows, from each simulation alone
    values: Floats  # [trajectory], V of its start
    returns: Floats  # [trajectory], its expected discounted return; empty for a planner who looks to the end


def has_short_memory(agent: CompiledAgent) -> bool:
    """Say whether decisions depend on at most the last step, so that flows are exact."""
    return {cue.kind for cue in agent.cues.values()} <= _OF_THE_STATE | _OF_THE_LAST_STEP


class Trips:
    """A design's trajectories, each of which is made with some `chance` [trajectory], until it ends or the `horizon`.

    Neighbours that have one `row` [trajectory] of the demand share its count between them. One that is made stands for
    `scale` [trajectory] real trips, which is at least 1. Threads may share this.
    """

    def __init__(
        self, design: Design, chance: Floats, row: Ints, horizon: int | None, scale: Floats | float = 1
    ) -> None:
        self.design = design
        self.chance = chance
        self.scale = scale * np.ones(len(chance))
        self.row = row
        self.horizon = horizon
        self._is_bounded = not isinstance(design.agent.planner, FullPlanner)
        self._limit = _FIRST_LIMIT
        if horizon is None and not all(mdp.terminal.any() for mdp in design.problem.mdps):
            raise _endless()

    def traffic(self, settings: Floats, n_runs: int, rng: np.random.Generator) -> Traffic:
        """Plan under `settings` [group, parameter], and follow the trips. Without a short memory, `n_runs` is not 0."""
        design, planner, n_trips = self.design, self.design.planner, len(self.chance)
        is_exact, n_outcomes = has_short_memory(design.agent), len(design.dynamics.successor_state)
        values, returns, drawn_returns = np.zeros(n_trips), np.zeros(n_trips * self._is_bounded), np.zeros(n_trips)
        # A count's mean grows with a trip's scale, and its distance from the mean with the square root.
        scales = [self.scale, np.sqrt(self.scale)] if n_runs and (self.scale > 1).any() else [self.scale]
        means, drawn = np.zeros((len(scales), n_outcomes)), np.zeros((len(scales), n_runs, n_outcomes))
        # Systematic sampling gives a row exactly its count, where that is whole.
        reach = self.chance.cumsum() + rng.random((n_runs, self.row.max() + 1))[:, self.row]
        is_made = np.floor(reach) > np.floor(reach - self.chance)
        strata = np.arange(len(design.group) if n_runs else 0)
        every_job = design.jobs(strata, design.rows_for(strata, settings))
        for batch in self._batches(settings, is_exact):
            is_here = np.zeros(n_trips, bool)
            for plans in batch:
                trajectories, their_jobs, jobs, solution = plans
                is_here[trajectories] = True
                believed = planner.own_values(jobs, solution)
                values[trajectories] = believed[their_jobs, design.starts.state[trajectories]]
                if is_exact:
                    for scale, flows in zip(scales, means, strict=True):
                        self._add_exact(plans, settings, self.chance * scale, flows, returns)
            for run, stream in enumerate(rng.spawn(n_runs)):
                rows = self._whole_rows(batch, settings, is_made[run] & is_here, stream)
                parts = planner.tables, design.dynamics, design.starts, rows, every_job, design.stratum
                for scale, counts in zip(scales, drawn[:, run], strict=True):
                    earned = add_drawn_flows(*parts, scale, counts)
                drawn_returns += earned
        if not is_exact:
            means = drawn.mean(axis=1)
            returns = drawn_returns / (n_runs * self.chance) if self._is_bounded else returns
        return Traffic(means[0], drawn[-1] + (means[0] - means[-1]), drawn[0], values, returns)

    def _batches(self, settings: Floats, is_exact: bool) -> Iterable[Sequence[Plans]]:
        """Give a few plans at a time or, as a long memory needs them in each run, all at once."""
        design = self.design
        if is_exact:
            return ([plans] for plans in plans_of(design, settings, in_turn=True))
        require_memory(16.0 * len(design.group) * design.planner.n_values, "the plans", "predict for fewer goals")
        return [list(plans_of(design, settings))]

    def _add_exact(self, plans: Plans, settings: Floats, demand: Floats, flows: Floats, returns: Floats) -> None:
        design, agent, planner = self.design, self.design.agent, self.design.planner
        trajectories, their_jobs, jobs, solution = plans
        trips = trajectories, design.starts.state[trajectories], demand[trajectories]
        departures = Departures(starts_of(np.bincount(their_jobs)), *trips)
        left = np.arange(len(jobs.task))
        # The planner's own algebra knows of no cue, lapse or horizon, and counts an option as one choice.
        if self.horizon is None and not (
            settings[:, agent.n_planned :].any() or settings[:, agent.columns["omega"]].any()
        ):
            by_choice = np.zeros(len(planner.tables.choices.label))
            left = left[~planner.add_flows(jobs, solution, departures, by_choice)]
            first_outcome = design.dynamics.successor_start[:-1]  # a pair of a linear system has no other
            flows[first_outcome] += by_choice[: len(first_outcome)]
        if len(left):
            actor = actor_for(design, settings, 2)._replace(dynamics=planner.dynamics_under(jobs, design.dynamics))
            recalls = any(cue.kind in _OF_THE_LAST_STEP for cue in agent.cues.values())
            solved = jobs, left, solution.values, planner.n_states, planner.mixture(jobs)
            horizon = ABSENT if self.horizon is None else self.horizon
            if not add_chain_flows(actor, recalls, *solved, departures, horizon, flows, returns):
                raise _endless()

    def _whole_rows(self, plans: Sequence[Plans], settings: Floats, is_made: Bools, rng: np.random.Generator) -> Rows:
        """Allow more steps until no trip is cut short. The random numbers stay the same, so this selects nothing."""
        limit = self._limit
        while True:
            limit = limit if self.horizon is None else min(limit, self.horizon)
            if limit * int(is_made.sum()) > MAX_ROWS or (self.horizon is None and limit > _LAST_LIMIT):
                raise _endless()
            rows = draw_planned(self.design, plans, limit * is_made, settings, copy.deepcopy(rng))
            if limit == self.horizon or not is_made[rows[rows[:, CUT] == 1, TRAJECTORY]].any():
                self._limit = max(limit, self._limit)
                return rows
            limit *= 4


def _endless() -> InputError:
    return InputError("some trips do not end, or take many thousands of steps; state a horizon, or a shorter one")
