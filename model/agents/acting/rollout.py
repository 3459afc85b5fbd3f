"""Trajectories drawn from solved jobs."""

from typing import NamedTuple

import numpy as np

from bihrl.model.agents.cues.history import (
    LEARNED,
    Chronology,
    Cues,
    Memory,
    cell_of_pair,
    empty_memory,
    enter,
    fill_cues,
    take,
)
from bihrl.model.agents.cues.learner import Columns, Learner, empty_learner, learn, lesson_of
from bihrl.model.agents.decisions import CueValues, Odds, Policy, Probabilities, decide, empty_odds, fill_odds
from bihrl.model.agents.steps import Steps, pair_taken
from bihrl.model.kernels.borrowing import borrowed
from bihrl.model.kernels.compilation import inner_loop, kernel, shared_loop, subroutine
from bihrl.model.kernels.rows import ABSENT, ACTION, CUT, DECISION, OPTION, STATE, TRAJECTORY, Rows
from bihrl.model.kernels.semiring import LOG, PROBABILITY, to_probability
from bihrl.model.kernels.tables import Dynamics, Index, Jobs, Tables
from bihrl.model.solvers.choices import choice_in, is_goal, job_at, n_choices_in, option_of
from bihrl.model.support.arrays import Floats, Ints


class Actor(NamedTuple):
    """An agent in the course of an experiment, and room for one decision."""

    tables: Tables
    dynamics: Dynamics
    cues: Cues
    chronology: Chronology
    settings: Floats  # [group, parameter]
    columns: Columns  # of the learner; its weight is ABSENT if there is none
    memory: Memory
    learner: Learner  # its slots are the memory's cells
    values: Floats  # [action, cue]
    slots: Ints  # [action]


@kernel
def new_actor(
    tables: Tables,
    dynamics: Dynamics,
    cues: Cues,
    chronology: Chronology,
    settings: Floats,
    columns: Columns,
    n_rows: int,
) -> Actor:
    """Return an agent who has not yet taken a step, and will enter at most this many states."""
    memory = empty_memory(cues, dynamics, chronology, n_rows if len(cues.kind) else 0)
    learner = empty_learner(settings, len(memory.key), n_rows if columns.weight != ABSENT else 0)
    most = 0
    for state in range(len(tables.place)):
        most = max(most, tables.pair_start[state + 1] - tables.pair_start[state])
    room = np.zeros((most, len(cues.kind))), np.zeros(most, np.int64)
    return Actor(tables, dynamics, cues, chronology, settings, columns, memory, learner, *room)


@kernel
def roll_out(
    actor: Actor,
    remembered: Steps,
    horizons: Ints,
    trajectories: Ints,
    their_jobs: Ints,
    jobs: Jobs,
    values: Floats,
    n_states: int,
    mixture: Floats,
    rng: np.random.Generator,
    rows: Rows,
) -> int:
    """Draw these trajectories in turn, end to end, into `rows`, which holds ABSENT. Return how many rows were used.

    One that is not modelled is not drawn, but taken in as it is `remembered`.
    """
    actor, jobs, values, mixture, rows = borrowed((actor, jobs, values, mixture, rows))
    most_items = len(actor.slots) + actor.tables.n_options
    odds, found = empty_odds(mixture.shape[1], most_items), Probabilities(np.empty(most_items), np.empty(most_items))
    used = 0
    for at, trajectory in enumerate(trajectories):
        if trajectory >= actor.chronology.n_modelled:
            _recall(actor, remembered, trajectory)
            continue
        number = their_jobs[at]
        job = job_at(actor.tables, jobs, number)
        setting = actor.settings[min(actor.chronology.group[trajectory], len(actor.settings) - 1)]
        unforeseen = setting[len(job.setting) :]
        policy = Policy(
            job, actor.dynamics, values[number], n_states, mixture[number], unforeseen, actor.cues.reaches_options
        )
        used += _draw_trajectory(
            actor, policy, odds, found, trajectory, rng, rows[used : used + horizons[trajectory] + 1]
        )
    return used


@subroutine
def _recall(actor: Actor, steps: Steps, trajectory: int) -> None:
    offset, first = actor.tables.tasks[actor.chronology.starts.task[trajectory]]["state_start"], steps.first[trajectory]
    enter(actor.memory, actor.dynamics, trajectory, offset + steps.state[first])
    for row in range(first, first + steps.n_rows[trajectory] - 1):
        _experience(actor, trajectory, pair_taken(steps, row), offset + steps.state[row + 1])
    if steps.n_steps[trajectory] == steps.n_rows[trajectory]:
        take(actor.memory, actor.dynamics, actor.chronology, pair_taken(steps, first + steps.n_steps[trajectory] - 1))


