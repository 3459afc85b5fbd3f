"""Planning that did not converge: its error, and a tally of the points that a chain rejected for it.

A sampler sees only −inf, which looks like any other rejection. The tally is kept by thread, as a chain is.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bihrl.model.support.errors import InputError

NOT_CONVERGED = (
    "soft value iteration did not converge. The values may have no limit, or may need more sweeps: lower the discount, "
    "or raise max_sweeps or tolerance"
)
NO_VALUES = (
    "soft value iteration did not converge, because these rewards have no values at discount 1: going round in cycles "
    'pays, or, under "logsumexp", costs less than the choice among them is worth. Make steps dearer, or discount'
)


class ConvergenceError(InputError):
    """Soft value iteration did not reach its fixed point."""


class ConvergenceWarning(RuntimeWarning):
    """A point was rejected because its likelihood could not be computed."""


def cause_of_failure(has_no_values: bool | np.bool_) -> str:
    """Say why planning gave no answer."""
    return NO_VALUES if has_no_values else NOT_CONVERGED


_tally = threading.local()


def report_failure() -> None:
    """Count one rejected point, and warn."""
    if getattr(_tally, "is_paused", False):
        return
    _tally.count = failures_so_far() + 1
    warnings.warn(
        "a point was rejected because its log-likelihood is NaN or soft value iteration did not converge, so the "
        "draws may not follow the posterior. Check the priors, or raise max_sweeps",
        ConvergenceWarning,
        stacklevel=1,
    )


@contextmanager
def failures_ignored() -> Iterator[None]:
    """Report none in this thread. A search for a start may stray where planning fails, and that biases no draw."""
    _tally.is_paused = True
    try:
        yield
    finally:
        _tally.is_paused = False


def failures_so_far() -> int:
    """Return how many points this thread has rejected."""
    return getattr(_tally, "count", 0)


def report_no_values() -> None:
    """Count one point whose rewards have no values. Its likelihood is 0, and nothing has failed."""
    _tally.without_values = points_without_values() + 1


def points_without_values() -> int:
    """Return how many such points this thread has met."""
    return getattr(_tally, "without_values", 0)
