"""An agent whose memory is at most its last step, as a Markov chain P. Its visits solve x = demand + Pᵀ x.

A *node* is a state with the phase of the running option or, at a decision, with the last step if a cue depends on it.
An *outcome* is an entry of P(s'|s,a), as `Dynamics` lays them out.
"""

from typing import Any, NamedTuple

import numpy as np

from bihrl.model.agents.acting.rollout import Actor, choice_probabilities
from bihrl.model.agents.cues.history import enter, fill_cues, take
from bihrl.model.agents.decisions import Odds, Policy, Probabilities, empty_odds
from bihrl.model.kernels.borrowing import borrowed
from bihrl.model.kernels.compilation import kernel, subroutine
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY, Rows, Starts
from bihrl.model.kernels.tables import Dynamics, Jobs, Tables
from bihrl.model.solvers.choices import choice_in, find, is_goal, job_at, option_of, pairs_in, plain_reward
from bihrl.model.solvers.departures import Departures
from bihrl.model.support.arrays import Floats, Ints

type _Node = tuple[Any, Any, Any, Any]  # state, phase, and the last step's state and pair; all but one may be ABSENT
type _Move = tuple[Any, Any, float]  # pair, phase and probability

_NEGLIGIBLE = 1e-12  # the share of the trips that may be left unfinished
# Trips are taken not to end if, in this many sweeps, over this share of those that were left goes on.
_PATIENCE, _STALLED = 1000, 0.9


class _Chain(NamedTuple):
    """The nodes that some trips can reach, in the order in which they were found, and the steps between them."""

    first: Ints  # [trip], its node
    reward: Floats  # [node], the expectation for its next step
    step_start: Ints  # [node + 1]; there is no step from the end
    target: Ints  # [step]
    outcome: Ints  # [step]
    probability: Floats  # [step]


@kernel
def add_chain_flows(
    actor: Actor,
    recalls: bool,
    jobs: Jobs,
    chosen: Ints,
    values: Floats,
    n_states: int,
    mixture: Floats,
    departures: Departures,
    horizon: int,
    flows: Floats,
    returns: Floats,
) -> bool:
    """Add the chosen jobs' `flows` [outcome], and say whether their trips end. The `horizon` may be ABSENT.

    `recalls` says whether a cue depends on the last step. Unless `returns` [trajectory] is empty, it gets each trip's
    expected discounted return.
    """
    most_items = len(actor.slots) + actor.tables.n_options
    odds, found = empty_odds(mixture.shape[1], most_items), Probabilities(np.empty(most_items), np.empty(most_items))
    for number in chosen:
        first, stop = departures.start[number], departures.start[number + 1]
        trajectory = departures.trajectory[first]
        job = job_at(actor.tables, jobs, number)
        setting = actor.settings[min(actor.chronology.group[trajectory], len(actor.settings) - 1)]
        unforeseen = setting[len(job.setting) :]
        policy = Policy(
            job, actor.dynamics, values[number], n_states, mixture[number], unforeseen, actor.cues.reaches_options
        )
        chain = _explore(actor, policy, odds, found, recalls, trajectory, departures.state[first:stop])
        n_sweeps = _push_forward(chain, departures.demand[first:stop], horizon, flows)
        if n_sweeps == ABSENT:
            return False
        if len(returns):
            by_node = _pull_returns(chain, job.discount, n_sweeps, horizon)
            for trip, node in enumerate(chain.first):
                returns[departures.trajectory[first + trip]] = by_node[node]
    return True


@subroutine
def _explore(
    actor: Actor, policy: Policy, odds: Odds, found: Probabilities, recalls: bool, trajectory: int, starts: Ints
) -> _Chain:
    """Search breadth first. A node's key is its state, or its last outcome, or its phase and its state."""
    job, dynamics, none = policy.job, actor.dynamics, np.int64(ABSENT)
    n_states = len(job.place)
    first_outcome = dynamics.successor_start[job.pair_start[0]]
    first_running = n_states + recalls * (dynamics.successor_start[job.pair_start[-1]] - first_outcome)
    number = np.full(first_running + len(dynamics.next_phase) * n_states, none)
    nodes = [(none, none, none, none) for _ in range(0)]
    first = np.empty(len(starts), np.int64)
    for trip, start in enumerate(starts):
        first[trip] = _numbered(nodes, number, start, (start, none, none, none))

    moves = [(none, none, 0.0)]
    reward, step_start = [0.0][:0], [0]
    target, outcomes, probability = [0][:0], [0][:0], [0.0][:0]
    while len(reward) < len(nodes):
        node = nodes[len(reward)]
        _list_moves(actor, policy, odds, found, trajectory, node, moves)
        expected = 0.0
        for pair, phase, share in moves:
            expected += share * plain_reward(job, pair)
            for outcome in range(dynamics.successor_start[pair], dynamics.successor_start[pair + 1]):
                state, chance = dynamics.successor_state[outcome], share * dynamics.successor_probability[outcome]
                expected += chance * job.discount * job.goal_value * is_goal(job, state)
                ends = 1.0 if phase == ABSENT else dynamics.phase_termination[job.state_offset + state, phase]
                if ends > 0:
                    key = n_states + outcome - first_outcome if recalls else state
                    deciding = (state, none, node[0], pair) if recalls else (state, none, none, none)
                    target.append(_numbered(nodes, number, key, deciding))
                    outcomes.append(outcome)
                    probability.append(chance * ends)
                if ends < 1:
                    following = dynamics.next_phase[phase]
                    key = first_running + following * n_states + state
                    target.append(_numbered(nodes, number, key, (state, following, none, none)))
                    outcomes.append(outcome)
                    probability.append(chance * (1 - ends))
        reward.append(expected)
        step_start.append(len(target))
    steps = np.array(target), np.array(outcomes), np.array(probability)
    return _Chain(first, np.array(reward), np.array(step_start), *steps)


