import html
import re

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import bihrl
from bihrl.analysis.report.summary import summarise
from worlds import grid

AWKWARD = ["NA", "null", "007", "1e3", "Åland", "<b>", "=1+1", "$x^$", "[/red]"]


def test_labels_stay_text_in_the_model_the_saved_result_the_summary_and_the_report(tmp_path):
    world = grid(3, -1, discount=0.7)._replace(features=np.eye(9)[:, None].repeat(4, 1))
    mdp = world.mdp(states=AWKWARD, feature_names=AWKWARD)
    options = [bihrl.Option.sequence(label, [n % 4, n // 4]) for n, label in enumerate(AWKWARD)]
    starts = [bihrl.Trajectory([label], id=label) for label in AWKWARD]
    data = bihrl.simulate(mdp, options, starts, beta=1, omega={"<b>": 9, "$x^$": 9}, horizon=4, seed=0)
    with pm.Model(coords=bihrl.coords(mdp, options)):
        theta, omega = pm.Bernoulli("theta", 0.2, dims="feature"), bihrl.Subset("omega", max_size=2, dims="option")
        beta = pm.Gamma("beta", 4, 4)
        bihrl.HierarchicalPlanner("rides", mdp, options, theta=theta, omega=omega, beta=beta, observed=data)
        bihrl.save_result(bihrl.sample(100, tune=20, chains=2, seed=0, progressbar=False), tmp_path / "fit.nc")

    idata = bihrl.load_result(tmp_path / "fit.nc")
    for labels in (idata["posterior"]["feature"], idata["posterior"]["option"], idata["log_likelihood"]["trajectory"]):
        assert labels.values.tolist() == AWKWARD
    assert idata["observed_data"]["state"].values[::5].tolist() == AWKWARD
    assert "omega[<b>]" in summarise(idata)
    bihrl.write_report(idata, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    assert all(f"<td>{html.escape(label)}</td>" in page for label in AWKWARD)
    pictures = [
        "On the map",
        "Where the fit is wrong",
        "Posterior of theta",
        "Posterior of omega",
        "Posterior of beta",
        "Traces",
        "Ranks",
        "Effective sample size",
    ]
    assert sorted(re.findall(r'alt="(.*?)"', page)) == sorted(pictures)
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="(.*?)"', page))
    assert not plt.get_fignums()


def test_a_bare_posterior_in_which_nothing_varied(tmp_path):
    bihrl.write_report(az.from_dict({"posterior": {"omega": np.ones((2, 100, 3), int)}}), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Not converged" in page
    assert page.count("<td>never varied</td>") == 3


def test_a_traced_quantity_may_have_a_slash_in_its_label(tmp_path):
    mdp = bihrl.MDP.from_grid("..G", discount=0.9).with_state_features({"km/h": ["x1y0"]})
    walks = bihrl.simulate(mdp, (), ["x0y0"], beta=1, seed=0)
    with pm.Model(coords=bihrl.coords(mdp)):
        bihrl.HierarchicalPlanner("walks", mdp, theta=pm.Normal("theta", dims="feature"), beta=1, observed=walks)
        bihrl.write_report(bihrl.sample(100, tune=20, chains=2, seed=0, progressbar=False), tmp_path / "report.html")
    assert 'alt="Traces"' in (tmp_path / "report.html").read_text(encoding="utf-8")
