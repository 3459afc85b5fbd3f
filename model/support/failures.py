"""Planning that did not converge: its error, and a tally of the points that a chain rejected for it.

A sampler sees only −inf, which looks like any other rejection. The tally is kept by thread, as a chain is.
"""

import threading
import warnings

NOT_CONVERGED = (
    "soft value iteration did not converge. The values may have no limit, as when a cycle pays at discount 1, "
    "or may need more sweeps: lower the discount, or raise max_sweeps or tolerance"
)


class ConvergenceError(ValueError):
    """Soft value iteration did not reach its fixed point."""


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
