"""The strongest flat rival has what the data can show, and each of its cues remembers what it should."""

import networkx as nx
import numpy as np
from numpy.testing import assert_allclose

import bihrl
from bihrl.model.agents.problem import Problem
from bihrl.model.agents.rival import feature_sizes, strongest_flat
from bihrl.model.data.trajectories import encode

RING = bihrl.MDP.from_graph(nx.cycle_graph(6), discount=0.9)
STARTS = [bihrl.Trajectory([0], goal=goal, subject=subject) for subject in "ab" for goal in (2, 3, 4) * 3]
TASKS = bihrl.goal_tasks(RING, STARTS, reward=0)


def rival_for(mdp, walks, agent=None):
    problem = Problem(mdp, ())
    return strongest_flat(problem, encode(problem, walks), walks, agent or bihrl.Agent())


def test_a_cue_across_goals_acts_as_under_that_memory_in_scoring_and_in_simulation():
    rival = rival_for(TASKS, STARTS)
    for name in ("familiar", "last_choice"):
        for label, memory in [(name, ["subject", "goal"]), (f"{name}_across_goals", ["subject"])]:
            plain = {"agent": bihrl.Agent(cues=[name], memory=memory), "cues": [0.7], "beta": 0.5}
            mixed = {"agent": rival.agent, "cues": {label: 0.7}, "beta": 0.5, "learning_rate": 0.5}
            walks = bihrl.simulate(TASKS, (), STARTS, **plain, seed=0)
            assert walks == bihrl.simulate(TASKS, (), STARTS, **mixed, seed=0)
            assert_allclose(*(bihrl.log_likelihood(TASKS, (), walks, **given) for given in (plain, mixed)))


def test_an_agent_keeps_its_own_cues_and_gets_none_twice():
    rival = rival_for(TASKS, STARTS, bihrl.Agent(cues=["familiar", "revisit"], memory=["subject"]))
    assert list(rival.cues) == ["further familiar", "last_choice", "last_choice_across_goals", "learned"]
    assert list(rival.agent.cues) == ["familiar", "revisit", *rival.cues]
    assert list(rival.habits) == ["backtracking"]


def test_without_actions_nothing_is_remembered_and_that_is_said():
    slippery = bihrl.MDP.from_grid("...\n..G", discount=0.9, slip=0.2)
    rival = rival_for(slippery, [bihrl.Trajectory(["x0y0", "x1y0"])])
    assert list(rival.cues) == ["stay", "toward_goal", "revisit"]
    assert "not recorded" in rival.gaps[0]


def test_a_features_size_is_that_of_single_steps():
    mdp = bihrl.MDP.from_grid("mmm\n..G", discount=0.9)
    assert_allclose(feature_sizes(Problem(mdp, [bihrl.Option.go_to("far", "x2y0")])), np.ones(1))
