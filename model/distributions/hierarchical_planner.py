"""Trajectories as the observed variable of a PyMC model."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from bihrl.model.agent.parameters import (
    MAX_SWEEPS,
    TOLERANCE,
    Backup,
    Repeats,
    as_beta,
    as_group,
    as_lapse,
    as_omega,
    as_perseveration,
    as_solver,
    as_theta,
    require_groups,
    require_last_axis,
)
from bihrl.model.agent.perseveration import require_repeatable
from bihrl.model.agent.problem import Options, Tasks, Worlds
from bihrl.model.agent.scorer import Scorer
from bihrl.model.agent.simulation import SimulatedTrajectory, decode, same_horizon
from bihrl.model.data.files import TrajectoryList
from bihrl.model.data.trajectories import Encoded, Trajectory, as_trajectories, encode
from bihrl.model.distributions.ops import PlannerRV
from bihrl.model.kernels.tables import FIELDS, STATE, Jobs, Rows, Solver
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.labels import coordinate

# Each parameter of a planner, with its axis if it is a vector.
PARAMETERS = {"theta": "feature", "omega": "option", "beta": None, "perseveration": None, "lapse": None}


class Observation(NamedTuple):
    """What a `HierarchicalPlanner` was given, kept so that it can be scored directly and results can be labelled."""

    tasks: Tasks
    trajectories: tuple[Trajectory, ...]
    encoded: Encoded
    left_out: dict[str, int]  # by the reader
    jobs: Jobs
    solver: Solver
    horizons: Ints  # [trajectory]
    arguments: dict[str, Any]  # all but the name, from which to build it again

    def scorer(self, rows: Rows | None = None) -> Scorer:
        """Return the likelihood of the data, or of a draw of it, outside any graph."""
        return Scorer(self.tasks.world, self.jobs, self.encoded.rows if rows is None else rows, self.solver)


def HierarchicalPlanner(
    name: str,
    mdp: Worlds,
    options: Options = (),
    *,
    beta: Any,
    observed: Iterable[Trajectory],
    theta: Any = None,
    omega: Any = None,
    group: ArrayLike | None = None,
    backup: Backup = "boltzmann",
    perseveration: Any = None,
    lapse: Any = None,
    repeats: Repeats = "previous",
    horizon: int | None = None,
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
) -> pt.TensorVariable:
    """Add trajectories to the current PyMC model, as the behaviour of a planner with options.

    Its log-likelihood has one entry per trajectory, and an exact gradient in every real parameter. Its predictive draws
    are tables, which `predicted_trajectories` turns back into trajectories.

    Parameters
    ----------
    name : str
    mdp, options
        As in `log_likelihood`.
    beta : constant or PyMC expression, shape () or (group,)
    observed : sequence of Trajectory
    theta : constant or PyMC expression, shape (feature,) or (group, feature), optional
    omega : constant or PyMC expression, shape (option,) or (group, option), optional
        The defaults are those of `plan`. A negative ω or β has probability 0.
    group : array of int, shape (trajectory,), optional
        Each trajectory's row in those parameters that have a group axis.
    perseveration, lapse : constant or PyMC expression, shape () or (group,), optional
    repeats : {"previous", "state"}
        As in `log_likelihood`.
    backup, tolerance, max_sweeps
        As in `plan`. A point at which planning does not converge is rejected, with a `ConvergenceWarning`.
    horizon : int, optional
        The most steps in a predictive draw, which starts where its observed twin did. By default, a twin that ended in
        a terminal state allows four times its own steps and at least 100, and any other exactly its own.

    Returns
    -------
    TensorVariable
    """
    model = pm.modelcontext(None)
    tasks, solver = Tasks(mdp, options), as_solver(backup, tolerance, max_sweeps, repeats, perseveration)
    trajectories = as_trajectories(observed, "observed")
    encoded, groups = encode(tasks, trajectories), as_group(group, len(trajectories))
    require_repeatable(tasks, encoded, trajectories, solver)
    parameters = _as_tensors(
        model, tasks, solver, theta, omega, beta, perseveration, lapse, None if group is None else groups
    )
    _warn_if_only_product_is_identified(model, tasks, parameters[0], parameters[2])
    horizons = _default_horizons(tasks, encoded) if horizon is None else same_horizon(horizon, len(trajectories))

    # As constants, the tables would be compiled into every function that uses them.
    jobs = encoded.jobs(tasks, groups)
    horizon_input, *table_inputs = (pytensor.shared(array, borrow=True) for array in [horizons, *tasks.world, *jobs])
    rv: Any = PlannerRV(solver)(
        pt.random.shared_rng(seed=None), horizon_input, _side_by_side(parameters), *table_inputs
    )
    left_out = vars(observed) if isinstance(observed, TrajectoryList) else {}
    arguments = {
        "mdp": mdp,
        "options": dict(zip(tasks.names, tasks.options, strict=True)) if tasks.named else tasks.options[0],
        "observed": observed if isinstance(observed, TrajectoryList) else trajectories,
        **dict(zip(PARAMETERS, (theta, omega, beta, perseveration, lapse), strict=True)),
        **{"group": group, "backup": backup, "repeats": repeats, "horizon": horizon},
        **{"tolerance": tolerance, "max_sweeps": max_sweeps},
    }
    rv.tag.observation = Observation(tasks, trajectories, encoded, dict(left_out), jobs, solver, horizons, arguments)
    return model.register_rv(rv, name, observed=pytensor.shared(encoded.rows, shape=(None, len(FIELDS))))


def predicted_trajectories(variable: pt.TensorVariable, draw: ArrayLike) -> list[SimulatedTrajectory]:
    """Read one prior or posterior predictive draw of a `HierarchicalPlanner`.

    Parameters
    ----------
    variable : TensorVariable
        What `HierarchicalPlanner` returned, such as ``model["rides"]``.
    draw : array of int, shape (row, 6)
        For instance ``idata.posterior_predictive["rides"].sel(chain=0, draw=0)``.

    Returns
    -------
    list of SimulatedTrajectory
        One for each observed trajectory, in the same order.
    """
    observation, rows = observation_of(variable), np.asarray(draw)
    if observation is None:
        raise ValueError(f"{variable} is not a HierarchicalPlanner")
    if rows.shape[1:] != (len(FIELDS),):
        raise ValueError(
            f"draw must be one table of shape (row, {len(FIELDS)}), not {rows.shape}; select a single draw"
        )
    return decode(observation.tasks, observation.trajectories, rows)


def observation_of(variable: Variable) -> Observation | None:
    """Return what a `HierarchicalPlanner` was given, or None for any other variable."""
    return getattr(variable.tag, "observation", None)


def planners_of(model: pm.Model) -> dict[Any, Observation]:
    """Return a model's `HierarchicalPlanner` variables, each with what it was given."""
    return {rv: observation for rv in model.observed_RVs if (observation := observation_of(rv)) is not None}


