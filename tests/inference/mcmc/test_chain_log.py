"""A chain that is stopped between any two draws goes on as if it had not been."""

import numpy as np
import pymc as pm
import pytest

import bihrl
from bihrl.inference.mcmc import chain_log, chains
from bihrl.inference.objective.density import likelihoods_of
from bihrl.model.runtime.store import Disk, Store, keeping


def model_of_every_kind():
    """Sets for all and for each subject, real numbers, and a whole number."""
    mdp = bihrl.MDP.from_grid("..m.\n.#..\n..mG", discount=0.9)
    options = [bihrl.Option.go_to(f"to_{state}", state) for state in ("x2y0", "x0y2")]
    starts = [bihrl.Trajectory(["x0y0"], subject=subject) for subject in "abc" * 4]
    walks = bihrl.simulate(mdp, options, starts, beta=1, omega=[1, 0], seed=0)
    with pm.Model(coords=bihrl.coords(mdp, options) | {"subject": list("abc")}) as model:
        omega = pm.Bernoulli("omega", pm.Beta("rate", 1, 1, dims="option"), dims=("subject", "option"))
        theta = pm.Normal("theta", dims="feature")
        beta = 0.5 + 0.25 * pm.Poisson("level", 2)
        group = ["abc".index(walk.subject) for walk in walks]
        bihrl.HierarchicalPlanner("w", mdp, options, theta=theta, omega=omega, beta=beta, group=group, observed=walks)
    return model


def test_every_step_is_saved_whole(tmp_path, monkeypatch):
    model = model_of_every_kind()
    sampler = chains.Sampler(model)
    made = []

    def run():
        return sampler.chain(likelihoods_of(model), 20, 60, np.random.default_rng(0))

    def stop_every_seventh(share):
        made.append(share)
        if len(made) % 8 == 0:  # one call is for the start
            raise KeyboardInterrupt

    unbroken = run()
    assert unbroken.stats["mode_search_ascents"][-1] > 0
    monkeypatch.setattr(chains, "checkpoint", stop_every_seventh)
    monkeypatch.setattr(chain_log, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(chain_log, "_SHARE_AT_RISK", 0)
    with keeping(Store(Disk(tmp_path))):
        for _ in range(80 // 7):
            with pytest.raises(KeyboardInterrupt):
                run()
        (tmp_path / "from-75.npz").write_bytes(b"PK damaged")  # so it goes back two draws
        resumed = run()
    np.testing.assert_equal(resumed, unbroken)
