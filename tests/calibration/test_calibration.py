"""Simulation-based calibration and model recovery at full size. Only `make calibrate` runs these."""

from functools import partial

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bihrl
from bihrl.inference.mcmc.steps.moves import propose
from worlds import small_model

FITS, LEVEL = 200, 0.01
BINS = [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]


def taxi_model():
    mdp = bihrl.taxi.mdp()
    options = bihrl.taxi.options(mdp)
    rides = bihrl.simulate(mdp, options, ["x2y3_R_B", "x0y2_R_B", "x4y1_R_B"], beta=0.8, seed=0)
    theta, omega = partial(bihrl.Subset, max_size=5, uniform_over="size"), partial(bihrl.Subset, max_size=3)
    return small_model((mdp, options, rides), theta=theta, omega=omega, beta=0.8)


def slippery_model():
    mdp = bihrl.MDP.from_grid(".m..\n.mw.\n..w.\n...G", discount=0.9, slip=0.2, goal_reward=5)
    options = [bihrl.Option.go_to(f"go_{cell}", cell) for cell in ("x3y0", "x0y3", "x2y1")]
    options += [bihrl.Option.sequence(moves, moves) for moves in ("EE", "SS", "ES")]
    walks = bihrl.simulate(mdp, options, ["x0y0", "x1y0", "x0y1"] * 2, beta=1, seed=0)
    priors = {"theta": partial(pm.Normal, sigma=0.5), "beta": partial(pm.Gamma, mu=1, sigma=0.3)}
    return small_model((mdp, options, walks), omega=partial(bihrl.Subset, max_size=3, uniform_over="size"), **priors)


def recovered(build, draws=200):
    return bihrl.recover(build(), count=FITS, draws=draws, tune=100, chains=1, seed=0)


def corrected(p_values):
    return min(np.min(p_values) * len(p_values), 1)


def p_of_ranks(found):
    p = corrected(found["uniform_p"].values)
    print(f"p of ranks {p:.2g}; failures {int(found['failures'].sum())}")
    return p


def p_of_inclusion(found, first_half):
    """Sort indicators by the first half of their draws, and test the second half's mean against the truth.

    Sorted by the very mean that is tested, those that came out high by chance would fall short even of exact draws.
    """
    assert np.array_equal(found["truth"], first_half["truth"])
    is_indicator = np.isin(found["truth"], [0, 1]).all(axis=0)
    truth, whole, earlier = (
        table.values[:, is_indicator] for table in (found["truth"], found["mean"], first_half["mean"])
    )
    mean = 2 * whole - earlier
    place, by_bin = np.digitize(earlier, BINS[1:-1]), []
    print("probability  indicators  mean probability  share that were on")
    for number in np.unique(place):
        inside = place == number
        # A fit's indicators depend on each other, so the test is across fits.
        by_bin.append(stats.ttest_1samp(((truth - mean) * inside).sum(axis=1), 0).pvalue)
        figures = f"{inside.sum():10}  {mean[inside].mean():16.3f}  {truth[inside].mean():18.3f}"
        print(f"{BINS[number]:.1f} to {BINS[number + 1]:.1f}   {figures}")
    print(f"p of inclusion {corrected(by_bin):.2g}")
    return corrected(by_bin)


@pytest.mark.parametrize("build", [taxi_model, slippery_model])
def test_ranks_are_uniform_and_inclusion_probabilities_come_true(build):
    found = recovered(build)
    assert min(p_of_ranks(found), p_of_inclusion(found, recovered(build, draws=100))) > LEVEL


@pytest.mark.parametrize("build", [taxi_model, slippery_model])
def test_that_fails_without_the_hastings_ratio(build, monkeypatch):
    monkeypatch.setattr("bihrl.inference.mcmc.steps.set_walk.propose", lambda *given: (*propose(*given)[:2], 0))
    found = recovered(build)
    assert p_of_ranks(found) < LEVEL or p_of_inclusion(found, recovered(build, draws=100)) < LEVEL


def test_nuts_on_25_real_rewards():
    mdp, rng = bihrl.MDP.from_grid(".....\n" * 5, discount=0.9), np.random.default_rng(0)
    mdp, planner = mdp.with_state_features({cell: [cell] for cell in mdp.states}), {"beta": 1, "backup": "logsumexp"}
    settings = {"tune": 200, "chains": 1, "quiet": True, "compute_convergence_checks": False}
    ranks, divergences = [], 0
    for truth in rng.normal(0, 0.5, (FITS // 2, 25)):
        walks = bihrl.simulate(mdp, (), mdp.states * 2, theta=truth, **planner, horizon=10, seed=rng)
        with small_model((mdp, (), walks), theta=partial(pm.Normal, sigma=0.5), omega=[], **planner):
            idata = pm.sample(300, random_seed=rng, **settings)
        thetas = np.vstack([truth, idata["posterior"]["theta"][0, ::3]])
        true, *drawn = np.column_stack([thetas, bihrl.log_likelihood(mdp, (), walks, theta=thetas, **planner).sum(1)])
        ranks.append(((np.array(drawn) < true).sum(axis=0) + rng.random(len(true))) / len(thetas))
        divergences += int(idata["sample_stats"]["diverging"].sum())
    p, inside = stats.kstest(ranks, "uniform", axis=0).pvalue, (abs(np.array(ranks) - 0.5) < 0.45).mean()
    print(f"p of ranks {min(p.min() * len(p), 1):.2g}; {inside:.1%} in the 90% interval; {divergences} divergences")
    assert p.min() * len(p) > LEVEL


def test_compare_finds_options_in_hierarchical_agents_and_none_in_flat_ones_that_perseverate():
    mdp = bihrl.MDP.from_grid("......\n" * 5 + ".....G", discount=0.95, goal_reward=10)
    options = [bihrl.Option.go_to(f"go_{cell}", cell) for cell in ("x0y5", "x5y1", "x2y2")]
    options += [bihrl.Option.sequence(moves, moves) for moves in ("EEE", "SSS")]  # which look like perseveration
    problem = mdp, options, bihrl.simulate(mdp, options, ["x0y0", "x2y0", "x0y2"] * 60, beta=1, seed=0)
    skills, habits = {"omega": ["go_x5y1", "SSS"]}, {"perseveration": 1.5, "lapse": 0.05}
    agents = [{"omega": {}}, {"omega": {}} | habits, skills, skills | habits]
    field = bihrl.rivals(small_model(problem, omega=partial(pm.Bernoulli, p=0.3), beta=1))
    truths = {str(own): small_model(problem, beta=1, **own) for own in agents}
    counts = bihrl.recover_models(field, truths=truths, count=20, seed=0)
    print(counts.to_pandas())
    with_options = counts.sel(chosen=[name for name in field if name.startswith("options")]).sum("chosen")
    assert with_options[:2].max() <= 2
    assert with_options[2:].min() >= 18
