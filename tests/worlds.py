"""Small worlds as dense arrays, which both bihrl and the oracles can read."""

from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np
import pymc as pm

import bihrl

BACKUPS = ["boltzmann", "max", "logsumexp"]


class Dense(NamedTuple):
    transitions: np.ndarray
    reward: np.ndarray
    features: np.ndarray
    terminal: np.ndarray
    discount: float

    @property
    def available(self):
        return (self.transitions.sum(-1) > 0) & ~self.terminal[:, None]

    def mdp(self, **labels):
        arrays = {"features": self.features, "terminal": self.terminal}
        return bihrl.MDP.from_arrays(self.transitions, self.reward, discount=self.discount, **arrays, **labels)


class Policy(NamedTuple):
    policy: np.ndarray
    termination: np.ndarray
    initiation: np.ndarray


class Chunk(NamedTuple):
    actions: tuple


def as_options(skills):
    return [
        bihrl.Option.sequence(f"o{number}", skill.actions)
        if isinstance(skill, Chunk)
        else bihrl.Option.from_policy(f"o{number}", *skill)
        for number, skill in enumerate(skills)
    ]


def random_world(rng, n_states=4, n_actions=3, n_features=2, discount=0.9):
    """Stochastic, with actions that differ by state, and with no terminal state, one or two."""
    shape = (n_states, n_actions)
    transitions = rng.random((*shape, n_states)) * (rng.random((*shape, n_states)) < 0.4)
    transitions[*np.indices(shape), rng.integers(n_states, size=shape)] += 0.3
    transitions /= transitions.sum(-1, keepdims=True)
    available = rng.random(shape) < 0.75
    available[np.arange(n_states), rng.integers(n_actions, size=n_states)] = True
    terminal = np.arange(n_states) >= n_states - rng.integers(3)
    features = rng.normal(size=(*shape, n_features))
    return Dense(transitions * available[..., None], rng.normal(size=shape), features, terminal, discount)


def random_policy(rng, world):
    n_states = len(world.terminal)
    policy = rng.random(world.reward.shape) ** 2 * (world.transitions.sum(-1) > 0)
    termination = rng.choice([0, 0.3, 0.6, 1], n_states)
    return Policy(policy / policy.sum(1, keepdims=True), termination, rng.random(n_states) < 0.8)


def random_case(seed, discount=0.9):
    """A world, two stochastic options and a chunk, and a setting with one option off and the others weighted."""
    rng = np.random.default_rng(seed)
    world = random_world(rng, discount=discount)
    skills = [random_policy(rng, world) for _ in range(3)] + [Chunk(tuple(rng.integers(3, size=3).tolist()))]
    omega = np.array([rng.uniform(0.3, 3), 0, 1, rng.uniform(0.3, 3)])
    return world, skills, {"theta": rng.normal(size=2), "omega": omega, "beta": rng.uniform(0.3, 1.5)}


def deterministic(next_state, reward, discount):
    """The state after the last row is terminal."""
    n_states, n_actions = np.shape(next_state)
    transitions = np.eye(n_states + 1)[np.vstack([next_state, np.full(n_actions, n_states)])]
    reward = np.vstack([reward, np.zeros(n_actions)])
    return Dense(transitions, reward, np.zeros((*reward.shape, 0)), np.arange(n_states + 1) == n_states, discount)


def grid(side, reward, discount=0.95, terminals=()):
    """An open grid with the actions north, east, south and west; the edge blocks a move."""
    y, x = np.divmod(np.arange(side * side), side)
    moves = [(0, -1), (1, 0), (0, 1), (-1, 0)]
    successor = np.stack([np.clip(y + dy, 0, side - 1) * side + np.clip(x + dx, 0, side - 1) for dx, dy in moves], 1)
    terminal = np.isin(np.arange(side * side), terminals)
    reward = np.broadcast_to(reward, successor.shape).astype(float)
    return Dense(np.eye(side * side)[successor], reward, np.zeros((*successor.shape, 0)), terminal, discount)


def linked_nodes(seed, n_nodes):
    """A ring with random short cuts, and the edge attributes a and b."""
    rng, graph = np.random.default_rng(seed), nx.cycle_graph(n_nodes, nx.DiGraph)
    graph.add_edges_from(rng.integers(n_nodes, size=(2 * n_nodes, 2)).tolist())
    graph.add_edge(n_nodes - 2, 0)  # the ring stays whole without its last node
    for *_, data in graph.edges(data=True):
        data.update(a=rng.random(), b=rng.random())
    return graph


def random_graph(seed, n_options, n_nodes=12):
    """A deterministic world whose last node is a dead end, noisy go-to options, and a setting."""
    rng = np.random.default_rng(seed)
    mdp = bihrl.MDP.from_graph(linked_nodes(seed, n_nodes), discount=0.9, features=["a", "b"], terminal=[n_nodes - 1])
    options = [bihrl.Option.go_to(f"to_{n}", n_nodes - 1 - 3 * n, beta=2, goal_reward=5) for n in range(n_options)]
    return (
        mdp,
        options,
        {"theta": rng.normal(0, 0.4, 2), "omega": rng.uniform(0.3, 2, n_options), "beta": rng.uniform(0.4, 1.5)},
    )


def small_problem(seed=0, n_trajectories=6):
    """Three features and four options: few enough to enumerate, with data that leave real doubt."""
    rng = np.random.default_rng(seed)
    world = random_world(rng, n_states=6, n_features=3, discount=0.8)
    mdp, options = world.mdp(), as_options([random_policy(rng, world) for _ in range(4)])
    truth = {"theta": [1, 0, 0], "omega": [1, 0, 1, 0], "beta": 0.6}
    return (
        mdp,
        options,
        bihrl.simulate(mdp, options, rng.integers(3, size=n_trajectories), **truth, horizon=5, seed=rng),
    )


def small_model(problem, **priors):
    """A model of `small_problem`. A prior is a function of the variable's name and dims."""
    mdp, options, data = problem
    priors = {"omega": partial(bihrl.Subset, max_size=2), "beta": 0.6} | priors
    with pm.Model(coords=bihrl.coords(mdp, options)) as model:
        axes = {"theta": "feature", "omega": "option"}
        given = {name: own(name, dims=axes.get(name)) if callable(own) else own for name, own in priors.items()}
        bihrl.HierarchicalPlanner("rides", mdp, options, observed=data, **given)
    return model
