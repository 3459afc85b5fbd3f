"""The jumps and the search by themselves, on densities that are known in closed form."""

from itertools import product

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

from bihrl.inference.mcmc.conditional import ConditionalDensity
from bihrl.inference.mcmc.coordinates import ORDERED, REAL, Coordinates
from bihrl.inference.mcmc.mode_search import Mode, ModeSearch
from bihrl.inference.mcmc.steps.mode_jump import Jumps

LEVEL = 0.001


def test_jumps_between_arbitrary_modes_balance_an_enumerated_distribution():
    rng = np.random.default_rng(0)
    states = np.array(list(product(range(2), range(2), range(3), range(3))))
    table = softmax(rng.normal(size=len(states))).reshape(2, 2, 3, 3)
    point = {"set": np.zeros(2, int), "category": np.zeros((), int), "count": np.zeros((), int)}
    coordinates = Coordinates.of_variables({"set": 2, "category": 3, "count": ORDERED}, point)
    modes = [Mode(1.0 * states[at], rng.normal(), rng.uniform(1, 3, 4), np.eye(0)) for at in (0, 16, 23, 35)]
    jumps = Jumps.between(coordinates, modes)

    def index_of(point):
        return np.ravel_multi_index(coordinates.read(point).astype(int), table.shape)

    flow = np.zeros((len(states), len(states)))
    for start in rng.choice(len(states), 30_000, p=table.ravel()):
        point = coordinates.write(states[start], point)
        flow[start, index_of(jumps.jump(rng, lambda at: np.log(table.flat[index_of(at)]), point) or point)] += 1
    there, back = np.triu(flow, 1), np.triu(flow.T, 1)
    is_used = there + back > 0
    assert there.sum() > 2000
    assert stats.chi2.sf(((there - back)[is_used] ** 2 / (there + back)[is_used]).sum(), is_used.sum()) > LEVEL


class Mixture:
    """An indicator, and two real variables whose normal distribution depends on it."""

    weights = (0.3, 0.7)
    parts = (
        stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]]),
        stats.multivariate_normal([9, -4], [[0.04, -0.05], [-0.05, 0.25]]),
    )

    def __init__(self):
        self.point = {"on": np.zeros((), int), "x": np.zeros(2)}
        self.coordinates = Coordinates.of_variables({"on": 2, "x": REAL}, self.point)

    def __call__(self, point):
        return float(np.log(self.weights[point["on"]]) + self.parts[point["on"]].logpdf(point["x"]))

    unreported = __call__


def test_jumps_with_wrong_centres_and_shapes_leave_a_mixture_as_it_is():
    rng, mixture = np.random.default_rng(0), Mixture()
    modes = [
        Mode(np.array([0, 0.3, 0]), 0, np.ones(1), np.linalg.inv([[1.2, -0.5], [0, 1]])),
        Mode(np.array([1, 9, -4.2]), 1, np.ones(1), np.linalg.inv([[4, 1], [0, 2]])),
    ]
    jumps = Jumps.between(mixture.coordinates, modes)
    ends, taken = [], 0
    for on in rng.choice(2, 4000, p=mixture.weights):
        point = {"on": np.array(on), "x": mixture.parts[on].rvs(random_state=rng)}
        for _ in range(4):
            if moved := jumps.jump(rng, mixture, point):
                point, taken = moved, taken + 1
        ends.append(mixture.coordinates.read(point))
    ends = np.array(ends)
    assert taken > 2000
    assert stats.binomtest(int(ends[:, 0].sum()), len(ends), mixture.weights[1]).pvalue > LEVEL
    for on, part in enumerate(mixture.parts):
        whitened = np.linalg.solve(np.linalg.cholesky(part.cov), (ends[ends[:, 0] == on, 1:] - part.mean).T)
        assert stats.kstest(whitened, "norm", axis=1).pvalue.min() > LEVEL


def test_the_search_finds_each_part_of_a_mixture_with_its_covariance():
    mixture, origin = Mixture(), np.array([0, 1.0, 0.5])
    search = ModeSearch(ConditionalDensity(mixture, mixture.point, mixture.coordinates, np.ones(3)), origin)
    search.run(lambda: origin, max_ascents=5, budget=1000)
    modes = sorted(search.modes(), key=lambda mode: mode.position[0])
    for mode, part in zip(modes, mixture.parts, strict=True):
        assert_allclose(mode.position[1:], part.mean, atol=0.15)
        assert_allclose(mode.scale @ mode.scale.T, part.cov, rtol=1e-6)


def test_the_search_passes_over_points_that_have_no_likelihood():
    mixture, origin = Mixture(), np.array([0, -1.0, -1.0])
    mixture.unreported = lambda point: np.nan if point["on"] or point["x"][0] > 0.2 else mixture(point)
    search = ModeSearch(ConditionalDensity(mixture, mixture.point, mixture.coordinates, np.ones(3)), origin)
    search.run(lambda: np.array([0, 5.0, 5.0]), max_ascents=10, budget=10_000)
    assert search.modes() == []
    assert search.best_position()[1] <= 0.2