@inner_loop
def _find_slots(actor: Actor, trajectory: Index, state: Index) -> None:
    owner = actor.chronology.memory[trajectory]
    for action, pair in enumerate(range(actor.tables.pair_start[state], actor.tables.pair_start[state + 1])):
        actor.slots[action] = cell_of_pair(actor.memory, actor.dynamics, owner, pair)


@shared_loop
def _experience(actor: Actor, trajectory: Index, pair: Index, successor: Index) -> None:
    """Take in one step into a [world's state]."""
    memory, dynamics, chronology = actor.memory, actor.dynamics, actor.chronology
    take(memory, dynamics, chronology, pair)
    if actor.columns.weight != ABSENT:
        lesson = lesson_of(actor.tables, chronology, trajectory, actor.settings, actor.columns, memory.clock[1])
        slot = cell_of_pair(memory, dynamics, chronology.memory[trajectory], pair)
        _find_slots(actor, trajectory, successor)
        learn(actor.learner, actor.tables, dynamics, lesson, memory.clock[0], pair, slot, successor, actor.slots)
    enter(memory, dynamics, trajectory, successor)


@subroutine
def _draw_trajectory(
    actor: Actor,
    policy: Policy,
    odds: Odds,
    found: Probabilities,
    trajectory: int,
    rng: np.random.Generator,
    rows: Rows,
) -> int:
    """Fill `rows` until a terminal state, the goal or their end, and return how many were used."""
    job, dynamics, has_cues = policy.job, actor.dynamics, len(actor.cues.kind) > 0
    state = actor.chronology.starts.state[trajectory]
    if has_cues:
        enter(actor.memory, dynamics, trajectory, job.state_offset + state)
    option = phase = ABSENT
    for t in range(len(rows)):
        pair, stop = job.pair_start[state], job.pair_start[state + 1]
        has_ended = is_goal(job, state) or pair == stop
        rows[t, TRAJECTORY] = trajectory
        rows[t, STATE] = job.place[state]
        rows[t, CUT] = t == len(rows) - 1 and not has_ended
        if has_ended or t == len(rows) - 1:
            return t + 1

        rows[t, DECISION] = option == ABSENT
        if option == ABSENT:
            if has_cues:
                _perceive(actor, trajectory, job.state_offset + state)
            probabilities = choice_probabilities(policy, state, actor.values, odds, found)
            choice = choice_in(job, state, _draw_index(probabilities, rng.random()))
            if choice < stop:
                pair = choice
            else:
                option = option_of(job, choice)
                phase = dynamics.phase_start[option]
        if option != ABSENT:
            pair += _draw_index(dynamics.phase_policy[pair:stop, phase], rng.random())
        rows[t, ACTION] = job.choices.label[pair]
        rows[t, OPTION] = option

        first, stop = dynamics.successor_start[pair], dynamics.successor_start[pair + 1]
        state = dynamics.successor_state[first + _draw_index(dynamics.successor_probability[first:stop], rng.random())]
        if has_cues:
            _experience(actor, trajectory, pair, job.state_offset + state)
        if option != ABSENT:
            if rng.random() < dynamics.phase_termination[job.state_offset + state, phase]:
                option = ABSENT
            phase = dynamics.next_phase[phase]
    return 0


@subroutine
def _perceive(actor: Actor, trajectory: int, state: int) -> None:
    """Write the cues' values in the [world's state] last entered."""
    fill_cues(actor.cues, actor.tables, actor.dynamics, actor.chronology, actor.memory, actor.values)
    for cue, kind in enumerate(actor.cues.kind):
        if kind == LEARNED:
            _find_slots(actor, trajectory, state)
            for action, slot in enumerate(actor.slots):
                actor.values[action, cue] = actor.learner.values[slot]


@subroutine
def choice_probabilities(policy: Policy, state: Index, cues: Floats, odds: Odds, found: Probabilities) -> Floats:
    """Return the probability [item] of each choice in a state, given the `cues` [action, cue]. It lies in `found`."""
    first, values = np.int64(0), CueValues(cues, found.boost[:0])
    for semiring in (PROBABILITY, LOG):
        fill_odds(policy, state, semiring, odds, first)
        if decide(policy, state, semiring, odds, first, values, first, found, first):
            break
    probabilities = found.of_choice[: n_choices_in(policy.job, state)]
    for item, probability in enumerate(probabilities):
        probabilities[item] = to_probability(semiring, probability)
    return probabilities


@inner_loop
def _draw_index(probabilities: Floats, uniform: float) -> int:
    drawn = 0
    for index in range(len(probabilities)):
        if probabilities[index] > 0:
            drawn = index  # kept, in case rounding leaves the total just under `uniform`
            uniform -= probabilities[index]
            if uniform < 0:
                break
    return drawn
