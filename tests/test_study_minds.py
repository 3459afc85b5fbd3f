"""A study's `[planner]`, against the same agent put together in Python; and what commands make of it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import softmax
from scipy.stats import norm

import bihrl
from bihrl._study import Study
from bihrl._study.hypotheses import hypotheses_of
from bihrl._study.simulation import simulate_study
from bihrl.analysis.checks.identification import unidentified
from bihrl.analysis.results.exports import segments_table

FILES = {
    "maze.txt": "...\n...\n",
    "walks.csv": "subject,goal,path\na,x2y1,x0y0 x1y0 x1y1 x2y1\n"
    "a,x2y1,x0y0 x0y1 x0y0 x1y0\nb,x2y0,x0y1 x1y1 x1y0 x2y0\n",
    "cues.csv": "action,east,south\nE,1,0\nS,0,1\n",
    "guess.csv": "goal,state,far\nx2y1,x0y0,1\nx2y0,x0y1,2\n",
    "subgoals.csv": "goal,option,state\nx2y1,half,x1y1\nx2y0,half,x1y0\nx2y0,half,x1y1\n",
}
STUDY = """\
trajectories = { files = "walks.csv", path_separator = " " }
[world]
grid = "maze.txt"
bumping = false
goal_reward = 2
[[options]]
subgoals = "subgoals.csv"
[planner]
heuristic = ["distance", "guess.csv"]
cues = ["learned", "cues.csv"]
[priors]
beta = { dist = "LogNormal" }
omega = 2
depth = { dist = "DiscreteUniform", lower = 1, upper = 3 }
discount = 0.8
foresight = 0.6
heuristic = { distance = -1, far = 0.3 }
cues = [0.5, 0.2, -0.1]
learning_rate = 0.4
"""
VALUES = {"omega": [2], "discount": 0.8, "foresight": 0.6, "heuristic": [-1, 0.3], "cues": [0.5, 0.2, -0.1]}


@pytest.fixture
def study_of(tmp_path):
    def study_of(text):
        for name, content in (FILES | {"study.toml": text}).items():
            (tmp_path / name).write_text(content, encoding="utf-8")
        return Study(tmp_path / "study.toml")

    return study_of


def test_every_key_reaches_the_likelihood_and_every_table_is_hashed(study_of, tmp_path):
    study = study_of(STUDY)
    found = study.model.compile_logp(study.model["trajectories"], mode="FAST_COMPILE")({"beta_log__": 0, "depth": 2})
    mdp = bihrl.MDP.from_grid(FILES["maze.txt"], discount=0.8, bumping=False)
    option = bihrl.Option.subgoal("half", {"x2y1": "x1y1", "x2y0": ["x1y0", "x1y1"]})
    agent = bihrl.Agent(bihrl.LookAhead(2, ["distance", tmp_path / "guess.csv"]), ["learned", tmp_path / "cues.csv"])
    values = VALUES | {"discount": None, "learning_rate": 0.4, "agent": agent}
    tasks = bihrl.goal_tasks(mdp, study.trajectories, reward=2)
    assert found == pytest.approx(bihrl.log_likelihood(tasks, [option], study.trajectories, beta=1, **values).sum())
    assert study.hashes().keys() == {"study.toml", *FILES}


def test_a_probability_is_pooled_over_subjects_on_the_scale_of_its_logit(study_of):
    pooled = '{ dist = "LogitNormal", per = "subject", mu = { dist = "Normal" }, sigma = 0.5 }'
    model = study_of(STUDY.replace("foresight = 0.6", f"foresight = {pooled}")).model
    point = model.initial_point() | {"foresight_mu": 0.3, "foresight_logodds__": [-1, 2]}
    found = model.compile_logp(model["foresight"], mode="FAST_COMPILE")(point)
    assert found == pytest.approx(norm.logpdf([-1, 2], 0.3, 0.5).sum())


def test_a_study_simulates_its_agent(study_of):
    text = (
        STUDY.replace("[0.5, 0.2, -0.1]", "[0, 50, 0]")
        + '[simulation]\nbeta = 0.1\ndepth = 2\nstarts = ["x0y0"]\ngoals = ["x2y0"]'
    )
    assert {walk.actions for walk in simulate_study(study_of(text), 0)} == {("E", "E")}


def test_a_hypothesis_drops_the_priors_of_what_it_lacks(study_of):
    text = (
        STUDY + '[hypotheses.wise]\nplanner = { name = "full", cues = [] }\n[hypotheses.near]\nplanner = { depth = 1 }'
    )
    wise, near = hypotheses_of(study_of(text)).values()
    assert [rv.name for rv in wise.model.free_RVs] == [rv.name for rv in near.model.free_RVs] == ["beta"]
    assert (list(wise.agent.cues), near.agent.planner.depth) == ([], 1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"DiscreteUniform", lower = 1, upper = 3', '"Poisson", mu = 2', "priors.depth: this prior allows 0"),
        ('"DiscreteUniform", lower = 1, upper = 3', '"Uniform", lower = 1, upper = 3', "needs a discrete prior"),
        (
            "depth = {",
            "lapse = {",
            "planner: the key 'heuristic' does not apply to the planner 'full'; give it a depth",
        ),
        ('"learned", ', "", "priors.learning_rate: under .planner. there is no depth or cue"),
        ('"learned"', '"learnt"', "planner: cues: unknown cue 'learnt'; did you mean 'learned'"),
        ("learning_rate = 0.4", "", "priors.learning_rate: this key is missing"),
        ("cues = [0.5, 0.2, -0.1]", "cues = { west = 1 }", "priors.cues"),
    ],
)
def test_a_key_that_does_not_suit_the_agent_is_named(old, new, cause, study_of):
    with pytest.raises(ValueError, match=cause):
        _ = study_of(STUDY.replace(old, new)).model


def test_the_regressors_of_a_case_worked_by_hand():
    mdp = bihrl.MDP.from_grid("...G", discount=1, bumping=False)
    walks = [bihrl.Trajectory(["x1y0", "x2y0", "x3y0"], ["E", "E"])] * 2
    agent = bihrl.Agent(bihrl.LookAhead(2, ["unsolved"]), ["learned"])
    values = {"heuristic": [-3], "foresight": 0.25, "cues": [0], "learning_rate": 0.5}
    with pm.Model():
        bihrl.HierarchicalPlanner(
            "walks",
            mdp,
            agent=agent,
            beta=1,
            lapse=pm.Uniform("lapse", 0, 1e-9),
            **values,
            backup="max",
            observed=walks,
        )
        table = segments_table(bihrl.segment(bihrl.sample(seed=0, progressbar=False)))
    q = np.array([[-4, -4], [-2, -5]])  # of E and W in the first state, at each depth
    joint = [[0.75], [0.25]] * softmax(q, axis=1)
    policy = joint.sum(axis=0)
    expected = {
        "surprise": -np.log(policy[0]),
        "entropy": -policy @ np.log(policy),
        "chosen_value": q[:, 0] @ [0.75, 0.25],
        "expected_depth": joint[:, 0] @ [1, 2] / policy[0],
    }
    assert table.iloc[0][list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)
    assert table["learned_value"].tolist() == [0, 0, -0.5, -0.5]
    assert table["prediction_error"].tolist() == [-1, -1, -0.5, -0.5]


def test_a_predictive_check_allows_for_trials_that_are_only_remembered():
    mdp = bihrl.MDP.from_grid("...\n..G", discount=0.9)
    walks = bihrl.simulate(mdp, (), ["x0y0"] * 30, beta=1, seed=0)
    agent = {"agent": bihrl.Agent(cues=["familiar"]), "cues": [0], "history": walks[:10]}
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", mdp, beta=pm.LogNormal("beta"), **agent, observed=walks[10:])
        idata = bihrl.sample(seed=0, progressbar=False)
    check = bihrl.predictive_check(idata, model, draws=200, seed=0)
    assert check["observed"].sel(statistic="mean length").values == pytest.approx(
        np.mean([len(walk.actions) for walk in walks[10:]])
    )


def test_check_names_what_the_data_cannot_show_or_tell_apart():
    mdp = bihrl.MDP.from_grid("....\n....\n...G", discount=0.9, bumping=False)
    walks = bihrl.simulate(mdp, (), ["x0y0", "x1y0"] * 20, beta=0.5, seed=0)
    table = pd.DataFrame({"action": list("NESW"), "across": [0, 1, 0, 1], "along": [1, 0, 1, 0], "north": [1, 0, 0, 0]})

    def findings(cues):
        agent = bihrl.Agent(cues=cues)
        with pm.Model(coords=bihrl.coords(mdp, (), agent)) as model:
            priors = {
                "beta": pm.LogNormal("beta"),
                "cues": pm.Normal("cues", dims="cue"),
                "lapse": pm.Beta("lapse", 1, 9),
            }
            bihrl.HierarchicalPlanner("walks", mdp, agent=agent, **priors, observed=walks)
        return list(unidentified(model))

    assert findings(["revisit", table.drop(columns="along")]) == []
    idle, twins = findings(["stay", "revisit", table])
    assert "cannot show cues[stay]," in idle
    assert "cannot tell cues[across] and cues[along] apart" in twins
