"""A tally of the points that a chain rejected because their likelihood could not be computed.

A sampler sees only −inf, which looks like any other rejection. The tally is kept by thread, as a chain is.
"""

import threading
import warnings


class ConvergenceWarning(RuntimeWarning):
    """A point was rejected because its likelihood could not be computed."""


_tally = threading.local()


def report_failure() -> None:
    """Count one rejected point, and warn."""
    _tally.count = failures_so_far() + 1
    warnings.warn(
        "a point was rejected because its log-likelihood is NaN or soft value iteration did not converge, so the "
        "draws may not follow the posterior. Check the priors, or raise max_sweeps",
        ConvergenceWarning,
        stacklevel=1,
    )


def failures_so_far() -> int:
    """Return how many points this thread has rejected."""
    return getattr(_tally, "count", 0)
