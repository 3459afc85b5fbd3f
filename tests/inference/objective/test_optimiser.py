"""The optimiser and the curvature, on log densities whose modes are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bihrl.inference.objective.curvature import arrowhead_scale
from bihrl.inference.objective.optimiser import find_mode, find_mode_diagonally, maximise


def gaussian(size):
    """Return a correlated Gaussian whose standard deviations span six powers of ten."""
    rng = np.random.default_rng(0)
    sd = np.logspace(-4, 2, size)
    covariance = 0.5 ** abs(np.subtract.outer(np.arange(size), np.arange(size))) * np.outer(sd, sd)
    precision = np.linalg.inv(covariance / np.outer(sd, sd)) / np.outer(sd, sd)
    mean = 10 * sd * rng.normal(size=size)

    def objective(position):
        objective.n_calls += 1
        gradient = precision @ (mean - position)
        return gradient @ (position - mean) / 2, gradient

    objective.n_calls = 0
    return objective, mean, covariance, sd


def test_the_mode_and_covariance_of_a_gaussian_are_found_in_any_units():
    objective, mean, covariance, sd = gaussian(8)
    mode = find_mode(objective, np.zeros(8))
    assert mode.converged
    assert_allclose(mode.position / sd, mean / sd, atol=0.02)
    assert_allclose(mode.scale @ mode.scale.T, covariance, rtol=1e-4)

    objective.n_calls = 0
    assert find_mode(objective, mean + sd, mode.scale).converged
    assert objective.n_calls < 2 * 8  # the curvature is measured once


def test_many_coordinates_take_fewer_gradients_than_their_curvature_would():
    objective, mean, _, sd = gaussian(1000)
    mode = find_mode_diagonally(objective, np.zeros(1000))
    assert mode.converged
    assert_allclose(mode.position / sd, mean / sd, atol=0.02)
    assert objective.n_calls < 500


def gamma(position):
    if position[0] <= 0:
        return -np.inf, np.zeros(1)
    return 2 * np.log(position[0]) - 100 * position[0], 2 / position - 100


@pytest.mark.parametrize("search", [find_mode, find_mode_diagonally])
def test_it_steps_back_from_where_there_is_no_density(search):
    mode = search(gamma, np.array([3.0]))
    assert mode.converged
    assert mode.position[0] == pytest.approx(0.02, rel=0.02)
    assert not search(gamma, np.array([-1.0])).converged


def test_a_saddle_and_an_endless_rise_are_no_modes():
    signs = np.array([1.0, -1.0])
    assert not find_mode(lambda at: (signs @ at**2 / 2, signs * at), np.zeros(2)).converged
    assert not maximise(lambda at: (at.sum(), np.ones(2)), np.zeros(2), np.ones(2), max_iterations=3).converged


def test_the_curvature_of_independent_rows_takes_a_gradient_for_each_column():
    rng = np.random.default_rng(0)
    rows, shared, held = 1 + np.arange(40).reshape(2, 20).T, [0, 41], 42
    precision, calls = np.eye(43), []
    for row in rows:
        factor = rng.normal(size=(5, 5))
        precision[np.ix_([*row, *shared, held], [*row, *shared, held])] += factor @ factor.T

    def objective(position):
        calls.append(position)
        return -position @ precision @ position / 2, -precision @ position

    guess = np.append(rng.uniform(0.1, 1, 42), 0)
    scale, _ = arrowhead_scale(objective, np.zeros(43), np.zeros(43), guess, rows)
    assert len(calls) == 4
    assert_allclose(scale @ scale.T, np.pad(np.linalg.inv(precision[:held, :held]), (0, 1)), atol=1e-10)
