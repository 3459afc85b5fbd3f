"""Simulation-based calibration, in small; `make calibrate` runs it in full."""

from functools import partial

import pymc as pm
import pytest

import bihrl
from bihrl.inference.mcmc.steps.moves import propose
from worlds import small_model, small_problem

SHORT = {"count": 100, "draws": 40, "tune": 40, "chains": 1, "seed": 0}


@pytest.mark.parametrize("is_broken", [False, True])
@pytest.mark.slow
def test_ranks_are_uniform_unless_the_hastings_ratio_is_dropped(is_broken, monkeypatch):
    if is_broken:
        monkeypatch.setattr("bihrl.inference.mcmc.steps.set_walk.propose", lambda *given: (*propose(*given)[:2], 0))
    mdp, options, data = small_problem(n_trajectories=3)
    options = [*options, *(bihrl.Option.sequence(f"{a}{b}", [a, b]) for a in range(3) for b in range(3))]
    omega = partial(bihrl.Subset, max_size=3, uniform_over="size")
    found = bihrl.recover(small_model((mdp, options, data), theta=pm.Normal, omega=omega), **SHORT)
    assert (found["uniform_p"].min() < 0.01 / found.sizes["quantity"]) == is_broken
    assert list(found["var_name"].values[[0, 13, -2, -1]]) == ["omega", "theta", "size of omega", "log-likelihood"]


def test_models_that_differ_are_told_apart():
    problem = small_problem(n_trajectories=60)
    models = {name: small_model(problem, omega=own) for name, own in {"flat": [0] * 4, "keen": [9, 9, 0, 0]}.items()}
    assert bihrl.recover_models(models, count=4, seed=0).values.tolist() == [[4, 0], [0, 4]]