def only_planner(model: pm.Model, caller: str) -> tuple[Any, Observation]:
    """Return the planner of a model that has one, and observes nothing else."""
    if len(planners := planners_of(model)) != 1 or len(model.observed_RVs) != 1:
        raise ValueError(f"{caller} needs a model whose only observed variable is a HierarchicalPlanner")
    return next(iter(planners.items()))


def settings_of(planner: Variable) -> Variable:
    """Return a planner's table of parameters, [group, parameter]."""
    return planner.owner.op.dist_params(planner.owner)[0]


def _side_by_side(parameters: list[pt.TensorVariable]) -> pt.TensorVariable:
    n_groups, *others = sorted({own.type.shape[0] or 1 for own in parameters}, reverse=True)
    if others and others[0] != 1:
        raise ValueError(f"one parameter has {n_groups} groups and another {others[0]}; they must agree")
    return pt.concatenate([pt.broadcast_to(own, (n_groups, own.type.shape[1])) for own in parameters], axis=1)


def _as_tensors(
    model: pm.Model,
    tasks: Tasks,
    solver: Solver,
    theta: Any,
    omega: Any,
    beta: Any,
    perseveration: Any,
    lapse: Any,
    group: Ints | None,
) -> list[pt.TensorVariable]:
    """Return θ, ω, β, κ and ε, each as [group, column]; one that is shared has a single row."""
    theta = theta if _is_symbolic(theta) else as_theta(theta, tasks)
    omega = omega if _is_symbolic(omega) else as_omega(omega, tasks)
    beta = beta if _is_symbolic(beta) else as_beta(beta, solver)
    perseveration = perseveration if _is_symbolic(perseveration) else as_perseveration(perseveration)
    lapse = lapse if _is_symbolic(lapse) else as_lapse(lapse)
    _require_same_order(model, theta, "feature", coordinate(tasks.feature_names))
    _require_same_order(model, omega, "option", coordinate(tasks.option_names))
    return [
        _with_group_axis(theta, "theta", group, {"feature": len(tasks.feature_names)}),
        _with_group_axis(omega, "omega", group, {"option": len(tasks.option_names)}),
        _with_group_axis(beta, "beta", group, {}),
        _with_group_axis(perseveration, "perseveration", group, {}),
        _with_group_axis(lapse, "lapse", group, {}),
    ]


