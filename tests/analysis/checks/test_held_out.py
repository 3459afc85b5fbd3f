"""Held-out scores, against sums written out by hand."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl._study import Study

GRID = "....\n....\n....\n"
STUDY = """\
[trajectories]
files = "walks.csv"
hold_out = { phase = "test" }
[world]
grid = "grid.txt"
goal_reward = 5
discount = 0.9
[[options]]
go_to = "x3y0"
[priors]
omega = { dist = "Bernoulli", p = 0.5 }
beta = { dist = "Gamma", mu = 1, sigma = 0.5, per = "subject" }
[sampler]
draws = 40
tune = 20
chains = 2
seed = 0
"""
MDP = bihrl.MDP.from_grid(GRID, discount=0.9)
OPTIONS = [bihrl.Option.go_to("go_x3y0", "x3y0")]
pytestmark = pytest.mark.filterwarnings("ignore:the fit did not converge")


def run(command, status=0):
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def with_goals(walks):
    return bihrl.goal_tasks(MDP, walks, reward=5)


@pytest.fixture(autouse=True)
def in_a_study(tmp_path, monkeypatch):
    """The test trials have a new goal, and list the subjects in another order, without the first."""
    monkeypatch.chdir(tmp_path)
    trials = [(subject, "train", "x3y2") for subject in "abc" * 3] + [(subject, "test", "x0y2") for subject in "cbcb"]
    starts = [bihrl.Trajectory(["x1y0"], subject=subject, goal=goal) for subject, _, goal in trials]
    walks = bihrl.simulate(with_goals(starts), OPTIONS, starts, beta=1, seed=0)
    rows = [
        (number, subject, phase, goal, state)
        for number, ((subject, phase, goal), walk) in enumerate(zip(trials, walks, strict=True))
        for state in walk.states
    ]
    pd.DataFrame(rows, columns=["trajectory", "subject", "phase", "goal", "state"]).to_csv("walks.csv", index=False)
    Path("grid.txt").write_text(GRID)
    Path("study.toml").write_text(STUDY)


def test_the_score_equals_that_of_a_fit_by_hand():
    printed = json.loads(run("fit study.toml --json").stdout)
    training, test = (bihrl.read_trajectories("walks.csv", MDP, where={"phase": phase}) for phase in ("train", "test"))
    with pm.Model(coords=bihrl.coords(MDP, OPTIONS) | {"subject": list("abc")}):
        omega = pm.Bernoulli("omega", 0.5, dims="option")
        beta = pm.Gamma("beta", mu=1, sigma=0.5, dims="subject")
        given = {"omega": omega, "beta": beta, "group": [0, 1, 2] * 3, "observed": training}
        bihrl.HierarchicalPlanner("walks", with_goals(training), OPTIONS, **given)
        draws = bihrl.fit(draws=40, tune=20, chains=2, seed=0, progressbar=False)["posterior"]
    expected = []
    for walk in test:
        beta = draws["beta"].sel(subject=walk.subject).data
        scores = bihrl.log_likelihood(with_goals(test), OPTIONS, [walk], omega=draws["omega"].data, beta=beta)
        expected.append(np.log(np.exp(scores).mean()))
    steps = sum(len(walk.states) - 1 for walk in test)
    assert printed["held_out"]["steps"] == steps
    assert printed["held_out"]["nats_per_step"] == pytest.approx(-sum(expected) / steps, rel=1e-7)
    assert_allclose(bihrl.load_result("study-results/posterior.nc")["held_out"]["elpd"], expected, rtol=1e-7)
    assert f"{printed['held_out']['nats_per_step']:.4f}" in Path("study-results/report.html").read_text("utf-8")


def test_a_new_subject_is_drawn_from_the_fitted_population():
    walks = bihrl.read_trajectories("walks.csv", MDP, hold_out={"phase": "test"}).held_out[:2]
    with pm.Model(coords={"subject": ["c", "b"]}) as model:
        beta = pm.LogNormal("beta", pm.Normal("centre", -3, 1), 0.4, dims="subject")
        bihrl.HierarchicalPlanner("walks", with_goals(walks), beta=beta, group=[0, 1], observed=walks)
    fitted = {
        "centre": (("chain", "draw"), np.full((1, 4000), 0.2)),
        "beta": (("chain", "draw", "subject"), np.tile([5, 0.7], (1, 4000, 1))),
    }
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset(fitted, {"subject": ["a", "b"]})})
    new, known = bihrl.score_held_out(idata, model, seed=0)["elpd"].data

    quantiles = stats.lognorm(0.4, scale=np.exp(0.2)).ppf((np.arange(500) + 0.5) / 500)
    scores = bihrl.log_likelihood(with_goals(walks), (), walks[:1], beta=quantiles)
    standard_error = np.exp(scores).std() / np.exp(scores).mean() / np.sqrt(4000)
    assert new == pytest.approx(logsumexp(scores) - np.log(500), abs=4 * standard_error)
    assert known == pytest.approx(bihrl.log_likelihood(with_goals(walks), (), walks[1:], beta=0.7).item())


def test_where_planning_does_not_converge_there_is_no_score():
    walks = bihrl.read_trajectories("walks.csv", MDP)
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", with_goals(walks), beta=pm.HalfNormal("beta"), max_sweeps=1, observed=walks)
    idata = xr.DataTree.from_dict({"posterior": xr.Dataset({"beta": (("chain", "draw"), [[1.0, 2.0]])})})
    with pytest.warns(bihrl.ConvergenceWarning, match="have no score"):
        assert np.isnan(bihrl.score_held_out(idata, model).nats_per_step)


def test_a_fit_with_other_options_is_refused():
    idata = Study(Path("study.toml")).fit(None)
    Path("study.toml").write_text(STUDY.replace("x3y0", "x2y0"))
    with pytest.raises(ValueError, match="omega has other labels on 'option'"):
        bihrl.score_held_out(idata, Study(Path("study.toml")).held_out_model)


def test_candidates_never_see_what_is_held_out():
    Path("walks.csv").write_text("path,phase\nx0y0 x1y0 x0y0,train\nx3y2 x3y1 x3y2 x3y1 x3y2,test\n")
    text = STUDY.replace('go_to = "x3y0"', 'candidates = "most_visited"\ncount = 1').replace("goal_reward = 5\n", "")
    text = text.replace(', per = "subject"', "").replace("[world]", 'path_separator = " "\n[world]')
    study = Study(Path("study.toml"), text)
    assert study.model.coords["option"] == study.held_out_model.coords["option"] == ("go_x0y0",)


def test_the_reader_sets_trajectories_aside():
    walks = bihrl.read_trajectories("walks.csv", MDP, where={"subject": ["a", "b"]}, hold_out={"phase": "test"})
    walks = pickle.loads(pickle.dumps(walks))
    assert [walk.id for walk in walks] == list("013467")
    assert [walk.id for walk in walks.held_out] == ["10", "12"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('hold_out = { phase = "tset" }', "hold_out: in the column 'phase', unknown value 'tset'; did you mean 'test'"),
        ('hold_out = { phase = ["test", "train"] }', "none is left to fit"),
        ('hold_out = { phase = "test" }\nwhere = { phase = "train" }', "`where` has already removed all these rows"),
        ('hold_out = { phase = "test", subject = "a" }', "hold_out: no row meets all the conditions"),
    ],
)
def test_a_bad_split_is_refused_before_anything_is_written(keys, message):
    Path("study.toml").write_text(STUDY.replace('hold_out = { phase = "test" }', keys))
    assert message in run("fit study.toml", 1).stderr
    assert not Path("study-results").exists()
