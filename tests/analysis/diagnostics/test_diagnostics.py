import arviz as az
import numpy as np
import pytest
import xarray as xr

import bihrl

SHAPE = (4, 1000)


def fit_with(**columns):
    omega = np.stack([np.broadcast_to(column, SHAPE) for column in columns.values()], -1).astype(int)
    return az.from_dict({"posterior": {"omega": omega}}, dims={"omega": ["option"]}, coords={"option": list(columns)})


def coin(p, seed=0):
    return np.random.default_rng(seed).random(SHAPE) < p


def test_an_indicator_that_is_always_on_never_varied():
    diagnosis = bihrl.diagnose(fit_with(always=1, fair=coin(0.5), rare=coin(0.002)))
    assert diagnosis.table.loc["omega", "status"].tolist() == ["never varied", "converged", "rarely varied"]
    assert diagnosis.table.loc[("omega", "always"), ["r_hat", "ess"]].isna().all()
    assert diagnosis.converged
    assert str(diagnosis).startswith("Converged")


@pytest.mark.parametrize(
    "column",
    [np.array([[0], [0], [1], [1]]), coin(0.5)[:, :50].repeat(20, 1), coin(np.array([[0], [0], [0], [0.15]]))],
    ids=["frozen apart", "slow", "seen by one chain"],
)
def test_chains_that_disagree_or_crawl_have_not_converged(column):
    diagnosis = bihrl.diagnose(fit_with(fair=coin(0.5), stuck=column))
    assert diagnosis.table.loc["omega", "status"].tolist() == ["converged", "not converged"]
    assert not diagnosis.converged
    assert "omega[stuck]" in str(diagnosis)


def test_chains_frozen_together_have_not_converged():
    assert "frozen" in str(bihrl.diagnose(fit_with(on=1, off=0)))


def with_groups(idata, **groups):
    for name, variables in groups.items():
        idata[name] = xr.Dataset(variables)
    return idata


def by_chain(*values):
    return ("chain", "draw"), np.broadcast_to(np.array(values)[:, None], SHAPE)


def test_frozen_chains_pass_only_with_evidence_from_outside_them():
    seeded = fit_with(on=1, off=0)
    seeded.attrs["seed"] = 9
    seeded["posterior"]["beta"] = xr.DataArray(np.random.default_rng(0).normal(size=SHAPE), dims=("chain", "draw"))
    assert "frozen" in str(bihrl.diagnose(seeded))
    searched = with_groups(fit_with(on=1, off=0), sample_stats={"mode_search_ascents": by_chain(5, 6, 7, 8)})
    assert str(bihrl.diagnose(searched)).startswith("Converged")
    assert "26 starts" in str(bihrl.diagnose(searched))


@pytest.mark.parametrize(
    ("exact", "passes"), [([1, 0.5], True), ([0.99, 0.52], True), ([0, 0.5], False), ([1, 0.6], False)]
)
def test_chains_that_agree_must_agree_with_enumeration_too(exact, passes):
    idata = with_groups(fit_with(on=1, fair=coin(0.5)), exact_mean={"omega": ("option", exact)})
    idata["posterior"]["derived"] = idata["posterior"]["omega"].sum("option")
    diagnosis = bihrl.diagnose(idata)
    assert diagnosis.converged == passes
    assert "exact enumeration" in str(diagnosis)
    assert diagnosis.table.loc["omega", "exact"].tolist() == exact


def test_chains_that_disagree_are_shown_as_modes_with_their_log_posteriors():
    skill = np.array([[1], [0], [1], [1]])
    stats = {"log_posterior": by_chain(-143.0, -100, -143, -143), "mode_search_ascents": by_chain(9, 9, 9, 9)}
    idata = with_groups(fit_with(reward=1 - skill, skill=skill, fair=coin(0.5)), sample_stats=stats)
    assert str(bihrl.diagnose(idata)).splitlines() == [
        "Not converged: the chains settled in 2 different modes. More draws will not help: raise tune fivefold, "
        "which lengthens the search for modes.",
        "  chain 1, log posterior -100.0: omega[reward] = 1, omega[skill] = 0",
        "  chains 0, 2, 3, log posterior -143.0: omega[reward] = 0, omega[skill] = 1",
    ]


def test_real_chains_far_apart_are_modes_and_slow_ones_are_not():
    noise = np.random.default_rng(0).normal(size=SHAPE)
    apart, slow = (az.from_dict({"posterior": {"x": noise + gap * np.array([[0], [0], [1], [1]])}}) for gap in (8, 1))
    assert bihrl.diagnose(apart).modes["chains"].tolist() == [(0, 1), (2, 3)]
    assert "log posterior" not in str(bihrl.diagnose(apart))
    assert bihrl.diagnose(slow).modes.empty
    assert "take more draws" in str(bihrl.diagnose(slow))
    travelling = az.from_dict({"posterior": {"x": noise.cumsum(axis=1) + np.array([[0], [0], [200], [200]])}})
    assert "take more draws" in str(bihrl.diagnose(travelling))


@pytest.mark.parametrize("selection", [{"chain": [0]}, {"draw": [0, 1]}])
def test_too_little_to_judge(selection):
    assert "at least 2 chains" in str(bihrl.diagnose(fit_with(fair=coin(0.5)).isel(selection)))


def test_figures_are_arvizs():
    real = np.random.default_rng(0).normal(size=(*SHAPE, 2, 3))
    idata = az.from_dict({"posterior": {"real": real, "scalar": real[..., 0, 0] ** 2, "flip": coin(0.3).astype(int)}})
    ours, theirs = bihrl.diagnose(idata).table, az.summary(idata, round_to="none")
    np.testing.assert_allclose(ours[["mean", "r_hat", "ess"]], theirs[["mean", "r_hat", "ess_bulk"]].astype(float))


def test_likeliest_sets():
    idata = fit_with(a=np.arange(1000) < 700, b=np.arange(1000) < 100)
    sets = bihrl.likeliest_sets(idata, "omega", top=2)
    assert sets.to_dict("list") == {"members": [("a",), ()], "probability": [0.6, 0.3]}
    with pytest.raises(ValueError, match="did you mean 'omega'"):
        bihrl.likeliest_sets(idata, "omga")
