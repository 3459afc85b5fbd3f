"""The vector exp and log, against NumPy."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bihrl.model.kernels.simd.elementary import EXP_LIMIT, exp, exp2, log
from bihrl.model.kernels.simd.lanes import load, store, width_of

N = 16_000  # whole vectors, in either precision


@numba.njit(fastmath={"contract"})
def in_lanes(x):
    found = np.empty((3, len(x)), x.dtype)
    for at in range(0, len(x), width_of(x)):
        store(found[0], at, exp(load(x, at)))
        store(found[1], at, exp2(load(x, at)))
        store(found[2], at, log(load(x, at)))
    return found


def all_three(x):
    return dict(zip(["exp", "exp2", "log"], in_lanes(x), strict=True))


@pytest.fixture(params=[np.float32, np.float64])
def precision(request):
    return np.finfo(request.param)


@pytest.mark.parametrize("name", ["exp", "exp2"])
def test_powers_lose_little_more_than_the_rounding_of_their_argument(precision, name):
    limit = EXP_LIMIT[precision.bits]
    x = np.concatenate([np.linspace(-limit, limit, N), np.linspace(-1, 1, N)]).astype(precision.dtype)
    error = all_three(x)[name] / getattr(np, name)(x.astype(np.longdouble)) - 1
    assert (abs(error) <= precision.eps * (8 + abs(x))).all()


def test_exp_of_zero_is_one_and_extreme_arguments_are_clamped(precision):
    limit = EXP_LIMIT[precision.bits]
    found = all_three(np.resize([0, -np.inf, -1e30, 1e30, np.inf], 16).astype(precision.dtype))["exp"]
    assert found[0] == 1
    assert_allclose(found[1:5], np.exp([-limit, -limit, limit, limit]), rtol=limit * precision.eps)


def test_log_is_accurate_for_every_normal_number_and_near_one(precision):
    spread = np.exp2(np.linspace(precision.minexp, precision.maxexp - 1, N))
    x = np.concatenate([spread, np.linspace(0.5, 2, N), np.ones(16)]).astype(precision.dtype)
    assert_allclose(all_three(x)["log"], np.log(x.astype(np.longdouble)), rtol=4 * precision.eps, atol=0)
