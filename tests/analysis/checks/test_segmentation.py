"""What each step was part of, against the list of all segmentations."""

from collections import Counter
from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import bihrl
import oracles
from worlds import as_options, random_case, small_model

pytestmark = [pytest.mark.filterwarnings("ignore:the fit.* did not converge")]  # these fits are short


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_it_equals_brute_force(seed, recorded):
    world, skills, setting = random_case(seed)
    mdp, options, betas = world.mdp(), as_options(skills), [setting.pop("beta"), 2.0]
    data = bihrl.simulate(mdp, options, [0, 1, 0], **setting, beta=1, horizon=4, seed=seed)
    data = [bihrl.Trajectory(own.states, own.actions if recorded else None) for own in data] + [bihrl.Trajectory([0])]
    model = small_model((mdp, options, data), **setting, beta=pm.HalfNormal)
    found, first = (
        bihrl.segment(az.from_dict({"posterior": {"beta": np.array([own])}}), model) for own in (betas, betas[:1])
    )
    for number, walk in enumerate(data[:-1]):
        n_steps, wanted = len(walk.states) - 1, np.zeros((len(walk.states) - 1, 4))
        for beta in reversed(betas):
            policy, ways = oracles.solve(world, skills, **setting, beta=beta)[-1], Counter()
            for actions in [walk.actions] if recorded else product(range(3), repeat=n_steps):
                ways.update(oracles.segmentations(world, skills, policy, walk.states, actions))
            for segments, probability in ways.items():
                for start, stop, option in segments:
                    if option:
                        wanted[start:stop, int(option[1])] += probability / ways.total() / 2
        own, best = (result.isel(step=result["trajectory"] == number) for result in (found, first))
        assert_allclose(own["probability"], wanted, atol=1e-6)
        assert_allclose(own["primitive"], 1 - wanted.sum(1), atol=1e-6)
        likeliest = ways.most_common(1)[0][0]
        assert list(best["likeliest"]) == [
            option or "" for start, stop, option in likeliest for _ in range(start, stop)
        ]
        assert list(np.flatnonzero(best["decision"])) == [start for start, *_ in likeliest]
