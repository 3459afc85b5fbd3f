"""The planner's arguments that a study file's `[priors]`, `[slopes]` and `[times]` describe."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bihrl._study.file import TimesSection, blaming
from bihrl._study.kinds import with_kinds
from bihrl._study.priors import Prior, build_prior
from bihrl.model.agents.agent import PARAMETERS, Agent
from bihrl.model.agents.inputs import STEP_LOGP
from bihrl.model.agents.parameters import Parameter
from bihrl.model.data.columns import by_step, by_trajectory, require_subjects, require_varying, step_times
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.effects import sd_name
from bihrl.model.distributions.tensors import is_symbolic
from bihrl.model.distributions.times import lognormal_times
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import EFFECTS

type Slopes = Mapping[str, Mapping[str, Any]]  # by parameter, and then by column

TIME = "time"  # how the names of the times' variables begin
_TIME_PRIORS = {
    "delta": {"dist": "Normal", "mu": 0, "sigma": 0.5},
    "first": {"dist": "Normal", "mu": 0, "sigma": 1},
    "sigma": {"dist": "HalfNormal", "sigma": 1},
}
_TIME_SLOPES = {"back": {"dist": "Normal", "mu": 0, "sigma": 1}}


class _Slope(NamedTuple):
    prior: Prior
    x: Floats  # [trajectory]
    is_common: bool  # to all entries of a vector


def build_parameters(
    agent: Agent,
    priors: Mapping[str, Any],
    section: str,
    slopes: Slopes,
    times: TimesSection | None,
    trajectories: Sequence[Trajectory],
    *,
    is_fitted: bool = True,
) -> dict[str, Any]:
    """Add the priors to the current model, and return the planner's parameters, with `group` and `step_logp`."""
    if priors["kinds"]:
        stated = {"priors": priors, "slopes": slopes, "times": dict(times or ())}
        with blaming(f"{section}.kinds"):
            stated = with_kinds(priors["kinds"], stated, trajectories, is_fitted=is_fitted)
        priors, slopes, times = stated["priors"], stated["slopes"], times and times.model_copy(update=stated["times"])
    bases = {}
    for name, parameter in stated_parameters(agent, priors, section).items():
        with blaming(f"{section}.{name}"):
            bases[name] = build_prior(name, priors[name], parameter.axis, trajectories)
            if parameter.is_integer:
                _require_within(bases[name].value, parameter)
    if strays := [name for name in slopes if slopes[name] and name not in bases]:
        raise InputError(f"slopes.{strays[0]}: give {strays[0]} a prior or a value under [{section}] too")
    by_parameter = {name: _build_slopes(name, slopes.get(name, {}), trajectories, is_fitted) for name in bases}
    step_logp, of_times = _build_times(times, trajectories) if times else (None, [])

    all_slopes = [slope for some in by_parameter.values() for slope in some]
    all_priors = [*bases.values(), *(slope.prior for slope in all_slopes), *of_times]
    keys = [*(prior.row for prior in all_priors if prior.row is not None), *(slope.x for slope in all_slopes)]
    # A group is the trajectories that agree on all of these, and its first stands for it.
    _, firsts, group = np.unique(np.array(keys) if keys else [[0]], axis=1, return_index=True, return_inverse=True)
    parameters = {name: _sloped(name, base, by_parameter[name], firsts) for name, base in bases.items()}
    return (
        parameters | _build_sds_of_effects(priors, section) | {"group": group if keys else None, STEP_LOGP: step_logp}
    )


def _build_sds_of_effects(priors: Mapping[str, Any], section: str) -> dict[str, Any]:
    """Leave out a kind whose sd is fixed at 0, so that a hypothesis can switch it off."""
    sds = {}
    for kind in EFFECTS:
        with blaming(f"{section}.{kind}"):
            if isinstance(priors[kind], dict) and "per" in priors[kind]:
                raise InputError("all trajectories share these effects, so their sd cannot be per anything")
            if priors[kind] not in (None, 0):
                sds[kind] = build_prior(sd_name(kind), priors[kind], None, ()).value
    return sds


def stated_parameters(agent: Agent, stated: Mapping[str, Any], section: str) -> dict[str, Parameter]:
    """Return the parameters that a section states, or must. Refuse one that the agent does not have."""
    own = agent.parameters
    if strays := [name for name in PARAMETERS if stated[name] is not None and name not in own]:
        raise InputError(f"{section}.{strays[0]}: under [planner] there is no depth or cue that has this parameter")
    return {name: each for name, each in own.items() if stated[name] is not None or each.is_always_stated}


