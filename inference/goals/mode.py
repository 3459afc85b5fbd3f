"""The search for the mode of a `Target`."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, solve_triangular
from scipy.optimize import lsq_linear

from bihrl.inference.goals.target import Evaluation, Target
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.failures import ConvergenceError

_ENOUGH_GAIN = 0.5  # in nats: the fit ends when a step promises less
_NOISE = 2e-5  # or less than this share of the log-likelihood, which single precision cannot resolve
_NEAR_ENOUGH = 0.2  # or is shorter than this many standard errors, as a root mean square over the parameters
_MOST_OVERDISPERSION = 100  # more is taken for a sign that the model is still far off
_MOST_GROWTH = 2  # of β or a weight in one step
_REFRESH_EVERY = 6
_SHARES: Floats = 3.0 ** -np.arange(12, dtype=np.float64)  # of a step, tried in turn


def maximise(
    target: Target, point: Evaluation, max_steps: int, on_step: Callable[[float], object] | None
) -> tuple[Evaluation, bool]:
    """Take Newton steps within the bounds, and say whether they reached the mode.

    Steps are straight in (β θ, ω, β), as choices turn on β θ; in θ they would have to follow a curved ridge. Options
    that fall to the least weight leave the menu. All return to it for each fresh estimate of the curvature, and before
    the end, so the point that is returned has every slope.
    """
    age = _REFRESH_EVERY
    gains = [np.inf]
    for _ in range(max_steps):
        if age >= _REFRESH_EVERY:
            point = _with_all_options(target, point)
            information = target.information(np.where(_is_held(target, point), 0, point.at), from_all=False)
            curvature = _curvature(target, point, information)
            age = 0
        slope = _scaled_slope(target, point)
        overdispersion = point.overdispersion(information, _MOST_OVERDISPERSION)
        step = _newton_step(target, point, slope, curvature)
        slight = overdispersion * np.count_nonzero(step) * _NEAR_ENOUGH**2 / 2
        enough = max(_ENOUGH_GAIN, -_NOISE * point.log_likelihood, slight)
        shares = _SHARES[_SHARES * (slope @ step) >= enough]  # a shorter step could not gain enough
        if slope @ step - step @ curvature @ step / 2 < enough:
            was_off = target.is_off(point.at)
            point = _with_all_options(target, point)
            if overdispersion * _promise(point, was_off & (point.slope > 0)) < enough:
                return point, True
            age = _REFRESH_EVERY
        elif (better := _search_line(target, point, step, shares)) is not None:
            moved = _scaled(target, better.at) - _scaled(target, point.at)
            _correct(curvature, moved, slope - _scaled_slope(target, better), ~target.is_off(better.at))
            gains.append(better.height - point.height)
            point = better
            age += 1
            if on_step:
                on_step(point.log_likelihood)
            if sum(gains[-2:]) < enough:  # where the model misfits, its curvature can promise more for ever
                return _with_all_options(target, point), True
        elif age == 0:
            # A search that never left its start has shown nothing.
            return point, len(gains) > 1 and len(shares) < len(_SHARES)
        else:
            age = _REFRESH_EVERY
    return _with_all_options(target, point), False


def _scaled(target: Target, at: Floats, power: int = 1) -> Floats:
    """Multiply θ by β, or with the power −1 undo that."""
    return np.where(target.is_theta, at * at[-1] ** power, at)


def _jacobian(target: Target, at: Floats) -> Floats:
    """Return ∂(θ, ω, β) / ∂(β θ, ω, β)."""
    jacobian = np.diag(np.where(target.is_theta, 1 / at[-1], 1))
    jacobian[target.is_theta, -1] = -at[target.is_theta] / at[-1]
    return jacobian


def _scaled_slope(target: Target, point: Evaluation) -> Floats:
    return point.slope @ _jacobian(target, point.at)


def _promise(point: Evaluation, returning: Bools) -> float:
    """Guess what these options would gain. The scatter stands in for their curvature, which is not known yet."""
    return float((point.slope**2 / (2 * point.scatter() + 1e-12))[returning].sum())


def _with_all_options(target: Target, point: Evaluation) -> Evaluation:
    return target(np.maximum(point.at, target.lowest)) if target.is_off(point.at).any() else point


def _is_held(target: Target, point: Evaluation) -> Bools:
    """Mark the weights that lean on their lower bound."""
    return target.is_least(point.at) & (point.slope < 0)


def _curvature(target: Target, point: Evaluation, information: Floats) -> Floats:
    ridge = target.prior_precision + target.is_weight / target.omega_scale**2 + 1e-9
    # Where the model is sure and wrong, its own trajectories carry no information, and a step would have no bound.
    surplus = point.scatter() / point.overdispersion(information, _MOST_OVERDISPERSION) - 4 * np.diag(information)
    jacobian = _jacobian(target, point.at)
    return jacobian.T @ (information + np.diag(ridge + surplus.clip(0) * ~target.is_weight)) @ jacobian


def _newton_step(target: Target, point: Evaluation, slope: Floats, curvature: Floats) -> Floats:
    beta = point.at[-1]
    least = target.lowest.copy()
    most = np.where(target.is_weight, _MOST_GROWTH * (point.at + target.omega_scale), np.inf)
    least[-1] = max(beta / _MOST_GROWTH, least[-1])
    most[-1] = beta * _MOST_GROWTH
    free = ~_is_held(target, point)
    root = np.triu(cho_factor(curvature[np.ix_(free, free)])[0])
    bounds = ([least, most] - point.at)[:, free]
    step = np.zeros_like(point.at)
    step[free] = lsq_linear(root, solve_triangular(root, slope[free], trans="T"), tuple(bounds), "bvls").x
    return step


def _search_line(target: Target, point: Evaluation, step: Floats, shares: Floats) -> Evaluation | None:
    for share in shares:
        at = _scaled(target, np.maximum(_scaled(target, point.at) + share * step, target.lowest), -1)
        try:
            tried = target(np.where(_is_held(target, point), 0, at))
        except ConvergenceError:
            continue
        if tried.height > point.height:
            return tried
    return None


def _correct(curvature: Floats, moved: Floats, turned: Floats, known: Bools) -> None:
    """Make a BFGS update where the slopes are known. Powell's damping keeps the curvature positive."""
    moved = moved * known
    expected = curvature @ moved
    turned = np.where(known, turned, expected)
    trust = min(1.0, 0.8 * float(moved @ expected) / max(float(moved @ (expected - turned)), 1e-300))
    turned = trust * turned + (1 - trust) * expected
    curvature += np.outer(turned, turned) / (moved @ turned) - np.outer(expected, expected) / (moved @ expected)
