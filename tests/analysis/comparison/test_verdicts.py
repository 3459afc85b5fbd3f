"""Flat agents who look hierarchical, the table of counts, and fits that must not be analysed."""

import json
from collections import Counter
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bihrl
from bihrl.analysis.checks import counts
from bihrl.analysis.checks.counts import Counts
from bihrl.analysis.report.sections import section_of
from bihrl.analysis.report.summary import summarise
from bihrl.model.distributions.observations import only_planner
from processes import run
from worlds import small_model, small_problem

PRIORS = {"omega": partial(pm.Bernoulli, p=0.5), "beta": partial(pm.Gamma, mu=1, sigma=0.5)}
SLOW = pytest.mark.slow


def choices(model):
    return bihrl.compare(bihrl.rivals(model), seed=0)


def what_matters(found):
    return set(found["ingredient"].to_numpy()[found["matters"]])


@pytest.mark.parametrize(
    ("case", "largest"),
    [
        ("repeater", "repetition"),
        pytest.param("learner", "learning", marks=SLOW),
        pytest.param("fixed-beta", "beta", marks=SLOW),
        pytest.param("worse-model-chosen", None, marks=SLOW),
    ],
)
def test_flat_people_who_once_passed_for_skilled_are_called_flat(case, largest, project, tmp_path):
    if not (folder := project.parent / "shared" / "cases" / case).is_dir():
        pytest.skip("../shared/cases is absent")
    found = json.loads(run(f"compare {folder}/study.toml --out {tmp_path} --seed 0 --json").stdout)["comparison"]
    assert found["chosen"].startswith("flat")
    assert not any(found["note"][:-1])
    elpd = dict(zip(found["model"], found["elpd"], strict=True))
    assert found["margin"] == pytest.approx(elpd[found["contender"]] - elpd[found["rival"]])
    assert f"by {abs(found['margin']):.1f} ± {found['margin_se']:.1f} nats" in found["verdict"]
    if largest:
        assert largest in pd.Series(found["gain"], found["ingredient"]).nlargest(2)


@SLOW
def test_flat_agents_who_seldom_turn_back_on_a_ring_are_called_flat():
    ring = bihrl.MDP.from_graph(nx.cycle_graph(10), discount=0.95)
    options = [bihrl.Option.go_to(f"to_{node}", node) for node in (0, 3, 6)]
    starts = [bihrl.Trajectory([start], goal=goal) for goal in (2, 7) for start in (0, 4, 5, 9)] * 15
    tasks = bihrl.goal_tasks(ring, starts, reward=5)
    data = bihrl.simulate(tasks, (), starts, beta=0.2, backtracking=-3, seed=0)
    found = choices(small_model((tasks, options, data), **PRIORS))
    assert found.attrs["chosen"] == "flat + extras"
    assert found["elpd"].sel(model="options") > found["elpd"].sel(model="flat") + 10


@pytest.mark.parametrize(
    ("agent", "side"), [({"theta": [1.5], "omega": [0]}, "flat"), pytest.param({"omega": [2]}, "options", marks=SLOW)]
)
def test_liking_a_place_is_told_from_a_skill_that_goes_there(agent, side):
    room = bihrl.MDP.from_grid("......\n" * 4 + ".....G", discount=0.95, goal_reward=10)
    options = [bihrl.Option.go_to("corner", "x5y0")]
    liked = room.with_state_features({"corner": ["x5y0"]})
    data = bihrl.simulate(liked, options, ["x0y0", "x3y1", "x4y0"] * 30, beta=1.5, **agent, seed=0)
    found = choices(small_model((room, options, data), **PRIORS))
    assert found.attrs["chosen"].startswith(side)
    assert found["gain"].idxmax() == "places" if side == "flat" else not what_matters(found)
    assert found.attrs["summary"] == section_of(xr.DataTree.from_dict({"comparison": found}), "comparison").verdict
    assert "liking for places" in [
        label.get_text() for label in bihrl.plots.comparison(found).axes[1].get_yticklabels()
    ]


