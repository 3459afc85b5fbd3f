"""The mode of a goal fit, in rounds of `maximise` that the Fisher information scales (Fisher's scoring)."""

import math
from collections.abc import Callable

import numpy as np

from bihrl.inference.goals.log_posterior import Evaluation, LogPosterior
from bihrl.inference.objective.curvature import whitening
from bihrl.inference.objective.optimiser import maximise
from bihrl.model.support.arrays import Bools, Floats
from bihrl.model.support.failures import ConvergenceError

_ENOUGH_GAIN = 0.5  # in nats: the fit ends when a step promises less
_NOISE = 2e-5  # or less than this share of the log-likelihood, which single precision cannot resolve
_NEAR_ENOUGH = 0.2  # or is shorter than this many standard errors, as a root mean square over the parameters
_MOST_OVERDISPERSION = 100  # more is taken for a sign that the model is still far off
_STEPS_A_ROUND = 8


class _Objective:
    """The log posterior over β θ, the roots of the weights, and β. Options that are not `free` are off the menu.

    Choices turn on β θ, so in θ a search would have to follow a curved ridge. Roots need no bounds.
    """

    def __init__(self, posterior: LogPosterior, point: Evaluation, free: Bools) -> None:
        self._posterior = posterior
        self._free = free
        self.last = point

    def position_of(self, at: Floats) -> Floats:
        posterior = self._posterior
        return np.select([posterior.is_theta, posterior.is_weight], [at * at[-1], np.sqrt(abs(at))], at)[self._free]

    def parameters_at(self, position: Floats) -> Floats:
        at = np.zeros(len(self._free))
        at[self._free] = position
        return np.select([self._posterior.is_theta, self._posterior.is_weight], [at / at[-1], at**2], at)

    def jacobian(self, position: Floats) -> Floats:
        """Return ∂(θ, ω, β) / ∂position."""
        is_theta, is_weight = self._posterior.is_theta[self._free], self._posterior.is_weight[self._free]
        jacobian = np.diag(np.select([is_theta, is_weight], [1 / position[-1], 2 * position], 1))
        jacobian[is_theta, -1] = -position[is_theta] / position[-1] ** 2
        return np.eye(len(self._free))[:, self._free] @ jacobian

    def evaluation(self, position: Floats) -> Evaluation:
        at = self.parameters_at(position)
        if not np.allclose(at, self.last.at, rtol=1e-12, atol=0):
            self.last = self._posterior(at)
        return self.last

    def __call__(self, position: Floats) -> tuple[float, Floats]:
        try:
            if position[-1] >= self._posterior.lowest[-1]:
                point = self.evaluation(position)
                return point.log_density, point.gradient @ self.jacobian(position)
        except ConvergenceError:
            pass
        return -math.inf, np.zeros(len(position))


def mode_of(
    posterior: LogPosterior, point: Evaluation, max_steps: int, on_step: Callable[[float], object] | None
) -> tuple[Evaluation, bool]:
    """Ascend from a point, and say whether that reached the mode.

    An option whose weight falls to 0 costs no time for a round. All return to the menu between rounds, so the point
    that is returned has the whole gradient.
    """
    n_steps = 0
    gain = math.inf

    def count_step() -> None:
        nonlocal n_steps
        n_steps += 1
        if on_step:
            on_step(objective.last.log_likelihood)

    while True:
        is_least = posterior.is_least(point.at)
        free = ~is_least | (point.gradient > 0)
        information = posterior.information(point.at * free, from_all=False)
        overdispersion = point.overdispersion(information, _MOST_OVERDISPERSION)
        enough = max(_ENOUGH_GAIN, -_NOISE * point.log_likelihood, overdispersion * free.sum() * _NEAR_ENOUGH**2 / 2)

        # A root has no gradient at 0, so a weight that returns starts a part of the way along its own Newton step.
        newton_step = (
            point.gradient / (point.scatter() / overdispersion + posterior.omega_scale**-2) * (is_least & free)
        )
        objective = _Objective(posterior, point, free)
        start = objective.position_of(point.at + newton_step.clip(max=posterior.omega_scale) / 4)
        jacobian = objective.jacobian(start)
        # This is a root's curvature at 0. It also keeps a step from more than doubling a root, or halving β.
        damping = abs(point.gradient @ jacobian) / np.where(posterior.is_theta[free], np.inf, start)
        damping[-1] *= 2
        scale = whitening(jacobian.T @ (information + np.diag(posterior.prior_precision)) @ jacobian + np.diag(damping))
        promise = (np.sum((point.gradient * ~is_least @ jacobian @ scale) ** 2) + point.gradient @ newton_step) / 2
        if promise < enough or gain < enough or n_steps >= max_steps:  # a misfit model can promise more for ever
            return point, bool(promise < enough or (gain < enough and n_steps > 0))

        most = min(_STEPS_A_ROUND, max_steps - n_steps)
        found = maximise(
            objective, start, scale, max_iterations=most, near=enough**0.5, enough=enough, on_iteration=count_step
        )
        gain = found.log_density - point.log_density
        if gain > 0:
            point = _with_all_options(posterior, objective.evaluation(found.position), overdispersion)


def _with_all_options(posterior: LogPosterior, point: Evaluation, overdispersion: float) -> Evaluation:
    """Give the least weight to those that are off the menu, and to those whose own Newton steps would pass 0."""
    is_spent = posterior.is_weight & (point.at * point.scatter() / overdispersion + point.gradient <= 0)
    at = np.maximum(point.at * ~is_spent, posterior.lowest)
    return point if np.array_equal(at, point.at) else posterior(at)
