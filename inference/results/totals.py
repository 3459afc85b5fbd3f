"""Sums of log-likelihood differences, and the rule for when one is clearly positive."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from bihrl.model.support.arrays import Floats, Ints

LEAST_LEAD = 4  # nats. Between models that predict alike, the standard error is itself unreliable
_ENOUGH_SUBJECTS = 8
_CONFIDENCE = stats.norm.cdf(2)  # that of two standard errors, where those are known exactly


class Total(NamedTuple):
    """A sum over units, in nats."""

    value: float
    se: float
    is_clear: bool  # whether it is surely positive

    @classmethod
    def of(cls, by_unit: Floats, cluster: Ints) -> "Total":
        """Take the standard error over clusters, and allow for their number by Student's t."""
        sums = np.bincount(cluster, by_unit)
        with np.errstate(invalid="ignore"):
            value, se = float(sums.sum()), float(np.sqrt(len(sums) * sums.var(ddof=1))) if len(sums) > 1 else np.nan
        return cls(value, se, bool(value > np.fmax(stats.t.ppf(_CONFIDENCE, len(sums) - 1) * se, LEAST_LEAD)))

    def __str__(self) -> str:
        return f"{self.value:.1f} ± {self.se:.1f}"


def subjects_numbered(subjects: Sequence[object]) -> Ints:
    """Give each subject a number, or everyone 0 if some are unknown."""
    number = {subject: at for at, subject in enumerate(dict.fromkeys(subjects))}
    return np.array([0 if None in number else number[subject] for subject in subjects], np.int64)


def clusters_of(subject: Ints) -> Ints:
    """Return what each unit is independent within: its subject, if there are enough, or else itself alone."""
    return subject if subject.max() + 1 >= _ENOUGH_SUBJECTS else np.arange(len(subject))
