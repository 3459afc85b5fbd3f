"""Steps on real coordinates, and how tuning fits them to the posterior."""

import numpy as np

from bihrl.model.support.arrays import Bools, Floats

_BEST_ACCEPTANCE, _BEST_STEP = 0.3, 2.3  # for these steps on one standard normal variable
_HUMP = 0.95  # where the two humps of a step's density lie, in its standard deviations
_SHRINKAGE = 5  # draws' worth of belief that the variables are uncorrelated
_WINDOWS = 3


class Directions:
    """The proposals for some blocks of coordinates, each of `size`, along one direction at a time.

    A step is seldom short, which mixes half as fast again as a normal one (Yang & Rodríguez 2013, "Bactrian"). Tuning
    scales each direction's step, and turns the directions to the posterior's own, so that correlated rewards mix as
    well as independent ones.
    """

    def __init__(self, n_blocks: int, size: int, tune: int) -> None:
        self._directions = np.tile(np.eye(size), (n_blocks, 1, 1))
        self._log_steps = np.zeros((n_blocks, size))
        self._window: list[Floats] = []
        self._window_length = max(tune // (_WINDOWS + 1), 20)
        self._windows_left = _WINDOWS

    def step(self, axis: int, rng: np.random.Generator) -> Floats:
        """Draw an offset [block, coordinate], which is as likely as its opposite."""
        sign, spread = rng.standard_normal((2, len(self._log_steps)))
        length = np.copysign(_HUMP, sign) + (1 - _HUMP**2) ** 0.5 * spread
        return (length * np.exp(self._log_steps[:, axis]))[:, None] * self._directions[:, :, axis]

    def rescale(self, axis: int, is_taken: Bools | bool) -> None:
        """Lengthen the steps that were taken, and shorten the others."""
        self._log_steps[:, axis] += (is_taken - _BEST_ACCEPTANCE) / np.sqrt(1 + len(self._window))

    def learn_from(self, position: Floats) -> None:
        """Take a tuning draw, [block, coordinate]."""
        self._window.append(position)
        if len(self._window) < self._window_length or not self._windows_left:
            return
        recent = np.array(self._window[len(self._window) // 3 :])  # the chain may still have been arriving
        prior_draws = _SHRINKAGE + position.shape[1]
        weight = prior_draws / (prior_draws + len(recent))
        for block in np.flatnonzero(np.ptp(recent, axis=0).all(axis=1)):
            covariance = np.atleast_2d(np.cov(recent[:, block], rowvar=False))
            shrunk = (1 - weight) * covariance + weight * np.diag(np.diag(covariance))
            self._directions[block] = np.linalg.cholesky(shrunk)
            self._log_steps[block] = np.log(_BEST_STEP)
        self._window = []
        self._windows_left -= 1
