"""Flows against dense algebra, long simulations, and the gradient of welfare."""

from itertools import pairwise, product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from forecasts import as_matrix, flows_of, predicted, starting_in

import bihrl
import oracles
from bihrl.model.agents.acting import flows as flows_module
from worlds import BACKUPS, Chunk, as_options, linked_nodes, random_case

HABITS = {"perseveration": 0.7, "backtracking": -0.9, "lapse": 0.1}


def dense_flows(world, skills, policy, demand, horizon, n_places, **habits):
    """Flows [state, action, next] of the chain over (running skill, position, last state, last action, state)."""
    n, n_actions = world.reward.shape
    nodes = [(None, 0, None, None, state) for state in np.flatnonzero(demand)]
    steps = []
    for node in nodes:  # it grows
        running, position, last_state, last_action, state = node
        if not world.available[state].any():
            continue
        ways = [(running, position, 1.0)]
        if running is None:
            odds = policy[state].copy()
            if last_state is not None:
                odds[last_action] *= np.exp(habits.get("perseveration", 0))
                back = (np.arange(n) % n_places == last_state % n_places) & (last_state % n_places != state % n_places)
                odds[:n_actions] *= np.exp(habits.get("backtracking", 0) * world.transitions[state] @ back)
            odds *= (1 - habits.get("lapse", 0)) / odds.sum()
            odds[:n_actions] += habits.get("lapse", 0) * world.available[state] / world.available[state].sum()
            ways = [(skill, 0, odds[n_actions + skill]) for skill in range(len(skills))] + [(None, 0, 1.0)]
        for (skill, at, share), (action, following) in product(ways, np.argwhere(world.transitions[state])):
            acts = odds if skill is None else oracles.acts(world, skills[skill], at)[state]
            ends = 1 if skill is None else oracles.ends(world, skills[skill], at)[following]
            chance = share * acts[action] * world.transitions[state, action, following]
            goes_on = (skill, at + (skill is not None and isinstance(skills[skill], Chunk)), None, None, following)
            for target, weight in [((None, 0, state, action, following), ends), (goes_on, 1 - ends)]:
                if chance * weight > 0:
                    nodes += [target] * (target not in nodes)
                    steps.append((nodes.index(node), nodes.index(target), chance * weight, (state, action, following)))
    chain, first = np.zeros((len(nodes),) * 2), np.zeros(len(nodes))
    first[: np.count_nonzero(demand)] = demand[demand > 0]
    for source, target, chance, _ in steps:
        chain[source, target] += chance
    if horizon is None:
        visits = np.linalg.solve(np.eye(len(nodes)) - chain.T, first)
    else:
        visits = sum(first @ np.linalg.matrix_power(chain, t) for t in range(horizon))
    flows = np.zeros(world.transitions.shape)
    for source, _, chance, step in steps:
        flows[step] += visits[source] * chance
    return flows


def case(seed, has_turns):
    """A slippery world with skills, as bihrl takes it and as the oracle does."""
    world, skills, setting = random_case(seed)
    mdp, options, n = world.mdp(), as_options(skills), len(world.terminal)
    if has_turns:
        backs = np.eye(n)[:, None, :, None] * np.ones((n, n, n, 1))
        world, skills = oracles.with_turns(world, skills, backs)
        mdp, setting = mdp.with_turns(["back"]), setting | {"theta": [*setting["theta"], -0.8]}
    return mdp, options, world, skills, setting


@pytest.mark.parametrize("seed", range(12))
def test_flows_equal_dense_algebra_and_are_conserved(seed):
    has_turns, habits, backup = seed % 2, HABITS if seed % 4 < 2 else {}, BACKUPS[seed % 3]
    mdp, options, world, skills, setting = case(seed, has_turns)
    n = len(mdp.states)
    horizon = None if mdp.terminal.any() and seed < 9 else 7
    table = pd.DataFrame({"start": [0, 1], "count": [2.5, 4]})
    agent = setting | habits | {"backup": backup}
    found = predicted(mdp, options, starting_in(0), table, agent=agent, horizon=horizon, simulations=0)

    values, _, policy = oracles.solve(world, skills, **setting, backup=backup)
    demand = np.zeros(len(values))
    demand[n * n * has_turns + table["start"]] = table["count"]
    expected = dense_flows(world, skills, policy, demand, horizon, n, **habits)
    flows = as_matrix(flows_of(found), n)
    copies = len(values) // n
    assert flows == pytest.approx(expected.sum(1).reshape(copies, n, copies, n).sum((0, 2)), abs=1e-6)
    assert found["total"][0, :, 0].data == pytest.approx(np.einsum("sat,saf->f", expected, world.features), abs=1e-5)
    assert found["welfare"][0, 0] == pytest.approx(demand @ values / demand.sum(), abs=1e-6)
    if horizon is None:
        ending = flows.sum(0) + np.bincount(table["start"], table["count"], n) - flows.sum(1)
        assert ending[~mdp.terminal] == pytest.approx(0, abs=1e-9)
        assert ending.sum() == pytest.approx(6.5)


def steps_of(trajectories, n_states):
    counts = np.zeros((len(trajectories), n_states, n_states))
    for count, trajectory in zip(counts, trajectories, strict=True):
        for step in pairwise(trajectory.states):
            count[step] += 1
    return counts


