import hashlib
import json
import subprocess
import sys

import arviz as az
import pytest
import xarray as xr
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app

RIDES = "trajectory,state,action\na,x4y3_taxi_B,S\na,x4y4_taxi_B,W\na,x3y4_taxi_B,Putdown\na,done,\n"
STUDY = """\
trajectories = "rides.csv"
[world]
builtin = "taxi"
[priors]
theta = ["x0y0"]
omega = { dist = "Subset", max_size = 2 }
beta = 0.8
[sampler]
draws = 20
tune = 10
chains = 2
cores = 1
"""
OMEGA = '{ dist = "Subset", max_size = 2 }'


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "rides.csv").write_text(RIDES)
    (tmp_path / "study.toml").write_text(STUDY)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_reference_study_with_default_settings_and_warnings_as_errors(reference, expected, tmp_path):
    command = [sys.executable, "-W", "error", "-m", "bihrl", "fit", reference / "rides.toml", "--seed", "0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Converged" in done.stdout
    assert "Warning" not in done.stderr
    idata = bihrl.load_result(tmp_path / "rides-results" / "posterior.nc")
    for name, axis in [("theta", "feature"), ("omega", "option")]:
        draws = idata["posterior"][name]
        assert draws.dims == ("chain", "draw", axis)
        means = draws.mean(("chain", "draw")).to_series()
        assert means.to_dict() == pytest.approx(expected["joint"][f"{name}_mean"], abs=0.05)
        undecided = draws.sel({axis: means.index[means.between(0.05, 0.95)]})
        assert az.rhat(undecided).max() <= 1.01
        assert az.ess(undecided).min() >= 400
    assert idata["log_likelihood"]["trajectory"].values.tolist() == [f"ride{n}" for n in range(1, 6)]
    assert 'alt="On the map"' in (tmp_path / "rides-results" / "report.html").read_text(encoding="utf-8")


def test_a_result_records_its_study_and_is_not_overwritten_unasked(folder):
    first = run("fit", "study.toml", "--out", "out")
    assert first.exit_code == 0
    assert "Not converged" in first.stdout
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["posterior.nc", "report.html"]
    idata, saved = bihrl.load_result("out/posterior.nc"), (folder / "out/posterior.nc").read_bytes()
    assert (idata.attrs["format_version"], idata.attrs["study"]) == (2, STUDY)
    assert json.loads(idata.attrs["input_sha256"])["rides.csv"] == hashlib.sha256(RIDES.encode()).hexdigest()
    assert json.loads(idata.attrs["versions"])["arviz"] == az.__version__

    refused = run("fit", "study.toml", "--out", "out")
    assert refused.exit_code == 1
    assert "--overwrite" in refused.stderr
    assert (folder / "out/posterior.nc").read_bytes() == saved
    assert run("fit", "study.toml", "--out", "out", "--overwrite", "--seed", idata.attrs["seed"]).exit_code == 0
    xr.testing.assert_equal(bihrl.load_result("out/posterior.nc")["posterior"], idata["posterior"])


def test_every_setting_reaches_the_likelihood(folder, skills):
    study = STUDY.replace(OMEGA, '{ dist = "Bernoulli", p = 0.2 }').replace(
        "0.8", '{ dist = "Gamma", mu = 1, sigma = 0.3 }'
    )
    study = study.replace("[priors]", 'discount = 0.9\n[planner]\nbackup = "max"\n[priors]').replace("x0y0", "x4y4")
    (folder / "study.toml").write_text("\ufeff" + study, newline="\r\n", encoding="utf-8")
    assert run("fit", "study.toml", "--seed", 0).exit_code == 0
    idata, mdp = bihrl.load_result("study-results/posterior.nc"), bihrl.taxi.mdp(discount=0.9)
    drawn = {name: idata["posterior"][name].values for name in ("omega", "beta")}
    rides = bihrl.read_trajectories("rides.csv", mdp)
    wanted = bihrl.log_likelihood(mdp, skills, rides, theta={"x4y4": 1}, **drawn, backup="max")
    assert idata["log_likelihood"]["trajectories"].values == pytest.approx(wanted)


def test_an_interrupted_fit_leaves_no_file(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("bihrl.inference.mcmc.chains.checkpoint", interrupt)
    result = run("fit", "study.toml")
    assert result.exit_code == 130
    assert not list((folder / "study-results").iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rides.csv", "gone.csv", "study.toml: trajectories: there is no file gone.csv"),
        ("[world]", "[world", "study.toml is not valid TOML"),
        ("[world]", "[wrold]", "study.toml: unknown key 'wrold'; did you mean 'world'?"),
        ("draws", "drwas", "study.toml: sampler: unknown key 'drwas'; did you mean 'draws'?"),
        ("draws = 20", "draws = 0", "sampler.draws: must be greater than or equal to 1, not 0"),
        ('"taxi"', '"maze"', "world.builtin: must be 'taxi', not 'maze'"),
        ('"taxi"', '"taxi"\ndiscount = 1.5', "world.discount: must be less than or equal to 1"),
        ("beta = 0.8\n", "", "priors.beta: this key is missing"),
        ("0.8", "-1", "priors: beta must be finite and not negative, not -1.0"),
        ("0.8", "nan", "priors: beta must be finite and not negative, not nan"),
        ("0.8", "inf", "priors: beta must be finite and not negative, not inf"),
        ("0.8", "true", "priors.beta: must be a number or, for a prior, a table"),
        ("0.8", '"0.8"', "priors.beta: must be a number or, for a prior, a table"),
        ("0.8", OMEGA, "priors.beta: Subset is a prior on vectors"),
        ("0.8", '{ dist = "HalfFlat" }', "priors.beta: this is no valid HalfFlat"),
        ("0.8", '{ dist = "Gamma", mu = 1 }', "priors.beta: this is no valid Gamma"),
        ("x0y0", "x0y7", "priors.theta: unknown feature 'x0y7'"),
        ('["x0y0"]', "[1, 0]", "priors: theta must have one entry per feature (25)"),
        ("Subset", "Bernouli", "priors.omega: unknown distribution 'Bernouli'; did you mean 'Bernoulli'?"),
        ("Subset", "os.system", "priors.omega: unknown distribution 'os.system'"),
        ('dist = "Subset", ', "", "priors.omega: the table needs the name of a distribution"),
        ("max_size", "maxsize", "priors.omega: unknown key of Subset 'maxsize'; did you mean 'max_size'?"),
        ("max_size = 2", "max_size = -2", "priors.omega: this is no valid Subset: max_size must be a whole number"),
        (", max_size = 2", "", "priors.omega: Subset needs the key 'max_size'"),
        (OMEGA, '{ dist = "Bernoulli", p = 2 }', "priors.omega: this is no valid Bernoulli"),
        (OMEGA, '{ dist = "Bernoulli", p = "half" }', "priors.omega: p must be a number"),
        (OMEGA, "[]", "priors: theta, omega and beta are all fixed"),
        ("x4y4_taxi_B", "x4y4_taxi", "rides.csv, line 3: unknown state 'x4y4_taxi'"),
        (",W", ",West", "rides.csv, line 3: unknown action 'West'"),
        (",W", ",E", "rides.csv, line 3 (trajectory 'a'): action 'E' in state 'x4y4_taxi_B' cannot lead to"),
    ],
)
def test_bad_input_gets_one_line_that_names_the_place(folder, old, new, message):
    (folder / "study.toml").write_text(STUDY.replace(old, new))
    (folder / "rides.csv").write_text(RIDES.replace(old, new))
    result = run("fit", "study.toml")
    assert result.exit_code == 1
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert not (folder / "study-results").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.toml"], "gone.toml: No such file"),
        (["study.toml", "--out", "rides.csv"], "cannot write into the folder"),
    ],
)
def test_bad_paths(folder, arguments, message):
    result = run("fit", *arguments)
    assert result.exit_code == 1
    assert message in result.stderr


def test_help_does_not_wait_for_the_heavy_imports():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "bihrl", "--help"], capture_output=True, text=True)
    assert "demo" in done.stdout
    assert "numpy" not in done.stderr
