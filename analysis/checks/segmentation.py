"""What the agent was doing at each step."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.analysis.diagnostics.fits import require_fit_of
from bihrl.inference.results.draws import inputs_at, pooled
from bihrl.model.agents.inputs import FIRST_CUE_VALUE, Inputs
from bihrl.model.data.columns import cells_by_step
from bihrl.model.data.tables import FILE
from bihrl.model.data.trajectories import Trajectory, distinct_ids
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.kernels.rows import ABSENT, TRAJECTORY
from bihrl.model.likelihood.attribution import Attribution
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, as_count, require_within
from bihrl.model.support.arrays import Floats, ranges

_FIELDS = {"id": "id", "subject": "subject", "task": "task", "goal": "goal", FILE: "_file"}  # of a Trajectory


def segment(idata: xr.DataTree, model: pm.Model | None = None, *, draws: int = 200) -> xr.Dataset:
    """Return, for each observed step, the posterior probability that it was part of each option.

    Parameters
    ----------
    idata : xarray.DataTree
        A fit of `model`.
    model : pymc.Model, optional
        The default is the current one.
    draws : int
        How many evenly spaced draws to average over.

    Returns
    -------
    xarray.Dataset, dims (step, option)
        ``probability`` (step, option) and ``primitive`` (step,) sum to 1. ``likeliest`` names the option that the
        likeliest segmentation runs, or is empty text, and ``decision`` is true where one of its segments starts. Of the
        segmentations that are likeliest under some draw, it is the one that collects most probability from those draws.
        ``p_decision`` is the probability that a step was a primitive action or an option's first. Step times count.
        The coordinates ``trajectory``, ``time``, ``state``, ``action`` and ``next_state`` describe the steps, as do
        ``id``, ``subject``, ``task``, ``goal`` and ``file`` where the trajectories have them. ``extra`` (step, column)
        holds the data's other columns, as text.

        The regressors (step,) are means over the draws. ``surprise`` is −log P(the step | the steps before it), and
        ``entropy`` that of a decision in its state. ``chosen_value`` is the planner's Q of the action, unless β is
        fixed at 0. A planner that looks ahead has ``expected_depth``, given that the step was a decision and no lapse.
        A learner has the action's ``learned_value`` just before the step, and the ``prediction_error`` δ.
    """
    model = pm.modelcontext(model)
    observation = only_planner(model, "segment")
    require_fit_of(idata, model)
    points = pooled(idata, model, most=as_count(draws, "draws", least=1))
    keys = [b"".join(np.asarray(value).tobytes() for value in point) for point in points]
    repeats = Counter(keys)
    distinct = list(dict(zip(keys, points, strict=True)).values())
    return segments_under(observation, inputs_at(model, distinct), [times / draws for times in repeats.values()])


def segments_under(observation: Observation, points: Iterable[Inputs], shares: Iterable[float]) -> xr.Dataset:
    """Return what `segment` does, averaged over these points."""
    scorer = observation.scorer()
    names = observation.problem.option_names
    rows, row_start, *_ = observation.encoded
    require_within(len(rows) * (len(names) + 1), MAX_TABLE_ENTRIES, "pairs of a step and an option")
    deciding = np.zeros(len(rows))
    acting = np.zeros((len(rows), len(names) + 1))
    votes = [Counter[bytes]() for _ in observation.trajectories]
    totals = defaultdict[str, Any](float)
    for inputs, share in zip(points, shares, strict=True):
        found = scorer.attribute(*inputs)
        for name, values in _regressors(scorer, inputs, found).items():
            totals[name] += share * values
        deciding += share * found.deciding
        acting += share * found.acting
        for tally, chosen, log_share in zip(
            votes, np.split(found.chosen, row_start[1:-1]), found.log_share, strict=True
        ):
            tally[chosen.tobytes()] += share * np.exp(log_share)

    steps = observation.encoded.decisions
    chosen = np.frombuffer(b"".join(tally.most_common(1)[0][0] for tally in votes), np.int64)[steps]
    running = chosen[np.maximum.accumulate(np.where(chosen != ABSENT, np.arange(len(chosen)), 0))]
    trajectories = observation.trajectories
    trajectory_of_step = rows[steps, TRAJECTORY]
    actions = [trajectory.actions or [""] * (len(trajectory.states) - 1) for trajectory in trajectories]
    described = {
        "trajectory": np.array(distinct_ids(trajectories))[trajectory_of_step],
        "time": steps - row_start[trajectory_of_step],
        "state": [str(state) for trajectory in trajectories for state in trajectory.states[: trajectory.n_steps]],
        "action": [str(action) for taken in actions for action in taken],
        "next_state": [
            str(state) for trajectory in trajectories for state in (*trajectory.states, "")[1 : trajectory.n_steps + 1]
        ],
    }
    for name, field in _FIELDS.items():
        labels = _as_text(getattr(trajectory, field) for trajectory in trajectories)
        if any(labels):
            described[name] = np.array(labels)[trajectory_of_step]
    segments = xr.Dataset(
        {
            "probability": (("step", "option"), acting[steps, :-1]),
            "primitive": ("step", acting[steps, -1]),
            "p_decision": ("step", deciding[steps]),
            "likeliest": ("step", np.array([*names, ""])[running]),
            "decision": ("step", chosen != ABSENT),
        },
        {"option": list(names)} | {name: ("step", labels) for name, labels in described.items()},
    )
    if (heeding := totals.pop("heeding", None)) is not None:
        totals["expected_depth"] /= np.where(heeding > 0, heeding, np.nan)
    regressors = {name: ("step", values[steps]) for name, values in totals.items()}
    return segments.assign(regressors | _carried_columns(trajectories))


def _regressors(scorer: Scorer, inputs: Inputs, found: Attribution) -> dict[str, Floats]:
    """Return one draw's, by row. The depth is weighted by ``heeding``, so that draws can be pooled."""
    design = scorer.design
    is_timed = inputs.step_logp[:FIRST_CUE_VALUE].any()
    values = {
        "surprise": (scorer.attribute(*inputs.of_choices()) if is_timed else found).surprise,
        "entropy": found.entropy,
    }
    if design.agent.plans:
        values["chosen_value"] = found.value
    if "depth" in design.agent.planner.parameters:
        depth = np.zeros(len(found.level))
        strata = np.arange(len(design.group))
        by_stratum = design.planner.depth(design.jobs(strata, design.rows_for(strata, inputs.settings)))
        first, n_rows = scorer.steps.first[: len(design.stratum)], scorer.steps.n_rows[: len(design.stratum)]
        depth[ranges(first, n_rows)] = by_stratum[design.stratum].repeat(n_rows)
        values |= {"expected_depth": depth * found.heeding - found.level, "heeding": found.heeding}
    if design.agent.learns:
        values["learned_value"], values["prediction_error"] = scorer.cues.lessons(inputs.settings)
    return values


def _carried_columns(trajectories: Sequence[Trajectory]) -> dict[str, xr.DataArray]:
    columns = dict.fromkeys(column for trajectory in trajectories for column in trajectory.extra)
    if any(trajectory._file for trajectory in trajectories):
        columns.pop(FILE, None)  # it is a coordinate
    cells = [
        _as_text(cell for trajectory in trajectories for cell in cells_by_step(trajectory, column))
        for column in columns
    ]
    coords = {"column": _as_text(columns)}
    return {"extra": xr.DataArray(np.array(cells, object).T, coords, ("step", "column"))} if columns else {}


def _as_text(cells: Iterable[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]
