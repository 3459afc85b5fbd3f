import arviz as az
import numpy as np
import pytest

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
