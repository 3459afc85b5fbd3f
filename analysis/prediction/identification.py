"""The parameters on which the probability of no trajectory depends, alone or in some combination."""

from collections.abc import Callable

import numpy as np

from bihrl.analysis.checks.identification import dependent_sets
from bihrl.analysis.diagnostics.convergence import quantity_name
from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.worlds.effects import kind_of_effect

type Score = Callable[[Floats], Floats]  # from settings [setting, parameter] to scores [setting, trajectory]

_POINTS = 5  # at which to look
_NO_CHANGE = 1e-6  # nats; well above the planner's tolerance
_STEP = 1e-3  # of a parameter's sd
_MOST_TOGETHER = 100


def unidentified(agent: CompiledAgent, drawn: Floats, score: Score) -> list[str]:
    """Name each parameter that varies in `drawn` [draw, parameter] and changes no score, and those that only trade off.

    Link and turn effects are left out, as their prior is meant to fill in for the data.
    """
    labels = [
        (name, label)
        for name, (axis, *_) in agent.parameters.items()
        for label in (agent.labels[axis] if axis else [""])
    ]
    names = np.array([quantity_name(name, str(label)) for name, label in labels])
    varying = np.flatnonzero((np.ptp(drawn, axis=0) > 0) & [not kind_of_effect(label) for _, label in labels])
    is_idle = np.ones(len(varying), bool)
    for point in drawn[:_POINTS]:
        is_idle[is_idle] = _changes_nothing(point, varying[is_idle], drawn, score)
    real = varying[~is_idle & (drawn[:, varying] % 1 > 0).any(axis=0)]
    tied: list[Bools] = []
    if 1 < len(real) <= _MOST_TOGETHER:
        by_point = [_changes(point, real, drawn.std(axis=0), agent.support, score) for point in drawn[:_POINTS]]
        # At one draw, the agent may be so sure that a parameter only seems to be redundant.
        tied = min((dependent_sets(each) for each in by_point if np.isfinite(each).all()), key=np.sum, default=[])
    return [*names[varying[is_idle]].tolist(), *(" against ".join(names[real[members]]) for members in tied)]


def _changes_nothing(point: Floats, columns: Ints, drawn: Floats, score: Score) -> Bools:
    """Move each column in turn to the far end of its draws. A move to where there are no values is a change."""
    far = drawn[abs(drawn[:, columns] - point[columns]).argmax(axis=0), columns]
    scores = score(np.vstack([point, _with_each(point, columns, far)]))
    return abs(scores[1:] - scores[0]).max(axis=1) < _NO_CHANGE


def _changes(point: Floats, columns: Ints, sd: Floats, support: Floats, score: Score) -> Floats:
    """Return the change in the scores [column, trajectory] over a small step in each column."""
    ends = [np.clip(point + sign * _STEP * sd, *support)[columns] for sign in (-1, 1)]
    below, above = (score(_with_each(point, columns, end)) for end in ends)
    with np.errstate(invalid="ignore"):  # where there are no values
        return above - below


def _with_each(point: Floats, columns: Ints, values: Floats) -> Floats:
    settings = np.tile(point, (len(columns), 1))
    settings[np.arange(len(columns)), columns] = values
    return settings