@subroutine
def _numbered(nodes: list[_Node], number: Ints, key: int, node: _Node) -> int:
    if number[key] == ABSENT:
        number[key] = len(nodes)
        nodes.append(node)
    return number[key]


@subroutine
def _list_moves(
    actor: Actor,
    policy: Policy,
    odds: Odds,
    found: Probabilities,
    trajectory: int,
    node: _Node,
    moves: list[_Move],
) -> None:
    """Replace `moves` by the pairs that may be taken from a node, each with its option's phase and its probability."""
    job, dynamics, memory = policy.job, actor.dynamics, actor.memory
    state, running, last_state, last_pair = node
    pairs = pairs_in(job, state)
    moves.clear()
    if is_goal(job, state) or len(pairs) == 0:
        return
    if running != ABSENT:
        _list_option(dynamics, pairs, running, 1.0, moves)
        return
    if len(actor.cues.kind):
        memory.clock[0] = ABSENT
        if last_pair != ABSENT:
            enter(memory, dynamics, trajectory, job.state_offset + last_state)
            take(memory, dynamics, actor.chronology, last_pair)
        enter(memory, dynamics, trajectory, job.state_offset + state)
        fill_cues(actor.cues, actor.tables, dynamics, actor.chronology, memory, actor.values)
    for item, share in enumerate(choice_probabilities(policy, state, actor.values, odds, found)):
        choice = choice_in(job, state, item)
        if share > 0 and item < len(pairs):
            moves.append((choice, np.int64(ABSENT), share))
        elif share > 0:
            _list_option(dynamics, pairs, dynamics.phase_start[option_of(job, choice)], share, moves)


@subroutine
def _list_option(dynamics: Dynamics, pairs: range, phase: int, share: float, moves: list[_Move]) -> None:
    for pair in pairs:
        if dynamics.phase_policy[pair, phase] > 0:
            moves.append((pair, phase, share * dynamics.phase_policy[pair, phase]))


@subroutine
def _push_forward(chain: _Chain, counts: Floats, horizon: int, flows: Floats) -> int:
    """Move the trips on until they have ended, and return the number of sweeps, or ABSENT if they do not end.

    Up to a horizon, a sweep is one step. With none, what arrives moves on in the same sweep (Gauss–Seidel).
    """
    waiting, visits = np.zeros(len(chain.reward)), np.zeros(len(chain.reward))
    for trip, node in enumerate(chain.first):
        waiting[node] += counts[trip]
    arriving = waiting if horizon == ABSENT else np.zeros(len(waiting))
    total = left = left_before = counts.sum()
    n_sweeps = 0
    while n_sweeps != horizon and left > _NEGLIGIBLE * total:
        for node in range(len(waiting)):
            count, waiting[node] = waiting[node], 0.0
            if count != 0:
                visits[node] += count
                for step in range(np.uint64(chain.step_start[node]), np.uint64(chain.step_start[node + 1])):
                    arriving[np.uint64(chain.target[step])] += count * chain.probability[step]
        waiting, arriving = arriving, waiting
        left = waiting.sum()
        n_sweeps += 1
        if horizon == ABSENT and n_sweeps % _PATIENCE == 0:
            if left > _STALLED * left_before:
                return ABSENT
            left_before = left
    for node, count in enumerate(visits):
        for step in range(chain.step_start[node], chain.step_start[node + 1]):
            flows[chain.outcome[step]] += count * chain.probability[step]
    return n_sweeps


@subroutine
def _pull_returns(chain: _Chain, discount: float, n_sweeps: int, horizon: int) -> Floats:
    """Solve v = r + γ P v by the transpose of `_push_forward`, which therefore needs just as many sweeps."""
    later = np.zeros(len(chain.reward))
    now = later if horizon == ABSENT else np.zeros(len(later))
    for _ in range(n_sweeps):
        for node in range(len(now) - 1, -1, -1):
            expected = 0.0
            for step in range(np.uint64(chain.step_start[node]), np.uint64(chain.step_start[node + 1])):
                expected += chain.probability[step] * later[np.uint64(chain.target[step])]
            now[node] = chain.reward[node] + discount * expected
        now, later = later, now
    return later


@kernel
def add_drawn_flows(
    tables: Tables,
    dynamics: Dynamics,
    starts: Starts,
    rows: Rows,
    jobs: Jobs,
    job_of: Ints,
    times: Floats,
    flows: Floats,
) -> Floats:
    """Add the steps of drawn `rows` to `flows` [outcome], `times` [trajectory] over. Return the discounted returns."""
    tables, jobs = borrowed((tables, jobs))
    returns = np.zeros(len(job_of))
    row = 0
    while row < len(rows):
        trajectory = rows[row, TRAJECTORY]
        job = job_at(tables, jobs, job_of[trajectory])
        state, weight = starts.state[trajectory], 1.0
        row += 1
        while row < len(rows) and rows[row, TRAJECTORY] == trajectory:
            pair = find(job.choices.label, job.pair_start[state], job.pair_start[state + 1], rows[row - 1, ACTION])
            first, stop = dynamics.successor_start[pair], dynamics.successor_start[pair + 1]
            outcome = find(dynamics.successor_place, first, stop, rows[row, STATE])
            flows[outcome] += times[trajectory]
            state = dynamics.successor_state[outcome]
            arrival = job.discount * job.goal_value * is_goal(job, state)
            returns[trajectory] += weight * (plain_reward(job, pair) + arrival)
            weight *= job.discount
            row += 1
    return returns
