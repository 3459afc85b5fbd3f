"""A tally of the points that a chain rejected because their likelihood could not be computed.

A sampler sees only −inf, which looks like any other rejection. The tally is kept by process, as a chain is.
"""

import warnings


class ConvergenceWarning(RuntimeWarning):
    """A point was rejected because its likelihood could not be computed."""


_count = 0


def report_failure() -> None:
    """Count one rejected point, and warn."""
    global _count
    _count += 1
    warnings.warn(
        "a point was rejected because its log-likelihood is NaN or soft value iteration did not converge, so the "
        "draws may not follow the posterior. Check the priors, or raise max_sweeps",
        ConvergenceWarning,
        stacklevel=1,
    )


def failures_so_far() -> int:
    """Return how many points this process has rejected."""
    return _count
