import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare

import bihrl
from oracles import binary_vectors, subset_prior


def probability(distribution, value):
    return np.exp(pm.logp(distribution, value).eval(mode="FAST_COMPILE"))


@pytest.mark.parametrize("uniform_over", ["set", "size"])
@pytest.mark.parametrize("max_size", [0, 2, 9])
def test_probabilities_equal_counting(max_size, uniform_over):
    distribution = bihrl.Subset.dist(max_size=max_size, uniform_over=uniform_over, shape=5)
    assert_allclose(probability(distribution, binary_vectors(5)), subset_prior(5, max_size, uniform_over))
    assert_allclose(probability(distribution, [[2, 0, 0, 0, 0], [1, -1, 0, 0, 0]]), 0)


def test_the_papers_priors():
    assert probability(bihrl.Subset.dist(max_size=3, shape=16), np.zeros(16)) == pytest.approx(1 / 697)
    theta = bihrl.Subset.dist(max_size=5, uniform_over="size", shape=25)
    assert probability(theta, np.arange(25) < 2) == pytest.approx(1 / 6 / 300)


@pytest.mark.parametrize("mode", ["NUMBA", "FAST_COMPILE"])
@pytest.mark.parametrize("uniform_over", ["set", "size"])
def test_draws_follow_the_probabilities(uniform_over, mode):
    distribution = bihrl.Subset.dist(max_size=2, uniform_over=uniform_over, shape=(10_000, 4))
    counts = np.bincount(pm.draw(distribution, random_seed=0, mode=mode) @ [8, 4, 2, 1], minlength=16)
    expected = 10_000 * subset_prior(4, 2, uniform_over)
    assert counts[expected == 0].sum() == 0
    assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-4


def test_more_sets_than_a_float_can_count():
    distribution = bihrl.Subset.dist(max_size=3000, shape=3000)
    assert pm.logp(distribution, np.zeros(3000)).eval(mode="FAST_COMPILE") == pytest.approx(-3000 * np.log(2))


def test_leading_dims_hold_one_set_each():
    with pm.Model(coords={"subject": range(3), "option": list("abcd")}) as model:
        bihrl.Subset("omega", max_size=1, dims=("subject", "option"))
    logp = model.compile_logp(sum=False, mode="FAST_COMPILE")
    assert_allclose(np.exp(logp({"omega": np.tril(np.ones((3, 4), int), -1)})[0]), [0.2, 0.2, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_size": -1, "shape": 3}, "max_size must be a whole number"),
        ({"max_size": 1, "shape": 3, "uniform_over": "sizes"}, "did you mean 'size'"),
        ({"max_size": 1}, "needs dims or shape"),
        ({"max_size": 1, "dims": "option"}, "unknown dimension 'option'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        bihrl.Subset("omega", **arguments)
