import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bihrl
import oracles
from bihrl import MDP, Option, Trajectory
from worlds import BACKUPS, Policy, grid, random_world

ROOM = MDP.from_grid("...\n...\n...", discount=0.9)


def steps_of(option, mdp, start, n=2000):
    """The share of each run of actions that the option takes from `start`."""
    drawn = bihrl.simulate(mdp, [option], [start] * n, beta=0, omega=[1e12], horizon=30, seed=0)
    runs, counts = np.unique(
        ["".join(map(str, own.actions[: own.segments[0].stop])) for own in drawn], return_counts=True
    )
    return dict(zip(runs.tolist(), counts / n, strict=True))


def assert_same_likelihood(world, option, skill, backup):
    setting = {"theta": np.ones(world.features.shape[-1]), "omega": [2], "beta": 0.8}
    *_, policy = oracles.solve(world, [skill], **setting, backup=backup)
    histories = oracles.histories(world, 0, 4)[::7]
    scores = bihrl.log_likelihood(
        world.mdp(), [option], [Trajectory(*own) for own in histories], **setting, backup=backup
    )
    assert_allclose(scores, np.log([oracles.probability(world, [skill], policy, *own) for own in histories]), atol=1e-6)


@pytest.mark.parametrize("backup", BACKUPS)
def test_shortest_paths_with_even_ties_equal_brute_force(backup):
    policy = np.array(
        [[0, 0.5, 0.5, 0] if x < 2 and y < 2 else np.eye(4)[1 if x < 2 else 2] for y in range(3) for x in range(3)]
    )
    skill = Policy(policy, 1.0 * (np.arange(9) == 8), np.arange(9) != 8)
    assert_same_likelihood(grid(3, [-1, -2, 0, -1], 0.8), Option.go_to("corner", 8), skill, backup)


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("beta", [None, 1.5], ids=["least expected steps", "Boltzmann"])
@pytest.mark.parametrize("seed", range(3))
def test_going_to_a_state_of_a_stochastic_world_equals_brute_force(seed, beta, backup):
    world = random_world(np.random.default_rng(seed))
    transitions = world.transitions + 0.05 * (world.transitions.sum(-1, keepdims=True) > 0) * (np.arange(4) == 2)
    transitions /= np.maximum(transitions.sum(-1, keepdims=True), 1e-9)
    world, target = world._replace(transitions=transitions, terminal=np.zeros(4, bool)), np.arange(4) == 2
    bonus, discount = (0, 1) if beta is None else (3, world.discount)
    errand = world._replace(reward=-1 + bonus * transitions[..., 2], terminal=target, discount=discount)
    own = {"beta": 1e4, "backup": "max"} if beta is None else {"beta": beta}
    *_, policy = oracles.solve(errand, [], theta=np.zeros(2), omega=[], **own)
    option = Option.go_to("to 2", 2, beta=beta, goal_reward=bonus)
    assert_same_likelihood(world, option, Policy(policy, 1.0 * target, ~target), backup)


def test_ties_regions_and_initiation():
    assert steps_of(Option.go_to("o", "x1y1"), ROOM, "x0y0") == pytest.approx({"ES": 0.5, "SE": 0.5}, abs=0.05)
    assert steps_of(Option.go_to("o", "x2y2", ties="SE"), ROOM, "x0y0") == {"SSEE": 1}
    assert steps_of(Option.go_to("o", ["x2y2", "x2y0"]), ROOM, "x0y0") == {"EE": 1}
    q = bihrl.plan(ROOM, [Option.go_to("o", "x2y2", initiation=["x0y0", "x2y2"])], beta=1).q
    assert q.sel(choice="o").dropna("state")["state"].values.tolist() == ["x0y0"]


def test_a_cell_is_every_state_that_lies_in_it(taxi):
    assert steps_of(Option.go_to("o", "x0y0", ties="EWNS"), taxi, "x2y0_taxi_B", 5) == {"SSWWNN": 1}


def test_cost_by_steps_or_by_reward():
    graph = nx.DiGraph([("a", "c", {"r": -5}), ("a", "b", {"r": -1}), ("b", "c", {"r": -1}), ("c", "a", {"r": -1})])
    mdp = MDP.from_graph(graph, discount=0.9, reward="r")
    assert steps_of(Option.go_to("o", "c"), mdp, "a", 5) == {"c": 1}
    assert steps_of(Option.go_to("o", "c", cost="reward"), mdp, "a", 5) == {"bc": 1}


@pytest.mark.parametrize("arguments", [{}, {"beta": 20}, {"cost": "reward"}])
def test_it_walks_round_a_terminal_state_but_ends_at_a_tasks_goal(arguments):
    option, corridor = Option.go_to("o", "x2y0", **arguments), MDP.from_grid("...\n...", discount=0.9)
    assert steps_of(option, MDP.from_grid(".G.\n...", discount=0.9), "x0y0", 20) == {"SEEN": 1}
    assert steps_of(option, corridor.with_goal("x1y0", reward=1), "x0y0", 20) == {"E": 1}


def test_it_cannot_start_where_it_cannot_arrive():
    q = bihrl.plan(MDP.from_grid("..#.", discount=0.9), [Option.go_to("o", "x0y0")], beta=1).q
    assert q.sel(choice="o").notnull().values.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        ("x9y9", {}, "option 'o': the grid has no open cell 'x9y9'"),
        (["x0y0", "y0x1"], {}, "unknown state 'y0x1'"),
        ([], {}, "unknown state"),
        ("x0y0", {"ties": ["north"]}, "ties: unknown action 'north'"),
        ("x0y0", {"beta": -1}, "beta must be finite and not negative"),
        ("x0y0", {"goal_reward": 1}, "goal_reward applies only with beta"),
        ("x0y0", {"cost": "length"}, "unknown cost 'length'"),
    ],
)
def test_bad_arguments_are_named(target, arguments, message):
    with pytest.raises(ValueError, match=message):
        bihrl.plan(ROOM, [Option.go_to("o", target, **arguments)], beta=1)
