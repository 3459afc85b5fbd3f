"""The model, written a second time: dense, slow and as literal as can be. It shares no code with bihrl."""

from functools import cache
from itertools import pairwise, product

import numba
import numpy as np
from scipy.special import logsumexp

from worlds import Chunk, Dense


def softmax(logits, axis):
    """SciPy's is several times slower on arrays this small."""
    odds = np.exp(logits - logits.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)


def starts(world, skill):
    return (
        world.available[:, skill.actions[0]] if isinstance(skill, Chunk) else skill.initiation & world.available.any(1)
    )


def acts(world, skill, position):
    """π_o(a|s) for the option's step at this position."""
    if isinstance(skill, Chunk):
        return world.available * (np.arange(world.reward.shape[1]) == skill.actions[position])
    return skill.policy


def ends(world, skill, position):
    """The probability of ending on entering each state, after the step at this position."""
    if not isinstance(skill, Chunk):
        return np.where(world.available.any(1), skill.termination, 1)
    if position + 1 == len(skill.actions):
        return np.ones(len(world.terminal))
    return 1.0 - world.available[:, skill.actions[position + 1]]


def with_goal(world, goal, reward):
    """A copy of the world in which the goal, a state or several, is terminal, and pays on being entered."""
    is_goal = np.isin(np.arange(len(world.terminal)), goal)
    return world._replace(reward=world.reward + reward * world.transitions @ is_goal, terminal=world.terminal | is_goal)


def with_turns(world, skills, turn_features):
    """The world of the states n × previous + current, where previous = n on a first step; and its skills."""
    n, n_actions = world.reward.shape
    transitions = np.zeros((n + 1, n, n_actions, n + 1, n))
    for state in range(n):
        transitions[:, state, :, state] = world.transitions[state]
    expected = np.einsum("sat,pstf->psaf", world.transitions, np.concatenate([turn_features, 0 * turn_features[:1]]))

    def tiled(array):
        return np.concatenate([array] * (n + 1))

    features = np.concatenate([tiled(world.features), np.concatenate(expected)], axis=-1)
    transitions = transitions.reshape(len(features), n_actions, -1)
    larger = Dense(transitions, tiled(world.reward), features, tiled(world.terminal), world.discount)
    return larger, [skill if isinstance(skill, Chunk) else type(skill)(*map(tiled, skill)) for skill in skills]


def dead_states(world):
    """Strike out states until each that is left has a safe action and, with no discount, a safe way to the end."""
    dead = np.zeros(len(world.terminal), bool)
    while True:
        safe = world.available & (world.transitions @ dead == 0)
        live = world.terminal.copy() if world.discount == 1 else world.terminal | safe.any(1)
        while (found := (safe & (world.transitions @ live > 0)).any(1) & ~live).any():
            live |= found
        if (dead == ~live).all():
            return dead
        dead = ~live


def choice_models(world, skills, theta):
    """R [state, choice] and M [state, choice, state], by adding up the options' steps one at a time."""
    reward = world.reward + world.features @ theta
    rewards, exits = [*reward.T], [*(world.discount * world.transitions).swapaxes(0, 1)]
    for skill in skills:
        running, total, ended, position = np.eye(len(reward)), 0, 0, 0
        while running.max() > 1e-14:
            policy, termination = acts(world, skill, position), ends(world, skill, position)
            total = total + running @ (policy * reward).sum(1)
            entered = world.discount * running @ np.einsum("sa,sat->st", policy, world.transitions)
            running, ended, position = entered * (1 - termination), ended + entered * termination, position + 1
        rewards.append(total)
        exits.append(ended)
    return np.stack(rewards, 1), np.stack(exits, 1)


