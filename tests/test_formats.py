"""A study and its result from each released format. Later releases must open these very files, so never redo them."""

from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import pytest

import bihrl
from bihrl._study import OBSERVED, Study

FIRST = Path(__file__).parent / "formats" / "1"

ANALYSED = FIRST.with_name("1-analyses")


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
    for text in ("sparse was reweighted", "17 of 47 steps", "flat + habits", "Over 2 data sets"):
        assert text in page


@pytest.mark.parametrize("plot", [az.plot_forest, az.plot_trace_dist, az.plot_prior_posterior])
def test_arviz_opens_and_plots_a_saved_result_by_itself(plot, tmp_path):
    bihrl.save_result(bihrl.load_result(FIRST / "posterior.nc"), tmp_path / "again.nc")
    with az.from_netcdf(tmp_path / "again.nc") as idata:
        assert plot(idata, var_names=["theta"]).viz["figure"].item().axes
    plt.close("all")
