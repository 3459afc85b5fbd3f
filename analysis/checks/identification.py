"""Which real parameters the data can show, from the Jacobian of the trajectories' scores at a typical point.

A column of zeros is a parameter that changes no score. Columns that depend on one another are parameters that can
trade off exactly, so that only their priors tell them apart (Rothenberg 1971).
"""

from collections.abc import Iterator

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from bihrl.inference.objective.density import UNCOMPILED
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.distributions.ops import parameters_of, settings_of
from bihrl.model.support.arrays import Bools, Floats

_DRAWS = 30
_MOST_COLUMNS = 60  # each takes two evaluations; a vector with more entries is passed over
_SHRINKAGES = (0.3, 0.03)  # of a draw towards the prior's median, as a wide prior's own draws are absurd
_STEP = 1e-3
_NOISE = 1e-9  # in nats, over one step
_DEPENDENT = 1e-3  # the singular value, among columns of length 1
_INVOLVED = 0.05


def unidentified(model: pm.Model) -> Iterator[str]:
    """Give a sentence for the parameters that the data cannot show, and for each set that cannot be told apart."""
    observation = only_planner(model, "check")
    drawn = pm.draw(settings_of(observation.rv), _DRAWS, 0, **UNCOMPILED)
    names = _free_real_columns(model, observation, (drawn != drawn[0]).any(axis=(0, 1)))
    # Any group will do, as the question is what the likelihood can tell, and not what the priors pool.
    centre, offsets = np.median(drawn[:, 0], axis=0), drawn[:, 0] - np.median(drawn[:, 0], axis=0)
    scorer = observation.scorer()
    for shrinkage in _SHRINKAGES if names else ():
        point = centre.copy()
        point[list(names)] += shrinkage * offsets[0, list(names)]
        omega = observation.design.agent.columns["omega"]
        point[omega] = np.where(point[omega] > 0, point[omega], drawn[..., omega].max(axis=(0, 1)))
        shifts = np.eye(len(point))[list(names)] * _steps(point, observation.design.agent.support, offsets)
        scores = scorer.by_trajectory(np.array([point + shifts, point - shifts])[:, :, None])
        if np.isfinite(scores).all():
            yield from _findings(list(names.values()), scores[0] - scores[1])
            return


def _free_real_columns(model: pm.Model, observation: Observation, varies: Bools) -> dict[int, str]:
    agent, found = observation.design.agent, dict[int, str]()
    for name, tensor in parameters_of(observation.rv).items():
        sources = set(ancestors([pt.as_tensor(tensor)], model.free_RVs)) & {*model.free_RVs}
        if name in agent.columns and sources and all(rv.type.dtype.startswith("float") for rv in sources):
            axis = agent.parameters[name].axis
            labels = [f"{name}[{label}]" for label in agent.labels[axis]] if axis else [name]
            own = {at: label for at, label in enumerate(labels, agent.columns[name].start) if varies[at]}
            found |= own if len(own) <= _MOST_COLUMNS else {}
    return found


def _steps(point: Floats, support: Floats, offsets: Floats) -> Floats:
    room = np.minimum(point - support[0], support[1] - point)
    return _STEP * np.minimum(room, np.median(abs(offsets), axis=0))


def _findings(names: list[str], changes: Floats) -> Iterator[str]:
    """Read the changes [parameter, trajectory] in the scores."""
    is_idle = abs(changes).max(axis=1, initial=0) < _NOISE
    if is_idle.any():
        yield f"the data cannot show {_listed(names, is_idle)}, whose posterior will be the prior"
    for members in dependent_sets(changes):
        yield f"the data cannot tell {_listed(names, members)} apart; fix one of them, or leave it out"


def dependent_sets(changes: Floats) -> list[Bools]:
    """Mark each set of parameters whose changes [parameter, trajectory] in the scores can cancel."""
    is_idle = abs(changes).max(axis=1, initial=0) < _NOISE
    directions = changes / np.where(is_idle, np.inf, np.linalg.norm(changes, axis=1))[:, None]
    squares, vectors = np.linalg.eigh(directions @ directions.T + np.diag(is_idle))
    null = vectors[:, squares < _DEPENDENT**2]
    is_linked = np.linalg.matrix_power(abs(null @ null.T) > _INVOLVED**2, len(changes))
    return [members for members in np.unique(is_linked, axis=0) if members.sum() > 1]


def _listed(names: list[str], is_meant: Bools) -> str:
    *others, last = (name for name, meant in zip(names, is_meant, strict=True) if meant)
    return f"{', '.join(others)} and {last}" if others else last
