"""The time that each step takes, as evidence of where decisions fall."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bihrl.model.data.columns import by_step, step_times
from bihrl.model.data.trajectories import Trajectory, as_trajectories
from bihrl.model.distributions.tensors import shape_of
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError


def lognormal_times(
    trajectories: Iterable[Trajectory],
    column: str,
    *,
    mu: Any,
    first: Any,
    delta: Any,
    sigma: Any,
    slopes: Mapping[str, Any] | None = None,
    cumulative: bool | None = None,
) -> pt.TensorVariable:
    """Return the `step_logp` of a `HierarchicalPlanner` whose steps take log-normal times.

    At a decision, which is a primitive action or an option's first, log t ~ Normal(μ + slopes · x, σ). Inside an option
    the mean is δ less. Each parameter is a constant or a PyMC expression.

    Parameters
    ----------
    trajectories : sequence of Trajectory
    column : str
        The entry of each trajectory's `extra` that lists a time for each step, in any unit. A missing time is skipped.
    mu : shape () or (trajectory,)
        Give each subject their own: otherwise quick people who have options will pass for a δ.
    first : shape () or (trajectory,)
        Added on a first step, which is always a decision but also takes in the task.
    delta : shape () or (trajectory,)
        A decision takes exp δ times as long as a step inside an option.
    sigma : shape () or (trajectory,)
    slopes : mapping, optional
        A slope for each x: ``"back"``, which is 1 for a step that returns to the state just left; ``"number"``, the
        trajectory's number within its subject; or an entry of `extra`, with one number or one for each step.
    cumulative : bool, optional
        Whether the times are a running clock's, read at the end of each step or on reaching each state. If it is left
        out they are durations, and are refused if they only ever rise.

    Returns
    -------
    TensorVariable, shape (2, step)
    """
    trajectories = as_trajectories(trajectories, "trajectories")
    times = step_times(trajectories, column, cumulative)
    n_steps = [trajectory.n_steps for trajectory in trajectories]
    owner = np.repeat(np.arange(len(trajectories)), n_steps)
    is_first = np.diff(owner, prepend=-1) > 0
    is_timed = ~np.isnan(times)
    log_time = np.log(np.where(is_timed, times, 1))

    def spread(name: str, given: Any) -> Any:
        return _for_each_step(name, given, owner, len(trajectories))

    mean = spread("mu", mu) + spread("first", first) * is_first
    for name, slope in (slopes or {}).items():
        mean += spread(f"the slope on {name!r}", slope) * by_step(trajectories, name, is_timed)
    means = pt.stack([mean, mean - spread("delta", delta)])
    scale = spread("sigma", sigma)
    logp = -(((log_time - means) / scale) ** 2) / 2 - pt.log(scale) - (log_time + math.log(2 * math.pi) / 2)
    return pt.where(is_timed, pt.where(scale > 0, logp, -np.inf), 0.0)


def _for_each_step(name: str, given: Any, owner: Ints, n_trajectories: int) -> Any:
    tensor = pt.as_tensor_variable(given).astype("float64")
    shape = shape_of(tensor)
    if shape not in ((), (n_trajectories,)):
        raise InputError(
            f"{name} must be one number, or one for each of the {n_trajectories} trajectories, not {shape}"
        )
    return tensor[owner] if shape else tensor
