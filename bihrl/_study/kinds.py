"""A study's kinds of people: the key `kinds`, which lets a prior or its arguments be ``per = "kind"``."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm

from bihrl.model.data.columns import groups_by
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.kinds import KIND, add_kinds
from bihrl.model.io.header import folded
from bihrl.model.io.labels import coordinate
from bihrl.model.support.errors import InputError


def with_kinds(n_kinds: int, stated: Mapping[str, Any], trajectories: Sequence[Trajectory], *, is_fitted: bool) -> Any:
    """Add the kinds to the current model, and return the `stated` priors. One kind is the same as none."""
    if any(folded(name) == KIND for trajectory in trajectories for name in trajectory.extra):
        raise InputError(f'per = "{KIND}" could also mean the data\'s column of that name; rename the column')
    plain = _without_kinds(stated)
    if n_kinds == 1:
        return plain
    if is_fitted and plain == stated:
        raise InputError(f'no prior has per = "{KIND}", so the kinds would not differ; add that, or set kinds = 1')
    if any(trajectory.subject is None for trajectory in trajectories):
        raise InputError("these are kinds of subjects, so every trajectory needs a subject")
    subjects, _ = groups_by(trajectories, "subject")
    if is_fitted and n_kinds > len(subjects):
        raise InputError(f"there are only {len(subjects):,} subjects to be of {n_kinds:,} kinds")
    pm.modelcontext(None).add_coord("subject", coordinate(subjects))
    add_kinds(range(n_kinds))
    return stated


def _without_kinds(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    return {key: _without_kinds(value) for key, value in given.items() if (key, value) != ("per", KIND)}
