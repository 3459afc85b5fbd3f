"""A study's rival hypotheses, against the same models written out in Python."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl
from bihrl._study import Study
from bihrl._study.hypotheses import hypotheses_of
from bihrl.analysis.comparison import validation
from bihrl.model.options import candidates
from processes import run

pytestmark = pytest.mark.filterwarnings("ignore:the fit.* did not converge")  # these fits are short

GRID = "....\n....\n...G\n"
STUDY = """\
trajectories = "walks.csv"
world = { grid = "grid.txt", goal_reward = 5, discount = 0.9 }
options = [{ go_to = "x3y0" }]
priors = { omega = { dist = "Bernoulli", p = 0.5 }, beta = 1 }
sampler = { draws = 10, tune = 0, chains = 2, seed = 0 }
"""
MDP = bihrl.MDP.from_grid(GRID, goal_reward=5, discount=0.9)
CORNER = [bihrl.Option.go_to("go_x3y0", "x3y0")]


def compared(text, flags=""):
    Path("study.toml").write_text(text)
    return json.loads(run(f"compare study.toml --json {flags}").stdout)["comparison"]


def rivals_in(text):
    return hypotheses_of(Study(Path("study.toml"), text))


@pytest.fixture(autouse=True)
def walks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grid.txt").write_text(GRID)
    walks = bihrl.simulate(MDP, CORNER, ["x0y0"] * 8, beta=1, seed=0)
    bihrl.write_trajectories(walks, "walks.csv")
    return walks


@pytest.fixture
def timed(walks):
    rng = np.random.default_rng(0)
    rows = [(json.dumps(walk.states), json.dumps(rng.lognormal(size=len(walk.actions)).tolist())) for walk in walks]
    pd.DataFrame(rows, columns=["path", "rt"]).to_csv("walks.csv", index=False)
    Path("study.toml").write_text(f'{STUDY}times.column = "rt"\n')
    return Study(Path("study.toml"))


def test_each_kind_of_rival_scores_as_it_does_in_python(walks):
    hypotheses = """
    [hypotheses]
    chunk = { options = [{ sequence = ["S", "S"] }], priors.omega = 2 }
    myopic = { world.discount = 0.5, priors.omega = 1 }
    liking = { options = [], world.state_features.top = ["x1y0"], priors.theta = 0.7 }
    optimal = { planner.backup = "max", priors.omega = 1 }
    """
    found = compared(STUDY + hypotheses)
    by_hand = {
        "chunk": (MDP, [bihrl.Option.sequence("S-S", "SS")], {"omega": [2]}),
        "myopic": (MDP.with_discount(0.5), CORNER, {}),
        "liking": (MDP.with_state_features({"top": ["x1y0"]}), [], {"theta": [0.7]}),
        "optimal": (MDP, CORNER, {"backup": "max"}),
    }
    scores = dict(zip(found["model"], found["elpd_i"], strict=True))
    for name, (mdp, options, arguments) in by_hand.items():
        assert_allclose(scores[name], bihrl.log_likelihood(mdp, options, walks, beta=1, **arguments), rtol=1e-6)
    assert {"flat", "flat + extras", "options", "study", "counts"} < scores.keys()
    first, second = sorted([*by_hand, "study"], key=lambda name: -sum(scores[name]))[:2]
    lead = sum(scores[first]) - sum(scores[second])
    assert f"{first!r} is best, and leads {second!r} by {lead:.1f} ±" in found["verdict"]
    assert "4 nats and two standard errors" in found["verdict"]

    saved = Path("study-results/posterior.nc")
    assert bihrl.load_result(saved)["comparison"]["is_hypothesis"].sum() == 5
    again = compared(STUDY + "[hypotheses.none]\noptions = []", "--no-field")  # a new rival needs no new fit
    assert set(again["model"]) == {"study", "none", "counts"}
    assert "Not ruled out: the standard rivals were left out" in again["verdict"]


def test_hypotheses_get_the_same_extras_and_are_ranked_on_held_out_trials_too(walks):
    table = pd.read_csv("walks.csv")
    table.assign(phase=np.where(table["trajectory"].factorize()[0] >= 6, "test", "train")).to_csv(
        "walks.csv", index=False
    )
    text = STUDY.replace('"walks.csv"', '{ files = "walks.csv", hold_out = { phase = "test" } }')
    text += "[hypotheses]\nnone.options = []\nsure.priors.omega = 1"
    found = compared(text, "--no-field")
    steps = sum(walk.n_steps for walk in walks[6:])
    losses = dict(zip(found["model"], found["held_out"], strict=True))
    for name, options in {"none": [], "sure": CORNER}.items():
        assert losses[name] == pytest.approx(-bihrl.log_likelihood(MDP, options, walks[6:], beta=1).sum() / steps)
    assert found["held_out_chance"] == pytest.approx(np.log(4))
    assert "On the trials of hold_out" in found["verdict"]

    found = compared(text.replace("\nsure.priors.omega = 1", ""), "--no-field --extras")
    assert all("liking[place of go_x3y0]" in fitted for fitted in found["fitted"][:2])
    assert np.isfinite(found["held_out"]).all()


@pytest.mark.slow
def test_the_true_partition_wins_over_its_rotations(project):
    example = runpy.run_path(str(project / "examples" / "ring" / "make_study.py"))
    example["make_study"](Path("ring"), n_people=20)
    stations = example["STATIONS"]
    text = (project / "examples" / "ring" / "study.toml").read_text().partition("[priors]")[0]
    text += (
        '[priors]\nomega = 0.6\nbeta = { dist = "LogNormal", mu = 0, sigma = 1 }\nbacktracking = -1.5\nlapse = 0.02\n'
    )
    text += '[sampler]\nmethod = "laplace"\nchains = 1\nseed = 0\n[hypotheses]\n'
    for turn in range(1, 10):
        moved = dict(zip(stations, np.roll(stations, -turn).tolist(), strict=True))
        clusters = [[moved[station] for station in cluster] for cluster in example["CLUSTERS"]]
        text += f"turn{turn}.options = [{{ clusters = {json.dumps(clusters)} }}]\n"
    Path("ring/study.toml").write_text(text)
    found = json.loads(run("compare ring/study.toml --no-field --json").stdout)["comparison"]
    table = pd.DataFrame({column: found[column] for column in ("elpd_diff", "dse")}, found["model"]).drop("counts")
    assert (table.index[0], len(table)) == ("study", 10)
    assert (table["elpd_diff"] > 2 * table["dse"])[1:].all()


def test_a_hypothesis_picks_its_candidates_again_for_each_fold(monkeypatch):
    def most_visited(mdp, trajectories, real=candidates.most_visited, **settings):
        seen.append(len(trajectories))
        return real(mdp, trajectories, **settings)

    seen = []
    monkeypatch.setattr(candidates, "most_visited", most_visited)
    rival = '[hypotheses.busy]\noptions = [{ candidates = "most_visited", count = 1 }]'
    assert compared(STUDY + rival, "--no-field --folds 2")["by"] == "trajectory"
    assert seen == [8, 4, 4]


def test_every_rival_begins_at_the_start_that_applies_to_it(monkeypatch):
    def refitter(model, caller, method, start, real=validation.Refitter):
        starts.append(start)
        return real(model, caller, method, start)

    starts = []
    monkeypatch.setattr(validation, "Refitter", refitter)
    text = STUDY.replace("beta = 1", 'beta = { dist = "HalfNormal" }')
    text = text.replace("seed = 0", "seed = 0, start = { beta = 0.9, omega = [1] }")
    text += '[hypotheses]\nother.options = [{ go_to = "x0y2" }]\nsharp.start = { beta = 3 }'
    compared(text, "--no-field")
    assert starts == [{"beta": 0.9, "omega": [1]}, {"beta": 0.9}, {"beta": 3}]


def test_a_task_is_restated_key_by_key():
    Path("walks.csv").write_text("trajectory,task,state\n1,a,x0y0\n1,a,x1y0\n")
    text = f"{STUDY}tasks = {{ a.step_reward = -2, b = {{}} }}\nhypotheses.near.tasks.a.discount = 0.5"
    worlds = rivals_in(text)["near"].by_task
    assert (worlds["a"].discount, worlds["b"].discount) == (0.5, 0.9)
    wanted = bihrl.MDP.from_grid(GRID, goal_reward=5, step_reward=-2, discount=0.5)
    assert_allclose(bihrl.plan(worlds["a"], beta=1).values, bihrl.plan(wanted, beta=1).values)


@pytest.mark.parametrize(
    ("rival", "message"),
    [
        ("hypotheses.flat.options = []", "hypotheses.flat: compare has a use for this name"),
        ("hypotheses.same = {}", "hypotheses.same: restate at least one of"),
        ('hypotheses.far.options = [{ go_to = "x9y9" }]', "study.toml: hypotheses.far: options[1]: "),
        ('hypotheses.top.world.state_features.top = ["x1y0"]', "hypotheses.top: priors.theta: this key is missing"),
        ("hypotheses.odd.tasks.a.slip = 0.1", "hypotheses.odd: unknown task 'a'"),
        ('hypotheses.new.trajectories = "other.csv"', "hypotheses.new: unknown key 'trajectories'"),
        ("", "--no-field leaves nothing to compare"),
    ],
)
def test_a_bad_hypothesis_is_refused_before_any_fit(rival, message):
    Path("study.toml").write_text(STUDY + rival)
    assert message in run("compare study.toml --no-field", 1).stderr
    assert not Path("study-results").exists()


def test_a_world_that_cuts_the_trajectories_short_is_refused():
    text = STUDY.replace('"walks.csv"', '{ files = "walks.csv", after_goal = "truncate" }')
    with pytest.raises(ValueError, match="other trajectories than in the study's"):
        rivals_in(f'{text}hypotheses.early.world.goal = "x3y1"')


def test_a_fit_with_step_times_is_not_ranked_against_choices_alone(timed):
    bihrl.save_result(timed.fit(None), "timed.nc")
    with_times = bihrl.load_result("timed.nc")
    without = Study(timed.path, STUDY)
    for other in (without.model, without.fit(None)):
        with pytest.raises(ValueError, match="the fit 'timed' is of step times too, and 'plain' is scored on"):
            bihrl.compare({"timed": with_times, "plain": other})
    assert not bihrl.compare({"timed": with_times, "again": with_times})["elpd_diff"].any()


def test_recovery_leaves_out_the_step_times(timed):
    settings = {"count": 2, "draws": 10, "tune": 0, "seed": 0}
    assert bihrl.recover(timed.model, **settings).equals(bihrl.recover(Study(timed.path, STUDY).model, **settings))


def test_check_names_the_rivals_and_counts_the_times_as_used(timed):
    timed.path.write_text(f"{timed.text}hypotheses.none.options = []")
    printed = run("check study.toml").stdout
    assert "1: none, for `bihrl compare`" in printed
    assert "Not used" not in printed


def test_subjects_who_differ_already_get_no_second_difference():
    walks = [bihrl.Trajectory(["x0y0", "x1y0"], ["E"], subject=subject) for subject in "ab"]
    for dims, n_models in [("subject", 0), ("block", 4)]:
        with pm.Model(coords={dims: ["a", "b"]}) as model:
            beta = 2 * pm.HalfNormal("half", dims=dims)
            bihrl.HierarchicalPlanner("walks", MDP, CORNER, beta=beta, group=[0, 1], observed=walks)
        assert sum("beta_difference" in each.named_vars for each in bihrl.rivals(model).values()) == n_models


def test_a_start_that_no_model_has_is_refused():
    model = Study(Path("study.toml"), STUDY).model
    with pytest.raises(ValueError, match="start: unknown free variable 'omga'"):
        bihrl.compare({"a": model, "b": model}, start={"omga": [1]})
    with pytest.raises(ValueError, match="the model 'a': start: omega must have the shape"):
        bihrl.compare({"a": model, "b": model}, start={"omega": [1, 1]})
