"""The commands that follow a fit, on one small study."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bihrl
from bihrl._study import Study
from bihrl.analysis.comparison import validation
from bihrl.model.options import candidates
from bihrl.model.runtime import parallel
from oracles import binary_vectors
from processes import run

pytestmark = pytest.mark.usefixtures("in_a_copy")

STUDY = """\
trajectories = "walks.csv"
[world]
grid = "maze.txt"
goal_reward = 5
discount = 0.9
[[options]]
name = "=1+1"
go_to = "x3y0"
[[options]]
sequence = ["S", "S"]
[priors]
omega = { dist = "Bernoulli", p = 0.5 }
beta = 1
[sampler]
draws = 40
tune = 20
chains = 2
[simulation]
omega = ["=1+1"]
count = 6
subjects = 3
starts = ["x0y0"]
seed = 0
"""
RESULT = Path("study-results/posterior.nc")


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A folder with the study, and in `fit` its result."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("fitted"))
        Path("maze.txt").write_text("....\n....\n...G\n")
        Path("study.toml").write_text(STUDY)
        run("simulate study.toml")
        assert "earlier fit" not in run("fit study.toml --out fit").stderr
        return Path.cwd()


@pytest.fixture
def with_a_fit(in_a_copy):
    Path("fit").rename(RESULT.parent)


def test_exact_prints_the_sum_over_every_set():
    study, sets = Study(Path("study.toml")), binary_vectors(2)
    scores = bihrl.log_likelihood(*study.worlds_for(study.trajectories), study.trajectories, omega=sets, beta=1)
    joint = np.exp(scores.cumsum(axis=1)) / 4
    found = json.loads(run("exact study.toml --json --history").stdout)
    assert_allclose(list(found["omega_mean"].values()), joint[:, -1] @ sets / joint[:, -1].sum())
    assert_allclose(found["log_evidence"], np.log(joint[:, -1].sum()))
    assert_allclose([own["omega_p_empty"] for own in found["history"]], [0.25, *joint[0] / joint.sum(axis=0)])
    assert "P(omega is empty)" in run("exact study.toml --history").stdout
    assert "4 combinations" in run("exact study.toml --max-points 3", 1).stderr


@pytest.mark.slow
def test_each_analysis_joins_the_result_and_the_report_is_rebuilt_from_it():
    assert "[alternatives." in run("priors study.toml", 1).stderr
    Path("study.toml").write_text(STUDY + '[alternatives."<b>"]\nomega = { dist = "Bernoulli", p = 0.4 }\n')
    edit("study.toml", "draws = 40", "draws = 100")  # enough for the plots of the chains
    assert "<b> was reweighted" in run("priors study.toml --seed 0").stdout
    for command in ["segment", "predictive", "compare --by subject --placebos 1", "recover --count 2"]:
        assert "fitted first" not in run(f"{command} study.toml").stderr
    run("recover study.toml --models --count 2")
    groups = {"other_priors", "segments", "prior_check", "posterior_check", "comparison", "recovery", "confusion"}
    assert groups < set(bihrl.load_result(RESULT).children)

    table = pd.read_csv("study-results/segments.csv")
    assert_allclose(table[["p_primitive", "p[=1+1]", "p[S-S]"]].sum(axis=1), 1, atol=1e-3)
    assert "'=1+1" in set(table["likeliest"])

    page = (path := RESULT.with_name("report.html")).read_text(encoding="utf-8")
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
    assert "exists" in run(f"report {RESULT}", 1).stderr
    path.unlink()
    run(f"report {RESULT}")
    assert path.read_text(encoding="utf-8") == page


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [("study.toml", "beta = 1", "beta = 2", "[priors] has changed"), ("maze.txt", "G\n", "G\n####\n", "maze.txt has")],
)
@pytest.mark.usefixtures("with_a_fit")
def test_a_result_of_another_model_is_not_analysed(name, old, new, cause):
    saved = RESULT.read_bytes()
    edit(name, old, new)
    assert f"is out of date: {cause}" in run("segment study.toml", 1).stderr
    assert RESULT.read_bytes() == saved


@pytest.mark.usefixtures("with_a_fit")
def test_a_new_fit_says_that_the_segments_are_from_the_old_one():
    run("segment study.toml")
    assert "segments.csv is from an earlier fit" in run("fit study.toml --overwrite").stderr


def test_the_seed_also_fixes_the_fit_that_an_analysis_makes():
    run("predictive study.toml --seed 7")
    assert bihrl.load_result(RESULT).attrs["seed"] == 7


@pytest.mark.parametrize(("meanwhile", "status"), [("segment study.toml", 0), ("fit study.toml --overwrite", 1)])
@pytest.mark.usefixtures("with_a_fit")
def test_an_analysis_keeps_what_was_saved_while_it_ran(monkeypatch, meanwhile, status):
    def slow_recover(*given, real=bihrl.recover, **settings):
        run(meanwhile)
        written.append(bihrl.load_result(RESULT))
        return real(*given, **settings)

    written = []
    monkeypatch.setattr("bihrl._public.recover", slow_recover)
    run("recover study.toml --count 2", status)
    final = bihrl.load_result(RESULT)
    assert final.attrs["seed"] == written[0].attrs["seed"]
    assert set(final.children) == set(written[0].children) | (set() if status else {"recovery"})


@pytest.mark.slow
def test_candidates_from_the_data_are_picked_again_for_each_fold(monkeypatch):
    def most_visited(mdp, trajectories, **settings):
        seen.append({trajectory.id for trajectory in trajectories})
        return real(mdp, trajectories, **settings)

    seen, real = [], candidates.most_visited
    monkeypatch.setattr(candidates, "most_visited", most_visited)
    edit("study.toml", 'sequence = ["S", "S"]', 'candidates = "most_visited"\ncount = 1')
    edit("study.toml", "draws = 40\ntune = 20", "draws = 4\ntune = 0")
    pd.read_csv("walks.csv").drop(columns="subject").to_csv("walks.csv", index=False)
    result = run("compare study.toml --folds 2 --json")
    assert "favours options" in result.stderr
    whole, first, second = seen
    assert (len(whole), len(first), first | second) == (6, 3, whole)
    found = json.loads(result.stdout)
    assert not found["fit_converged"]
    assert "did not converge" in result.stderr.split("Fitted")[0]
    assert found["comparison"]["by"] == "trajectory"
    assert found["comparison"]["model"][-1] == "counts"
    assert "Not ruled out: no rival lets subjects differ" in found["comparison"]["verdict"]


@pytest.mark.slow
def test_an_interrupted_comparison_goes_on_from_the_models_that_finished(monkeypatch):
    def stop_at_the_third(*arguments, real=validation._predict_fold):
        if len(started) == limit:
            raise KeyboardInterrupt
        started.append(arguments[1][:2])
        return real(*arguments)

    edit("study.toml", "draws = 40\ntune = 20", "draws = 10\ntune = 0")
    pd.read_csv("walks.csv").drop(columns="subject").to_csv("walks.csv", index=False)
    monkeypatch.setattr(validation, "_predict_fold", stop_at_the_third)
    monkeypatch.setattr(parallel, "n_cores", lambda: 1)
    started, limit = [], 2
    run("compare study.toml --seed 0", 130)
    limit = None
    resumed = json.loads(run("compare study.toml --seed 0 --json").stdout)["comparison"]
    assert len(started) == len(set(started)) == 1 + 5 * 5  # the flat model has nothing to fit
    assert {path.name for path in RESULT.parent.iterdir()} == {"posterior.nc", "report.html"}
    assert json.loads(run("compare study.toml --seed 0 --json").stdout)["comparison"] == resumed


@pytest.mark.usefixtures("with_a_fit")
def test_priors_and_recover_print_json_alone():
    Path("study.toml").write_text(STUDY + '[alternatives.rare]\nomega = { dist = "Bernoulli", p = 0.4 }\n')
    assert json.loads(run("priors study.toml --json").stdout)["other_priors"]["prior"] == ["study", "rare"]
    assert len(json.loads(run("recover study.toml --count 2 --json").stdout)["recovery"]["rank"]) == 2


def test_a_file_that_is_no_fit_has_no_report():
    xr.Dataset({"a": 1}).to_netcdf("other.nc", engine="h5netcdf")
    assert "not a fit" in run("report other.nc", 1).stderr


@pytest.mark.usefixtures("with_a_fit")
def test_a_rerun_gives_the_same_draws_and_says_what_has_changed():
    Path("study.toml").unlink()  # the result's own record is enough
    assert run(f"rerun {RESULT}").stdout == "Inputs: the same.\nVersions: the same.\nDraws: the same.\n"

    idata = bihrl.load_result(RESULT)
    idata.attrs["versions"] = json.dumps(json.loads(idata.attrs["versions"]) | {"pymc": "0.1"})
    bihrl.save_result(idata, RESULT, overwrite=True)
    Path("moved").mkdir()
    shutil.move("maze.txt", "moved")
    Path("moved/walks.csv").write_text("trajectory,state,action\n1,x0y0,S\n1,x0y1,\n")
    assert "--inputs" in run(f"rerun {RESULT}", 1).stderr
    inputs, versions, draws = run(f"rerun {RESULT} --inputs moved", 1).stdout.splitlines()
    assert (inputs, draws) == ("Inputs: walks.csv has changed.", "Draws: different.")
    assert versions.startswith("Versions: pymc was 0.1")


@pytest.mark.slow
def test_subjects_with_a_shared_rate_agree_with_quadrature():
    edit("study.toml", "p = 0.5", 'p = { dist = "Beta", alpha = 1, beta = 2 }, per = "subject"')
    edit("study.toml", "draws = 40\ntune = 20", "draws = 2000")
    run("fit study.toml --seed 0")
    study, sets = Study(Path("study.toml")), binary_vectors(2)
    scores = bihrl.log_likelihood(*study.worlds_for(study.trajectories), study.trajectories, omega=sets, beta=1)
    likelihood = np.exp(scores.reshape(4, 2, 3).sum(axis=1)).T  # [subject, set]; the subjects take turns
    rates = np.stack(np.meshgrid(*[(np.arange(50) + 0.5) / 50] * 2), -1).reshape(-1, 1, 2)
    joint = np.where(sets, rates, 1 - rates).prod(-1)[:, None] * likelihood  # [rates, subject, set]
    weight = (1 - rates[:, 0]).prod(-1) * joint.sum(-1).prod(-1)
    wanted = np.average(joint @ sets / joint.sum(-1, keepdims=True), 0, weight)
    posterior = bihrl.load_result(RESULT)["posterior"].mean(("chain", "draw"))
    assert posterior["omega"]["subject"].values.tolist() == ["s1", "s2", "s3"]
    assert_allclose(posterior["omega"], wanted, atol=0.04)
    assert_allclose(posterior["omega_p"], np.average(rates[:, 0], 0, weight), atol=0.04)


def test_each_parameter_may_follow_its_own_column():
    pd.read_csv("walks.csv").eval("late = trajectory > 2").to_csv("walks.csv", index=False)
    edit("study.toml", "p = 0.5", 'p = 0.5, per = "subject"')
    edit("study.toml", "beta = 1", 'beta = { dist = "Gamma", mu = 1, sigma = 0.3, per = "late" }')
    run("fit study.toml --seed 0")
    study, last = Study(Path("study.toml")), bihrl.load_result(RESULT).isel(chain=0, draw=-1)
    for own, found in zip(study.trajectories, last["log_likelihood"]["trajectories"], strict=True):
        setting = last["posterior"].to_dataset().sel(subject=own.subject, late=own.extra["late"])
        given = {name: setting[name].values for name in ("omega", "beta")}
        assert_allclose(found, bihrl.log_likelihood(*study.worlds_for([own]), [own], **given)[0])
    edit("study.toml", '"late"', '"lat"')
    assert "priors.beta: per: " in run("check study.toml", 1).stderr