def solve(world, skills, *, theta, omega, beta, backup="boltzmann", blind_goal=None):
    """V [state], Q and π [state, choice], by steps of 0.05 from the optimal values. A blind goal is (state, reward)."""
    rewards, exits = choice_models(world, skills, theta)
    if blind_goal:
        is_goal = np.isin(np.arange(len(rewards)), blind_goal[0])
        rewards = rewards + exits @ is_goal * blind_goal[1] / world.discount
        world = world._replace(terminal=world.terminal | is_goal)
    weights = np.column_stack(
        [world.available, *(starts(world, skill) * w for skill, w in zip(skills, omega, strict=True))]
    )
    dead = dead_states(world)
    world = world._replace(terminal=world.terminal | dead)
    weights = np.where(world.terminal[:, None], 1.0, weights * (exits @ dead == 0))
    log_weights = np.log(weights, out=np.full(weights.shape, -np.inf), where=weights > 0)
    backups = {
        "max": lambda q: np.where(weights > 0, q, -np.inf).max(1),
        "boltzmann": lambda q: (softmax(beta * q + log_weights, 1) * q).sum(1),
        "logsumexp": lambda q: np.logaddexp.reduce(beta * q + log_weights, 1) / beta,
    }
    values = np.zeros(len(rewards))
    for name, step in [("max", 1), (backup, 0.05 if backup == "boltzmann" else 1)]:
        while abs(gap := backups[name](q := rewards + exits @ values) * ~world.terminal - values).max() > 1e-10:
            values = values + step * gap
    return values, q, softmax(beta * q + log_weights, 1) * ~world.terminal[:, None]


@numba.njit(cache=True)
def iterate(rewards, exits, offered, beta, step):
    """Repeat V += step (B(V) − V) from V*, over the models [state, choice] and [state, choice, state]."""
    n_states, n_choices = rewards.shape
    values, gap, q = np.zeros(n_states), np.zeros(n_states), np.zeros(n_choices)
    acting = np.flatnonzero(offered.sum(1))
    for optimal in (True, False):
        for _ in range(1_000_000):
            for s in acting:
                best, total, mean = -np.inf, 0.0, 0.0
                for c in range(n_choices):
                    q[c] = rewards[s, c]
                    for successor in range(n_states):
                        q[c] += exits[s, c, successor] * values[successor]
                    best = max(best, q[c]) if offered[s, c] else best
                for c in range(n_choices):
                    odds = np.exp(beta * (q[c] - best)) if offered[s, c] else 0.0
                    total, mean = total + odds, mean + odds * q[c]
                gap[s] = (best if optimal else mean / total) - values[s]
            if np.abs(gap).max() < 1e-8:
                break
            values += gap if optimal else step * gap
    return values


def values_by_steps_of(step, world, skills, beta):
    offered = np.column_stack([world.available, *(starts(world, skill) for skill in skills)])
    models = choice_models(world, skills, np.zeros(world.features.shape[-1]))
    return iterate(*map(np.ascontiguousarray, models), offered, beta, step)


def bent_policies(world, policy, states, actions, *, perseveration=0, backtracking=0, lapse=0, repeats="previous"):
    """π [step, state, choice], as habits and lapses change it along one trajectory."""
    bent = np.repeat(policy[None], len(actions), axis=0)
    for t, state in enumerate(states[:-1]):
        if earlier := [actions[u] for u in range(t) if repeats == "previous" or states[u] == state]:
            bent[t, state, earlier[-1]] *= np.exp(perseveration)
        if t > 0 and states[t - 1] != state:
            bent[t, state, : world.reward.shape[1]] *= np.exp(backtracking * world.transitions[state, :, states[t - 1]])
        available = policy[state, : world.reward.shape[1]] > 0
        bent[t, state] *= (1 - lapse) / bent[t, state].sum()
        bent[t, state, : world.reward.shape[1]] += lapse * available / available.sum()
    return bent


def segmentations(world, skills, policy, states, actions):
    """The paper's Procedure 1: list every segmentation, as ((start, stop, option), …), with its probability."""
    n_actions, n_steps = world.reward.shape[1], len(actions)
    policy = np.broadcast_to(policy, (n_steps, *policy.shape[-2:]))
    finished, unfinished = {}, [((), 0, 1.0)]
    acts_of = cache(lambda number, position: acts(world, skills[number], position))
    ends_of = cache(lambda number, position: ends(world, skills[number], position))
    while unfinished:
        segments, start, probability = unfinished.pop()
        if start == n_steps:
            finished[segments] = probability
            continue
        step = world.transitions[states[start], actions[start], states[start + 1]]
        primitive = probability * policy[start, states[start], actions[start]] * step
        unfinished.append(((*segments, (start, start + 1, None)), start + 1, primitive))
        for number in range(len(skills)):
            running = probability * policy[start, states[start], n_actions + number]
            for position, t in enumerate(range(start, n_steps)):
                if running == 0:
                    break
                running *= acts_of(number, position)[states[t], actions[t]]
                running *= world.transitions[states[t], actions[t], states[t + 1]]
                stops = 1 if t + 1 == n_steps else ends_of(number, position)[states[t + 1]]
                if running * stops > 0:
                    unfinished.append(((*segments, (start, t + 1, f"o{number}")), t + 1, running * stops))
                running *= 1 - stops
    return finished