@SLOW
def test_a_habit_of_turning_left_is_not_taken_for_sequences_that_turn_left():
    room = bihrl.MDP.from_grid("......\n" * 4 + ".....G", discount=0.95, goal_reward=10)
    left = pd.DataFrame({"previous_action": list("NWSE"), "action": list("WSEN"), "left": 1.0})
    data = bihrl.simulate(room, (), ["x0y0", "x3y1"] * 50, beta=0.7, agent=bihrl.Agent(cues=[left]), cues=[2], seed=0)
    options = [bihrl.Option.sequence(run, run) for run in ("NW", "WS", "SE", "EN")]
    found = choices(small_model((room, options, data), **PRIORS))
    assert found.attrs["chosen"].startswith("flat + extras")
    assert found["gain"].idxmax() == "pairs"
    assert found["elpd"].sel(model="options") > found["elpd"].sel(model="flat") + 10


@SLOW
def test_subjects_who_differ_are_called_flat():
    room = bihrl.MDP.from_grid("...mmm\n...mmm\n......\n......\n.....G", discount=0.95, goal_reward=10)
    options = [bihrl.Option.go_to("east", "x5y0"), bihrl.Option.go_to("south", "x0y4")]
    starts = [bihrl.Trajectory(["x0y0"], subject=subject) for subject in range(10) for _ in range(15)]
    group = [start.subject for start in starts]
    data = bihrl.simulate(room, (), starts, beta=1.5, theta=[[0.9], [-0.9]] * 5, group=group, seed=0)
    found = choices(small_model((room, options, data), theta=pm.Normal, **PRIORS))
    assert found.attrs["chosen"].startswith("flat + extras")
    assert found["gain"].idxmax() == "subjects"


def test_rivals_keep_a_studys_own_planner_and_cues_and_add_the_other_planners():
    room = bihrl.MDP.from_grid("...\n..G", discount=0.9)
    options = [bihrl.Option.go_to("corner", "x2y0")]
    agent = bihrl.Agent(bihrl.LookAhead(2, ["distance"]), ["revisit"])
    data = bihrl.simulate(room, (), ["x0y0"] * 3, beta=1, seed=0)
    with pm.Model(coords=bihrl.coords(room, options, agent)) as model:
        own = {"cues": pm.Normal("cues", dims="cue"), "heuristic": pm.Normal("heuristic", dims="heuristic_feature")}
        bihrl.HierarchicalPlanner("walks", room, options, agent=agent, beta=1, **own, observed=data)
    field = bihrl.rivals(model)
    agents = {name: only_planner(each, "").design.agent.description for name, each in field.items()}
    depths = [getattr(each.planner, "depth", None) for name, each in agents.items() if name.startswith("flat")]
    assert depths == [2, 2, 6, None]
    assert list(agents["flat + extras"].cues) == [
        "revisit",
        "stay",
        "toward_goal",
        "familiar",
        "last_choice",
        "learned",
    ]
    for name in ("flat + extras", "flat + extras + full planner"):
        twin = field[name.replace("flat", "options")]
        assert [rv.name for rv in field[name].free_RVs] == [rv.name for rv in twin.free_RVs]
        assert "cues" in field[name].named_vars


