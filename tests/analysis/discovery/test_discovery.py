"""Discovery finds the skills of simulated agents, gives none to flat ones, and saves what other studies can use."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl.inference.discovery.training_data import TrainingData
from bihrl.model.agents.compiled import as_solver
from bihrl.model.options.named import Named

YARD = "......\n.#.#..\n......\n.mm#..\n.....G\n"
SKILLS = [bihrl.Option.go_to("go_x5y0", "x5y0"), bihrl.Option.sequence("S-S-E", "SSE")]
STUDY = """
[trajectories]
files = "walks.csv"
hold_out = { subject = "4" }
[world]
grid = "yard.txt"
goal_reward = 5
discount = 0.95
"""


@pytest.fixture(scope="module")
def yard():
    return bihrl.MDP.from_grid(YARD, goal_reward=5, discount=0.95)


def walks_in(mdp, options, seed=0, count=250, **agent):
    states = np.random.default_rng(seed).choice(mdp.states[:-1], count).tolist()
    starts = [bihrl.Trajectory([state], id=str(at), subject=str(at // 50)) for at, state in enumerate(states)]
    return bihrl.simulate(mdp, options, starts, **{"beta": 0.7, "theta": {"m": -1}} | agent, seed=seed)


@pytest.fixture(scope="module")
def walks(yard):
    return walks_in(yard, SKILLS)


@pytest.fixture(scope="module")
def found(yard, walks):
    return bihrl.discover(yard, walks[:200], held_out=walks[200:], starts=2, seed=0)


def test_it_finds_a_subgoal_a_sequence_and_the_reward(found):
    assert found.skills["kind"].to_dict() == {"go_x5y0": "subgoal", "S-S-E": "sequence"}
    assert (found.skills["recurs"] == 1).all()
    assert found.parameters["theta"]["m"] == pytest.approx(-1, abs=0.5)
    assert found.parameters["beta"] == pytest.approx(0.7, abs=0.15)
    assert list(found.models.index) == ["counts", "flat", "flat + habits", "options: named"]
    assert found.models["held_out"].idxmin() == "options: named"


def test_its_figures_are_those_of_the_agent_that_it_returns(yard, walks, found):
    def loss(**changes):
        scores = bihrl.log_likelihood(yard, found.options, walks[200:], **found.parameters | changes)
        return -scores.sum() / sum(len(walk.actions) for walk in walks[200:])

    assert found.held_out.nats_per_step == pytest.approx(loss())
    without = loss(omega=found.parameters["omega"] | {"S-S-E": 0})
    assert found.skills.loc["S-S-E", "loss"] == pytest.approx(without - loss())


def test_it_describes_each_skill_as_it_was_simulated(walks, found):
    segments = [segment for walk in walks[:200] for segment in walk.segments]
    lengths = pd.Series([stop - start for start, stop, _ in segments], [segment.option for segment in segments])
    for name, skill in found.skills.iterrows():
        assert skill["share"] == pytest.approx(lengths[name].sum() / lengths.sum(), abs=0.04)
    assert found.skills.loc["go_x5y0", "ends"] == "x5y0 (100%)"
    assert "go_x5y0 starts at" in repr(found)
    assert [panel.get_title().split()[0] for panel in found.plot().axes] == list(found.skills.index)


def test_the_held_out_trajectories_and_the_executor_change_nothing(yard, walks, found):
    with ThreadPoolExecutor(1) as executor:
        other = bihrl.discover(
            yard, walks[:200], held_out=walks_in(yard, (), 1, 9), starts=2, seed=0, executor=executor
        )
    assert other._file == found._file


def test_a_flat_agent_with_habits_is_given_no_skill(yard):
    found = bihrl.discover(yard, walks_in(yard, (), perseveration=1, backtracking=-1.5, lapse=0.05), starts=1, seed=0)
    assert found.skills.empty
    assert found.parameters["perseveration"] == pytest.approx(1, abs=0.3)
    with pytest.raises(ValueError, match="no skill to draw"):
        found.plot()


def test_a_flat_walker_is_given_no_skill_where_beta_is_stated_wrongly(yard):
    found = bihrl.discover(yard, walks_in(yard, (), beta=3), beta=1.5, starts=1, seed=0)
    assert found.skills.empty
    assert found.parameters["beta"] == pytest.approx(3, rel=0.2)


def test_a_short_sighted_walker_is_given_no_skill(yard):
    agent = bihrl.Agent(bihrl.LookAhead(2, ["unsolved", "distance"]))
    walks = walks_in(yard, (), count=150, beta=2, agent=agent, heuristic=[-1, -0.4], backup="max")
    found = bihrl.discover(yard, walks, backup="max", max_learned=0, starts=1, seed=0)
    assert found.skills.empty
    assert found.notes == ["the strongest flat rival has limited foresight"]
    assert np.isfinite(bihrl.log_likelihood(yard, (), walks, **found.parameters)).all()


def test_a_walker_who_likes_a_place_is_given_no_skill_that_goes_there():
    room = bihrl.MDP.from_grid("......\n" * 4 + ".....G", discount=0.95, goal_reward=10)
    liked = room.with_state_features({"corner": ["x5y0"]})
    walks = bihrl.simulate(liked, (), ["x0y0", "x3y1", "x4y0"] * 60, beta=1.5, theta=[1.5], seed=0)
    assert bihrl.discover(room, walks, starts=1, seed=0).skills.empty


def test_a_walker_with_a_habit_of_turning_left_is_given_no_sequence(yard):
    left = pd.DataFrame({"previous_action": list("NWSE"), "action": list("WSEN"), "left": 1.0})
    walks = walks_in(yard, (), agent=bihrl.Agent(cues=[left]), cues=[1.5])
    assert bihrl.discover(yard, walks, starts=1, seed=0).skills.empty


def test_the_weight_of_a_users_cue_is_fitted(yard):
    agent = bihrl.Agent(cues=[pd.DataFrame({"action": ["N"], "north": [1.0]})])
    found = bihrl.discover(yard, walks_in(yard, (), agent=agent, cues=[1]), agent=agent, max_named=0, starts=1, seed=0)
    assert found.parameters["cues"]["north"] == pytest.approx(1, abs=0.3)


def test_an_agent_who_switches_between_two_rewards_has_them_recovered(tmp_path):
    mdp = bihrl.MDP.from_grid("a..c\n....\n...b\n", discount=0.9, step_reward=0)
    options = [bihrl.Option.learned(name, {name: 2}, -2.5) for name in "ab"]
    walks = bihrl.simulate(mdp, options, ["x2y1"] * 120, beta=1, omega=[20, 20], backup="max", horizon=30, seed=0)
    found = bihrl.discover(mdp, walks, backup="max", max_named=0, max_learned=3, starts=1, seed=0)
    assert sorted(seeks[0] for seeks in found.skills["seeks"]) == ["a", "b"]

    found.save(tmp_path / "skills.json")
    saved = bihrl.candidates.discovered(tmp_path / "skills.json", mdp)
    scores = [bihrl.log_likelihood(mdp, some, walks, **found.parameters) for some in (saved, found.options)]
    assert scores[0] == pytest.approx(scores[1])


@pytest.mark.parametrize(("backup", "n_learned"), [("max", 2), ("logsumexp", 2), ("boltzmann", 0)])
def test_the_searchs_gradient_equals_differences(yard, walks, backup, n_learned):
    data = TrainingData(yard, walks[:10], as_solver(backup, 1e-12, 10_000), bihrl.Agent(), "previous", None)
    shaped = data.flat(data.rivals.richest._replace(is_short_sighted=not n_learned))
    shaped = shaped.with_named([Named("x5y0"), Named(None, ("S", "E"))], 1)
    shaped = shaped._replace(log_weight=np.zeros(n_learned), own=np.zeros((n_learned, 4)))
    position = np.random.default_rng(0).uniform(0.2, 0.6, len(shaped.position))
    _, gradient = data.total_and_gradient(shaped.moved_to(position), np.ones(10))
    data = pickle.loads(pickle.dumps(data))  # as a cluster gets it
    totals = [
        [data.scores(shaped.moved_to(position + sign * step)).sum() for sign in (1, -1)]
        for step in 1e-6 * np.eye(len(position))
    ]
    assert gradient.position == pytest.approx(np.subtract(*np.transpose(totals)) / 2e-6, rel=1e-4, abs=1e-5)


def test_saved_skills_warn_of_the_same_data_and_not_of_other_data(yard, walks, found, tmp_path, recwarn):
    found.save(tmp_path / "skills.json")
    with pytest.raises(FileExistsError):
        found.save(tmp_path / "skills.json")
    options = bihrl.candidates.discovered(tmp_path / "skills.json", yard)
    with pm.Model():
        bihrl.HierarchicalPlanner("new", yard, options, beta=1, observed=walks_in(yard, SKILLS, seed=1))
        assert not recwarn
        with pytest.warns(UserWarning, match="200 of these 250 trajectories are those in which the skills were"):
            bihrl.HierarchicalPlanner("old", yard, options, beta=1, observed=walks)
    with pytest.warns(UserWarning, match="no place for the skills 'go_x5y0'"):
        (kept,) = bihrl.candidates.discovered(tmp_path / "skills.json", bihrl.MDP.from_grid("..\n.G\n", discount=0.9))
    assert kept.name == "S-S-E"


@pytest.mark.parametrize(
    "text", ["", "[1]", '{"skills": [{"kind": "sequence", "name": "a", "sequence": []}]}', "[" * 5000]
)
def test_another_file_is_refused_in_one_line(yard, tmp_path, text):
    (tmp_path / "skills.json").write_text(text)
    with pytest.raises(ValueError, match=r"skills\.json.{5,300}$"):
        bihrl.candidates.discovered(tmp_path / "skills.json", yard)


@pytest.mark.parametrize(
    ("count", "arguments", "message"),
    [
        (9, {}, "needs 10 with a step, not 9"),
        (20, {"beta": -1}, "beta must be a positive number"),
        (20, {"starts": 0}, "starts"),
        (20, {"held_out": [bihrl.Trajectory(["x0y0"])]}, "no step to score"),
        (20, {"held_out": [bihrl.Trajectory(["x0y0", "x5y0"])]}, "x5y0"),
    ],
)
def test_bad_input_is_refused_before_the_search(yard, walks, count, arguments, message):
    with pytest.raises(ValueError, match=message):
        bihrl.discover(yard, walks[:count], **arguments, progress=pytest.fail)


def test_the_command_prints_one_object_and_writes_its_files(walks, found, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bihrl.write_trajectories(walks, "walks.csv")
    (tmp_path / "yard.txt").write_text(YARD)
    (tmp_path / "study.toml").write_text(STUDY + '[[options]]\ndiscovered = "study-results/skills.json"\n')
    result = CliRunner().invoke(app, "discover study.toml --json --seed 0 --starts 2", catch_exceptions=False)
    printed = json.loads(result.stdout)
    assert printed["held_out"]["steps"] == sum(len(walk.actions) for walk in walks[200:])
    assert printed["held_out"]["nats_per_step"] == pytest.approx(found.held_out.nats_per_step)
    written = {path.name for path in (tmp_path / "study-results").iterdir()}
    assert written == {"skills.json", "skills.csv", "skill-segments.csv", "skills.png"}
    assert "pass --overwrite" in CliRunner().invoke(app, "discover study.toml").stderr