def probability(world, skills, policy, states, actions=None):
    fitting = (np.flatnonzero(world.transitions[here, :, there]) for here, there in pairwise(states))
    every_way = product(*fitting) if actions is None else [actions]
    return sum(sum(segmentations(world, skills, policy, states, way).values()) for way in every_way)


def histories(world, start, n_steps):
    """Every possible (states, actions) that has `n_steps` steps, or ends sooner in a terminal state."""
    if n_steps == 0 or world.terminal[start]:
        return [((start,), ())]
    return [
        ((start, *states), (action, *actions))
        for action, successor in np.argwhere(world.transitions[start]).tolist()
        for states, actions in histories(world, successor, n_steps - 1)
    ]


def binary_vectors(n):
    return np.array(list(product([0, 1], repeat=n)))


def subset_prior(n, max_size, uniform_over):
    """The probability of each of `binary_vectors(n)`, by counting."""
    sizes = binary_vectors(n).sum(1)
    weights = (sizes <= max_size) / (np.bincount(sizes)[sizes] if uniform_over == "size" else 1)
    return weights / weights.sum()


def look_ahead(world, skills, *, theta, omega, beta, leaves, depth, backup="boltzmann"):
    """The logits [depth, state, choice] of looking 1, 2, … choices ahead, to values that are guessed as `leaves`."""
    rewards, exits = choice_models(world, skills, theta)
    weights = np.column_stack(
        [world.available, *(starts(world, skill) * w for skill, w in zip(skills, omega, strict=True))]
    )
    weights = np.where(world.terminal[:, None], 1.0, weights)
    log_weights = np.log(weights, out=np.full(weights.shape, -np.inf), where=weights > 0)
    values, found = leaves, []
    for _ in range(depth):
        q = rewards + exits @ (values * ~world.terminal)
        found.append(beta * q + log_weights)
        values = {
            "max": np.where(weights > 0, q, -np.inf).max(1),
            "boltzmann": (softmax(found[-1], 1) * q).sum(1),
            "logsumexp": logsumexp(found[-1], 1) / (beta or 1),
        }[backup]
    return np.array(found)


def cues_along(world, paths, *, theta, learning_rate=0, trace=0):
    """For each (states, actions) of one memory, the cues [step, action] by name. Rates may be lists, by path."""
    n_states = len(world.terminal)
    reward = world.reward + world.features @ theta
    learned, times, last = np.zeros(reward.shape), np.zeros(reward.shape), np.zeros(reward.shape)
    found = []
    for (states, actions), rate in zip(paths, np.broadcast_to(learning_rate, len(paths)), strict=True):
        eligibility, steps = np.zeros(reward.shape), []
        for t, (state, action) in enumerate(zip(states, actions, strict=False)):
            steps.append(
                {
                    "stay": world.transitions[state, :, state],
                    "revisit": world.transitions[state] @ np.isin(np.arange(n_states), states[: t + 1]),
                    "familiar": np.log1p(times[state]),
                    "last_choice": last[state].copy(),
                    "learned": learned[state].copy(),
                }
            )
            times[state, action] += 1
            last[state] = np.arange(reward.shape[1]) == action
            ahead = learned[states[t + 1], world.available[states[t + 1]]]
            error = reward[state, action] + world.discount * (ahead.max() if len(ahead) else 0) - learned[state, action]
            eligibility *= world.discount * trace
            eligibility[state, action] = 1
            learned += rate * error * eligibility
        found.append(steps)
    return found


def cued_policies(world, skills, logits, states, bonuses, *, foresight=1, lapse=0):
    """π [step, state, choice], from the logits of each depth and each step's bonus [action]."""
    depths = np.arange(len(logits))
    chances = np.where(depths < len(logits) - 1, 1 - foresight, 1) * foresight**depths
    policies = np.zeros((len(bonuses), *logits.shape[1:]))
    for t, (state, bonus) in enumerate(zip(states, bonuses, strict=False)):
        of_choices = np.concatenate([bonus, [acts(world, skill, 0)[state] @ bonus for skill in skills]])
        policies[t, state] = (1 - lapse) * chances @ softmax(logits[:, state] + of_choices, 1)
        policies[t, state, : len(bonus)] += lapse * world.available[state] / world.available[state].sum()
    return policies