def test_the_extras_leave_a_model_with_groups_and_tasks_as_it_was_when_they_are_zero():
    worlds = {
        "muddy": bihrl.MDP.from_grid(".m.\n..G", discount=0.9),
        "wet": bihrl.MDP.from_grid(".w.\n..G", discount=0.9),
    }
    options = [bihrl.Option.go_to("corner", "x2y0")]
    starts = [bihrl.Trajectory(["x0y0"], task=task, subject=subject) for task in worlds for subject in "abc"]
    setting = {"theta": [-1, 0.5], "beta": [0.5, 2], "group": [0, 0, 0, 1, 1, 1]}
    data = bihrl.simulate(worlds, options, starts, **setting, seed=0)
    with pm.Model() as model:
        bihrl.HierarchicalPlanner(
            "walks", worlds, options, omega=pm.HalfNormal("omega", shape=1), **setting, observed=data
        )
    largest = bihrl.rivals(model)["options + extras"]
    point = largest.initial_point() | {"lapse_logodds__": -50.0}
    score = largest.compile_fn(
        largest.observedlogp, inputs=largest.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    assert score(point) == pytest.approx(bihrl.log_likelihood(worlds, options, data, **setting).sum())

    point |= {"place_liking": np.array([0.7]), "theta_difference": np.array([[0, 0], [0, 0], [0, 1.0]])}
    liked = {task: mdp.with_state_features({"corner": ["x2y0"]}) for task, mdp in worlds.items()}
    thetas = [{"m": -1, "w": 0.5 + (start.subject == "c"), "corner": 0.7} for start in starts]
    each = [
        bihrl.log_likelihood(liked, options, [walk], theta=theta, beta=setting["beta"][walk.task == "wet"])
        for walk, theta in zip(data, thetas, strict=True)
    ]
    assert score(point) == pytest.approx(np.sum(each))


def literal_counts(training, walk, memory, strength, mdp):
    """Score one walk's actions by the definition, in a world where each action is always available."""

    def events(walk, k):
        padded = [None] * k + list(walk.states)
        return [(tuple(padded[t + 1 : t + 1 + k]), action) for t, action in enumerate(walk.actions)]

    probabilities = np.full(len(walk.actions), 1 / len(mdp.actions))
    for k in range(1, memory + 1):
        seen = Counter(event for other in training for event in events(other, k))
        n = np.array([seen[event] for event in events(walk, k)])
        total = np.array([sum(seen[history, action] for action in mdp.actions) for history, _ in events(walk, k)])
        probabilities = (n + strength * probabilities) / (total + strength)
    return np.log(probabilities).sum()


def test_leaving_a_trajectory_out_of_the_counts_equals_counting_again(monkeypatch):
    monkeypatch.setattr(counts, "_MOST_MEMORY", 3)
    monkeypatch.setattr(counts, "_STRENGTHS", np.array([1.0, 10]))
    mdp = bihrl.MDP.from_grid("...\n..G", discount=0.9, slip=0.2)
    data = bihrl.simulate(mdp, (), ["x0y0"] * 12, beta=0.5, perseveration=2, seed=0)
    found = Counts(only_planner(small_model((mdp, [], data), omega=[]), "")).scores(np.ones(12, bool), np.arange(12))
    tried = [
        [literal_counts(data[:n] + data[n + 1 :], walk, memory, strength, mdp) for n, walk in enumerate(data)]
        for memory in (1, 2, 3)
        for strength in (1, 10)
    ]
    transitions = bihrl.log_likelihood(mdp, (), data, beta=0) + np.log(4) * np.array(
        [len(walk.actions) for walk in data]
    )
    assert_allclose(found, max(tried, key=sum) + transitions)


def test_the_counts_of_all_goals_serve_a_new_one():
    ring = bihrl.MDP.from_graph(nx.cycle_graph(30), discount=0.9)
    data = [bihrl.Trajectory(range(goal + 1), goal=goal) for goal in range(10, 30)]  # all go the same way round
    table = Counts(only_planner(small_model((bihrl.goal_tasks(ring, data, reward=0), [], data), omega=[]), ""))
    assert_allclose(table.by_chance(), -np.log(2) * np.arange(10, 30))
    assert (table.scores(np.arange(20) > 0, np.arange(20))[0]) > 10 * np.log(0.99)


def test_a_held_out_score_that_is_worse_than_chance_says_so():
    room = bihrl.MDP.from_grid("....G", discount=0.9)
    east, west = bihrl.Trajectory(["x1y0", "x2y0"], ["E"]), bihrl.Trajectory(["x1y0", "x0y0"], ["W"])
    models = []
    for given in ({"observed": [east] * 20}, {"observed": [west] * 2, "history": [east] * 20}):
        with pm.Model() as model:
            bihrl.HierarchicalPlanner("walks", room, beta=pm.HalfNormal("beta", 3), **given)
        models.append(model)
    idata = bihrl.fit(models[0], method="mode", seed=0, progressbar=False)
    idata["held_out"] = scores = bihrl.score_held_out(idata, models[1])
    assert scores.chance == pytest.approx(np.log(4))
    assert scores.attrs["counts"] > np.log(20)  # they never saw a step west
    assert "and chance 1.386. This fit predicts worse than chance." in summarise(idata)


def test_the_counts_score_the_mice_as_published(project):
    if not (folder := project.parent / "shared" / "labyrinth").is_dir():
        pytest.skip("../shared/labyrinth is absent")
    maze = bihrl.MDP.from_graph(folder / "maze.csv", discount=0.9, directed=True)
    data = bihrl.read_trajectories(folder / "walks.csv", maze, path_separator=" ")
    is_training = (pd.read_csv(folder / "walks.csv")["split"] == "train").to_numpy()
    scores = Counts(only_planner(small_model((maze, [], data), omega=[]), "")).scores(is_training, np.arange(len(data)))
    assert -scores[~is_training].mean() / 500 == pytest.approx(0.637, abs=0.001)


@pytest.fixture(scope="module")
def fitted():
    problem = small_problem()
    model = small_model(problem)
    return problem, model, bihrl.sample(model=model, seed=0, progressbar=False)


class TestFits:
    ANALYSES = (bihrl.segment, bihrl.predictive_check, lambda idata, model: bihrl.swap_priors(idata, model, {}))

    @pytest.mark.parametrize("analysis", ANALYSES)
    def test_one_of_other_data_is_refused(self, fitted, analysis):
        (mdp, options, data), _, idata = fitted
        with pytest.raises(ValueError, match="a fit of other trajectories"):
            analysis(idata, small_model((mdp, options, data[:-1] + data[:1])))

    @pytest.mark.parametrize("analysis", [*ANALYSES, lambda idata, model: bihrl.compare({"a": idata, "b": idata})])
    def test_one_that_did_not_converge_is_warned_of(self, fitted, analysis):
        _, model, idata = fitted
        analysis(idata, model)
        with pytest.warns(bihrl.ConvergenceWarning, match="did not converge"):
            analysis(idata.isel(draw=slice(20)), model)

    def test_the_same_walks_without_their_actions_are_other_data(self, fitted):
        (mdp, options, data), model, _ = fitted
        with pytest.raises(ValueError, match="same trajectories"):
            bihrl.compare(
                {
                    "with": model,
                    "without": small_model((mdp, options, [bihrl.Trajectory(walk.states) for walk in data])),
                }
            )

    def test_pymcs_fits_of_different_data_are_not_compared(self, fitted):
        (mdp, options, data), model, _ = fitted
        fits = {}
        for name, given in [("these", model), ("others", small_model((mdp, options, data[::-1])))]:
            fits[name] = pm.sample(5, tune=0, chains=1, model=given, quiet=True, compute_convergence_checks=False)
        with pytest.raises(ValueError, match="same trajectories"):
            bihrl.compare(fits)


def test_summaries_say_what_they_leave_out():
    names = [f"skill_{n}" for n in range(12)]
    draws = np.broadcast_to(np.arange(12) < 7, (2, 10, 12)).astype(int)
    idata = xr.DataTree.from_dict(
        {"posterior": xr.Dataset({"omega": (("chain", "draw", "option"), draws)}, {"option": names, "chain": [0, 1]})}
    )
    assert "omega[skill_6]" in summarise(idata)
    assert "the top 7 of 12; the rest are at most 0" in summarise(idata)

    segments = xr.Dataset({"probability": (("step", "option"), np.full((100, 12), 0.05))}, {"option": names})
    section = section_of(xr.DataTree.from_dict({"segments": segments}), "segments")
    assert sum(float(row[1]) for row in section.table[1:]) == 60
    assert "An expected 60 of 100" in section.verdict


@SLOW
def test_short_sighted_subjects_are_not_given_options():
    yard = bihrl.MDP.from_grid(".....\n...#.\n...#G\n...#.\n.....", discount=0.95, goal_reward=5)
    options = [bihrl.Option.go_to(cell, cell) for cell in ("x2y2", "x3y0")]
    starts = [bihrl.Trajectory([f"x0y{trip % 5}"], subject=subject) for subject in range(6) for trip in range(20)]
    mind = {"agent": bihrl.Agent(bihrl.LookAhead(4, ["distance"])), "heuristic": [-2], "foresight": 0.7}
    data = bihrl.simulate(yard, (), starts, **mind, beta=1.5, seed=0)
    model = small_model((yard, options, data), omega=pm.LogNormal, beta=1)
    found = bihrl.subject_evidence(model, draws=100, tune=50, chains=1, seed=0)
    assert found.attrs["rival"] == "flat + extras + look-ahead"
    assert (found["log_bayes_factor"] < np.log(3)).all()
