"""A study and its result from each released format. Later releases must open these very files, so never redo them."""

import shutil
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl._study import OBSERVED, Study

FIRST = Path(__file__).parent / "formats" / "1"  # saved by version 0.1.0
ANALYSED = FIRST.with_name("1-analyses")  # by 0.2.0
SUBJECTS = FIRST.with_name("1-subjects")  # by 0.3.0
SECOND = FIRST.with_name("2")  # by 0.4.0


def test_format_1_opens_whole_and_its_study_still_means_the_same(tmp_path):
    idata, study = bihrl.load_result(FIRST / "posterior.nc"), Study(FIRST / "study.toml")
    assert set(idata.children) == {"posterior", "prior", "sample_stats", "log_likelihood", "observed_data", "world_0"}
    assert idata.attrs["study"] == study.text
    drawn = {name: idata["posterior"][name].values for name in ("theta", "omega")}
    scores = bihrl.log_likelihood(*study.worlds_for(study.trajectories), study.trajectories, **drawn, beta=1)
    assert idata["log_likelihood"][OBSERVED].values == pytest.approx(scores)
    bihrl.write_report(idata, tmp_path / "report.html")
    assert "the filter removed 1 row" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_format_1_opens_with_every_analysis(tmp_path):
    idata, study = bihrl.load_result(ANALYSED / "results" / "posterior.nc"), Study(ANALYSED / "study.toml")
    groups = {"other_priors", "segments", "prior_check", "posterior_check", "comparison", "recovery", "confusion"}
    assert groups < set(idata.children)
    assert list(study.alternatives) == ["sparse"]
    omega = idata["posterior"]["omega"].values
    scores = bihrl.log_likelihood(*study.worlds_for(study.trajectories), study.trajectories, omega=omega, beta=1)
    assert idata["log_likelihood"][OBSERVED].values == pytest.approx(scores)
    bihrl.write_report(idata, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in ("sparse was reweighted", "17 of 47 steps", "An earlier release", "flat + habits", "Over 2 data sets"):
        assert text in page


def test_format_1_opens_with_subjects_goals_and_a_habit(tmp_path):
    idata, study = bihrl.load_result(SUBJECTS / "posterior.nc"), Study(SUBJECTS / "study.toml")
    with az.from_netcdf(SUBJECTS / "posterior.nc") as plain:
        migrated = {"segments": "p_decision", "world_0": "exit_from"}
        assert (idata.attrs, idata.children.keys()) == (plain.attrs, plain.children.keys())
        for name, node in idata.children.items():
            xr.testing.assert_identical(node.to_dataset().drop_vars(migrated.get(name, [])), plain[name].to_dataset())
    assert set(idata["posterior"].data_vars) == {rv.name for rv in study.model.free_RVs}
    for subject in ("ann", "bo"):
        drawn = {name: idata["posterior"].sel(subject=subject)[name].values for name in ("theta", "omega", "lapse")}
        scores = bihrl.log_likelihood(*study.worlds_for(study.trajectories), study.trajectories, **drawn, beta=1)
        is_theirs = idata["observed_data"]["subject"].values == subject
        assert idata["log_likelihood"][OBSERVED].values[..., is_theirs] == pytest.approx(scores[..., is_theirs])
    bihrl.write_report(idata, tmp_path / "report.html")
    assert "of 10 steps" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_result_of_format_1_takes_a_further_analysis(tmp_path):
    folder = shutil.copytree(SUBJECTS, tmp_path / "study")
    result = CliRunner().invoke(app, ["predictive", str(folder / "study.toml"), "--out", str(folder)])
    assert result.exit_code == 0, result.stderr
    before, after = (bihrl.load_result(place / "posterior.nc") for place in (SUBJECTS, folder))
    assert "posterior_check" in after.children
    for name in before.children:
        xr.testing.assert_equal(after[name], before[name])


def test_format_2_gives_every_trajectory_its_scores():
    idata, study = bihrl.load_result(SECOND / "posterior.nc"), Study(SECOND / "study.toml")
    assert idata.attrs["format_version"] == 2
    assert "distinct_columns" not in idata.children
    distinct = study.trajectories[:4]  # the file repeats these
    scores = bihrl.log_likelihood(
        *study.worlds_for(distinct), distinct, theta=idata["posterior"]["theta"].values, beta=1
    )
    np.testing.assert_allclose(idata["log_likelihood"][OBSERVED], np.tile(scores, 350), rtol=1e-6)
    with az.from_netcdf(SECOND / "posterior.nc") as plain:
        last = {"trajectory": slice(-8, None)}
        xr.testing.assert_equal(plain["log_likelihood"][OBSERVED][last], idata["log_likelihood"][OBSERVED][last])


@pytest.mark.parametrize("plot", [az.plot_forest, az.plot_trace_dist, az.plot_prior_posterior])
def test_arviz_opens_and_plots_a_saved_result_by_itself(plot, tmp_path):
    bihrl.save_result(bihrl.load_result(FIRST / "posterior.nc"), tmp_path / "again.nc")
    with az.from_netcdf(tmp_path / "again.nc") as idata:
        assert plot(idata, var_names=["theta"]).viz["figure"].item().axes
    plt.close("all")
