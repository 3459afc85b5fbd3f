"""Each example recovers what its data were simulated from."""

import runpy
import tomllib

import numpy as np
import pytest
from scipy.stats import norm
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app


@pytest.mark.slow
@pytest.mark.parametrize("name", ["four-rooms", "streets", "frozen-lake"])
def test_example(name, project, tmp_path):
    path = project / "examples" / name / "study.toml"
    study = tomllib.loads(path.read_text())
    result = CliRunner().invoke(app, ["fit", str(path), "--seed", "0", "--out", str(tmp_path)], catch_exceptions=False)
    assert "Converged" in result.stdout
    assert 'alt="On the map"' in (tmp_path / "report.html").read_text(encoding="utf-8")

    table, truth = bihrl.diagnose(bihrl.load_result(tmp_path / "posterior.nc")).table, study["simulation"]
    omega = table.loc["omega", "mean"]
    if "link_effects" in truth:  # then the weights are real
        present = table.loc["omega"].loc[truth["omega"]]
        assert (abs(present["mean"] - 1) < 3 * present["sd"]).all()
        sd = table.loc["link_effects_sd", ""]
        assert 3 * sd["sd"] < sd["mean"] == pytest.approx(truth["link_effects"], abs=3 * sd["sd"])
    else:
        assert omega[truth["omega"]].min() > 0.9
    assert omega.drop(truth["omega"]).max() < 0.1
    beta = table.loc["beta"].iloc[0]
    assert abs(beta["mean"] - truth["beta"]) < 3 * beta["sd"]
    for feature, value in truth.get("theta", {}).items():
        row, prior = table.loc["theta", feature], study["priors"]["theta"]
        assert row["q95"] - row["q5"] < np.ptp(norm.interval(0.9, prior["mu"], prior["sigma"])) / 2
        assert abs(row["mean"] - value) < 3 * row["sd"]


def test_an_observer_who_knows_the_options_predicts_goals_better(project):
    losses = runpy.run_path(str(project / "examples" / "goals" / "karate.py"))["losses"]
    assert losses["with the leaders"] < losses["step by step"]