@pytest.mark.parametrize(
    "mind",
    [
        HABITS,
        {"agent": bihrl.Agent(bihrl.LookAhead(3), ["stay"]), "foresight": 0.6, "cues": [0.5], "discount": 0.7},
        {"agent": bihrl.Agent(bihrl.LookAhead(2), ["revisit"]), "cues": [-1.0]},
    ],
    ids=["habits", "bounded", "simulated"],
)
def test_flows_and_returns_equal_long_simulations(mind):
    mdp, options, world, _, setting = case(3, has_turns=False)
    if "discount" in mind:  # under which a skill that may run for long is slow to simulate
        options, setting = options[-1:], setting | {"omega": [2]}
    mdp = mdp.with_turns(["back"]).with_goal(2, reward=3)
    agent = setting | mind | {"theta": [*setting["theta"], 0]}
    table = pd.DataFrame({"start": [0], "count": [400]})
    found = predicted(mdp, options, starting_in(0), table, agent=agent, horizon=6, simulations=100)
    walks = bihrl.simulate(mdp, options, [0] * 10_000, **agent, horizon=6, seed=1)
    counts = steps_of(walks, 4)
    error = counts.std(0) * np.sqrt(1 / 10_000 + (not found.is_exact) / 40_000)
    assert (abs(as_matrix(flows_of(found), 4) / 400 - counts.mean(0)) <= 4 * error + 1e-4).all()
    assert found.is_exact == ("flow_error" not in found) == (mind.get("cues") != [-1.0])

    width = as_matrix(flows_of(found, name="count", statistic="q95"), 4)
    width -= as_matrix(flows_of(found, name="count", statistic="q5"), 4)
    assert width.sum() == pytest.approx(3.29 * 20 * counts.std(0).sum(), rel=0.15)
    if not found.is_exact:
        assert found["flow_error"].sum() == pytest.approx(20 * counts.std(0).sum() / 10, rel=0.15)
    if "agent" in mind:
        reward, discount = world.reward + world.features @ setting["theta"], mind.get("discount", 0.9)
        returns = [
            (reward[walk.states[:-1], walk.actions] + 3 * np.equal(walk.states[1:], 2))
            @ discount ** np.arange(walk.n_steps)
            for walk in walks
        ]
        assert found["return"][0, 0] == pytest.approx(np.mean(returns), abs=4 * 1.12 * np.std(returns) / 100)
    else:
        assert "return" not in found


def test_learned_options_flow_as_they_are_simulated():
    mdp = random_case(3)[0].mdp().with_goal(2, reward=3)
    options, agent = [bihrl.Option.learned("mood", [1, -1], -1.0)], {"beta": 1, "backup": "logsumexp"}
    found = predicted(mdp, options, starting_in(0), agent=agent, simulations=0)
    counts = steps_of(bihrl.simulate(mdp, options, [0] * 5000, **agent, seed=0), 4)
    assert (abs(as_matrix(flows_of(found), 4) - counts.mean(0)) <= 4 * counts.std(0) / np.sqrt(5000) + 1e-9).all()


@pytest.fixture(scope="module")
def network():
    graph = linked_nodes(0, 30)
    graph.add_edge(3, 30, a=0.1, b=0.2)  # a dead end
    mdp = bihrl.MDP.from_graph(graph, discount=1, reward=-1.5, features=["a", "b"]).with_turns(["back"])
    rng = np.random.default_rng(0)
    trips = [bihrl.Trajectory([start], goal=goal) for start, goal in rng.integers([0, 15], [15, 31], (60, 2))]
    return bihrl.goal_tasks(mdp, trips, reward=2), trips


@pytest.mark.parametrize("options", [[], [bihrl.Option.go_to("to_7", 7)]], ids=["flat", "options"])
def test_feature_totals_are_the_gradient_of_the_logsum(network, options):
    tasks, trips = network
    theta = np.array([-0.5, 0.3, -1])

    def at(theta):
        agent = {"theta": theta, "beta": 1.3, "backup": "logsumexp", "omega": [0.2] * len(options), "tolerance": 1e-12}
        return predicted(tasks, options, trips, agent=agent, simulations=0).sel(scenario="study", statistic="mean")

    direction = np.array([1, -2, 0.5])
    gradient = (at(theta + 1e-5 * direction)["welfare"] - at(theta - 1e-5 * direction)["welfare"]) / 2e-5
    assert at(theta)["total"].data @ direction / len(trips) == pytest.approx(gradient.item(), rel=1e-6)


def test_the_linear_system_gives_the_chains_flows(network, monkeypatch):
    tasks, trips = network
    agent = {"theta": [-0.5, 0.3, -1], "beta": 1.3, "backup": "logsumexp"}
    by_chain = predicted(tasks, (), trips, agent=agent, horizon=10_000, simulations=0)
    monkeypatch.delattr(flows_module, "add_chain_flows")
    linear = predicted(tasks, (), trips, agent=agent, simulations=0)
    assert linear["flow"].data == pytest.approx(by_chain["flow"].data, abs=1e-9)


def test_trips_that_need_not_end_need_a_horizon():
    ring = bihrl.MDP.from_graph(nx.cycle_graph(4), discount=0.9)
    for mdp, cues in product([ring, ring.with_goal(2, reward=-100)], [[], ["revisit"]]):
        agent = {"beta": 1, "agent": bihrl.Agent(cues=cues), **({"cues": [0.1]} if cues else {})}
        with pytest.raises(ValueError, match="state a horizon"):
            predicted(mdp, (), starting_in(0), agent=agent)
        assert predicted(mdp, (), starting_in(0), agent=agent, horizon=300)["steps"][0, 0] == pytest.approx(300)