def _is_symbolic(given: Any) -> bool:
    return isinstance(given, Variable) or (isinstance(given, list | tuple) and any(map(_is_symbolic, given)))


def _require_same_order(model: pm.Model, given: Any, axis: str, labels: list[Any]) -> None:
    """Refuse coordinates that would put the right numbers under the wrong names."""
    dims = model.named_vars_to_dims.get(given.name) if isinstance(given, Variable) else None
    named = list(model.coords.get(dims[-1]) or ()) if dims else []
    if named != labels and set(named) == set(labels):
        raise ValueError(f"{given.name} lists the {axis}s in another order than the planner; use bihrl.coords")


def _with_group_axis(given: Any, argument: str, group: Ints | None, last_axis: dict[str, int]) -> pt.TensorVariable:
    tensor = pt.as_tensor_variable(given).astype("float64")
    shape = tuple(tensor.shape.eval(mode="FAST_COMPILE").tolist())
    for axis, length in last_axis.items():
        require_last_axis(shape, argument, axis, length)
    leading = shape[: len(shape) - len(last_axis)]
    if len(leading) > (0 if group is None else 1):
        raise ValueError(
            f"{argument} has the shape {shape}; it can have one leading axis, of groups, if group is given"
        )
    if leading and group is not None:
        require_groups(leading[0], argument, group)
    # The kernels do not check bounds, so the shape is checked on every call.
    tensor = pt.specify_shape(tensor, shape)
    tensor = tensor if leading else tensor[None]
    return tensor if last_axis else tensor[:, None]


def _warn_if_only_product_is_identified(model: pm.Model, tasks: Tasks, theta: Variable, beta: Variable) -> None:
    def is_free_and_real(tensor: Variable) -> bool:
        return any(
            rv.type.dtype.startswith("float") for rv in set(ancestors([tensor], model.free_RVs)) & {*model.free_RVs}
        )

    base_reward: Floats = tasks.world.base_reward
    if not base_reward.any() and is_free_and_real(theta) and is_free_and_real(beta):
        warnings.warn(
            "beta and a real-valued theta are both free and the world has no base reward, so only their product is "
            "identified; fix beta, or fix one reward as the base",
            stacklevel=3,
        )


def _default_horizons(tasks: Tasks, encoded: Encoded) -> Ints:
    steps = np.diff(encoded.row_start) - 1
    last_state = tasks.state_offset[encoded.task] + encoded.rows[encoded.row_start[1:] - 1, STATE]
    ended = np.concatenate([mdp.terminal for mdp in tasks.mdps])[last_state]
    return np.where(ended, np.maximum(4 * steps, 100), steps)