def _require_within(prior: Any, parameter: Parameter) -> None:
    """Refuse a discrete prior that reaches past its parameter's ends, and so would be cut without a word."""
    for outside in (parameter.lowest - 1, parameter.highest + 1) if is_symbolic(prior) else ():
        if np.isfinite(pm.logp(prior, outside).eval(mode="FAST_COMPILE")).any():
            raise InputError(f"this prior allows {outside:g}, but it must be {parameter.support}; try DiscreteUniform")


def _build_slopes(
    name: str, stated: Mapping[str, Any], trajectories: Sequence[Trajectory], is_fitted: bool
) -> list[_Slope]:
    slopes = []
    for column, given in stated.items():
        with blaming(f"slopes.{name}.{column}"):
            x = by_trajectory(trajectories, column, must_vary=is_fitted)
            table = dict(given) if isinstance(given, dict) else given
            is_common = table.pop("common", False) if isinstance(table, dict) and "dist" in table else False
            if not isinstance(is_common, bool):
                raise InputError(f"common must be true or false, not {is_common!r}")
            axis = None if is_common else PARAMETERS[name].axis
            slopes.append(_Slope(build_prior(_slope_name(name, column), table, axis, trajectories), x, is_common))
    return slopes


def _slope_name(name: str, column: str) -> str:
    if "/" in column:
        raise InputError("a result cannot hold a name with a '/'; rename the column")
    return f"{name}_on_{column}"


def _sloped(name: str, base: Prior, slopes: Sequence[_Slope], firsts: Ints) -> Any:
    """Return a parameter for each group. Slopes add on the scale on which it has no bounds."""
    value = base.for_each(firsts)
    if not slopes:
        return value
    parameter = PARAMETERS[name]
    shift: Any = 0
    for prior, x, is_common in slopes:
        slope = pt.as_tensor(prior.for_each(firsts))
        if parameter.axis:
            shift += (slope[..., None] if is_common else slope) * x[firsts, None]
        else:
            shift += slope * x[firsts]
    value = pt.as_tensor(value).astype("float64")
    if parameter.highest == 1:
        return pt.sigmoid(pt.log(value) - pt.log1p(-value) + shift)
    return value * pt.exp(shift) if parameter.lowest == 0 else value + shift


def _build_times(times: TimesSection, trajectories: Sequence[Trajectory]) -> tuple[Any, list[Prior]]:
    with blaming("times"):
        observed = step_times(trajectories, times.column, times.cumulative)
        if np.isnan(observed).all():
            raise InputError(f"the column {times.column!r} holds no time")
        if times.mu is None:
            require_subjects(trajectories, "each subject has their own mean time")
    is_timed = ~np.isnan(observed)
    stated = {"mu": _default_mu(float(np.nanmean(np.log(observed))), trajectories)} | _TIME_PRIORS
    priors, slopes = {}, {}
    for key, default in stated.items():
        with blaming(f"times.{key}"):
            given = getattr(times, key)
            priors[key] = build_prior(f"{TIME}_{key}", default if given is None else given, None, trajectories)
    for column, given in (_TIME_SLOPES | times.slopes).items():
        with blaming(f"times.slopes.{column}"):
            if column not in _TIME_SLOPES:
                require_varying(by_step(trajectories, column, is_timed)[is_timed], column)
            slopes[column] = build_prior(_slope_name(TIME, column), given, None, trajectories)

    each = np.arange(len(trajectories))
    values = {key: prior.for_each(each) for key, prior in priors.items()}
    on_columns = {column: prior.for_each(each) for column, prior in slopes.items()}
    with blaming("times"):
        step_logp = lognormal_times(
            trajectories, times.column, **values, slopes=on_columns, cumulative=times.cumulative
        )
    return step_logp, [*priors.values(), *slopes.values()]


def _default_mu(typical: float, trajectories: Sequence[Trajectory]) -> dict[str, Any]:
    """Centre on the data, so that their unit does not matter. Subjects each get their own pace."""
    shared = {"dist": "Normal", "mu": typical, "sigma": 1}
    if len({trajectory.subject for trajectory in trajectories}) < 2:
        return shared
    return {"dist": "Normal", "per": "subject", "mu": shared, "sigma": {"dist": "HalfNormal", "sigma": 0.5}}
