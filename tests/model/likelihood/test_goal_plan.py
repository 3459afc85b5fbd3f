"""Planning for many goals: the batched kernel against the general one, and both against the oracle."""

import networkx as nx
import numpy as np
import pytest

import bihrl
import oracles
from worlds import BACKUPS, as_options, linked_nodes, random_case, random_graph


def one_by_one(mdp, options, goal, reward, **setting):
    return bihrl.plan(mdp.with_goal(goal, reward=reward, options_see_goal=False), options, **setting).values


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("seed", range(4))
def test_blind_options_are_valued_as_in_the_world_without_the_goal(seed, backup):
    world, skills, setting = random_case(seed)
    for goal in (0, 3):  # the second is terminal already in some worlds
        values, _, _ = oracles.solve(world, skills, **setting, backup=backup, blind_goal=(goal, 4.0))
        assert one_by_one(world.mdp(), as_options(skills), goal, 4, **setting, backup=backup) == pytest.approx(
            values, abs=1e-6
        )
        batch = bihrl.plan_goals(world.mdp(), as_options(skills), goal_reward=4, **setting, backup=backup)
        assert batch.values.sel(goal=goal).data == pytest.approx(values, abs=1e-6)


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("n_options", [0, 3])
@pytest.mark.parametrize("seed", range(3))
def test_the_batched_kernel_equals_the_general_engine(seed, n_options, backup, outcomes):
    mdp, options, setting = random_graph(seed, n_options)
    batch = bihrl.plan_goals(mdp, options, goal_reward=6, **setting, backup=backup)
    assert np.concatenate(outcomes)["lane_bytes"][-len(mdp.states) : -1].all()  # the last goal is terminal already
    loose = bihrl.plan_goals(mdp, options, goal_reward=6, **setting, backup=backup, tolerance=1e-3)
    assert (batch.values.dtype, loose.values.dtype) == (np.float64, np.float32)
    assert loose.values.data == pytest.approx(batch.values.data, abs=0.03)
    for goal in mdp.states:
        wanted = one_by_one(mdp, options, goal, 6, **setting, backup=backup)
        assert batch.values.sel(goal=goal).data == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("backup", ["boltzmann", "logsumexp"])
@pytest.mark.parametrize("tolerance", [1e-3, 1e-8])
def test_a_goals_result_does_not_depend_on_its_block(tolerance, backup):
    mdp, options, setting = random_graph(5, 3, n_nodes=40)
    setting |= {"backup": backup}
    every = bihrl.plan_goals(mdp, options, goal_reward=6, **setting, tolerance=tolerance)
    assert len(set(every.sweeps)) > 1
    for goals in ([7], [39, 2, 7]):
        few = bihrl.plan_goals(mdp, options, goals=goals, goal_reward=6, **setting, tolerance=tolerance)
        assert np.array_equal(few.values, every.values.sel(goal=goals))


@pytest.mark.parametrize(("beta", "tolerance", "margin"), [(0, 1e-8, 1e-6), (30, 1e-3, 1e-3), (1e3, 1e-8, 1e-6)])
def test_any_beta_is_planned_though_the_lanes_have_a_limited_range(beta, tolerance, margin):
    mdp, options, setting = random_graph(1, 2)
    setting |= {"beta": beta}
    batch = bihrl.plan_goals(mdp, options, goal_reward=20, **setting, tolerance=tolerance)
    for goal in mdp.states:
        assert batch.values.sel(goal=goal).data == pytest.approx(
            one_by_one(mdp, options, goal, 20, **setting), abs=margin
        )


def test_a_goal_feature_counts_on_entering_a_state():
    mdp, _, setting = random_graph(2, 0)
    nearness = np.random.default_rng(0).random((len(mdp.states),) * 2)
    theta = np.append(setting["theta"], -0.7)
    batch = bihrl.plan_goals(mdp, goal_reward=6, beta=0.9, theta=theta, goal_features={"near": nearness})
    for goal in (0, 5):
        graph = linked_nodes(2, len(mdp.states))
        nx.set_node_attributes(graph, dict(enumerate(nearness[goal])), "near")
        own = bihrl.MDP.from_graph(graph, discount=mdp.discount, features=["a", "b", "near"], terminal=[len(graph) - 1])
        assert batch.values.sel(goal=goal).data == pytest.approx(
            one_by_one(own, (), goal, 6, beta=0.9, theta=theta), abs=1e-6
        )


def test_own_goal_likelihoods_equal_those_of_goal_tasks():
    mdp, options, setting = random_graph(3, 3)
    batch = bihrl.plan_goals(mdp, options, goal_reward=6, **setting)
    walks = batch.simulate([bihrl.Trajectory([n % 5], goal=5 + n % 7) for n in range(40)], horizon=4, seed=0)
    assert {own.cut for own in walks} == {False, True}
    tasks = bihrl.goal_tasks(mdp, walks, reward=6, options_see_goal=False)
    assert batch.log_likelihood(walks) == pytest.approx(
        bihrl.log_likelihood(tasks, options, walks, **setting), abs=1e-6
    )


def test_undiscounted_goals_are_planned_or_name_the_state_that_is_cut_off():
    ring = bihrl.MDP.from_graph(nx.cycle_graph(6), discount=1)
    assert bihrl.plan_goals(ring, goal_reward=0, beta=1, backup="max").values.sel(goal=0).data.tolist() == [
        0,
        -1,
        -2,
        -3,
        -2,
        -1,
    ]
    one_way = bihrl.MDP.from_graph(nx.DiGraph([(0, 1), (1, 2), (2, 1)]), discount=1)
    with pytest.raises(ValueError, match="state 1 cannot reach the goal 0"):
        bihrl.plan_goals(one_way, goal_reward=0, beta=1)


def test_a_goal_that_does_not_converge_is_named():
    mdp, options, setting = random_graph(0, 2)
    with pytest.raises(bihrl.ConvergenceError, match="for the goal 4"):
        bihrl.plan_goals(mdp, options, goals=[4], goal_reward=6, **setting, max_sweeps=3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goals": [99]}, "unknown state 99"),
        ({"goals": [1, 1]}, "more than once"),
        ({"goals": []}, "no goal"),
        ({"beta": [1, 2]}, "not a batch"),
        ({"goal_reward": np.nan}, "finite"),
        ({"goal_features": {"near": np.zeros(3)}}, r"axes \[goal, state\]"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bihrl.plan_goals(random_graph(0, 0)[0], **{"goal_reward": 1, "beta": 1} | arguments)
