"""Trajectories as the observed variable of a PyMC model."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from bihrl.model.agents.design import Design
from bihrl.model.agents.habits import as_repeats
from bihrl.model.agents.inputs import STEP_LOGP, as_step_logp, require_steps
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.agents.settings import (
    Backup,
    Repeats,
    as_group,
    as_parameter,
    as_solver,
    require_groups,
)
from bihrl.model.agents.simulation import SimulatedTrajectory, as_simulated, same_horizon
from bihrl.model.data.files import TrajectoryList
from bihrl.model.data.trajectories import Encoded, Trajectory, as_trajectories, encode, fingerprint
from bihrl.model.distributions.coefficients import split_coefficients
from bihrl.model.distributions.ops import PlannerRV
from bihrl.model.distributions.process import Labelling, Process
from bihrl.model.distributions.tensors import is_symbolic, labelled_tensor, shape_of
from bihrl.model.io.weights import require_last_axis
from bihrl.model.kernels.rows import FIELDS, STATE
from bihrl.model.kernels.tables import Solver
from bihrl.model.solvers.planner import MAX_SWEEPS, TOLERANCE
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.parameters import COEFFICIENTS, PARAMETERS, UNFORESEEN
from bihrl.model.worlds.tasks import Worlds

_SAME_BY_CHANCE = 0.2  # the share of two data sets that may have both their names and their paths in common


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
    backtracking: Any = None,
    repeats: Repeats = "previous",
    step_logp: Any = None,
    horizon: int | None = None,
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
) -> pt.TensorVariable:
    """Add trajectories to the current PyMC model, as the behaviour of a planner with options.

    Its log-likelihood has one entry per trajectory, and an exact gradient in every real parameter, except that an
    option whose weight is exactly 0 is off, and its slope is given as 0. Its predictive draws are tables, which
    `predicted_trajectories` turns back into trajectories.

    Parameters
    ----------
    name : str
    mdp, options
        As in `log_likelihood`. The parameters of `Option.learned` may be PyMC expressions here.
    beta : constant or PyMC expression, shape () or (group,)
    observed : sequence of Trajectory
    theta : constant or PyMC expression, shape (feature,) or (group, feature), optional
    omega : constant or PyMC expression, shape (option,) or (group, option), optional
        The defaults are those of `plan`. A negative ω or β has probability 0.
    group : array of int, shape (trajectory,), optional
        Each trajectory's row in those parameters that have a group axis.
    perseveration, lapse, backtracking : constant or PyMC expression, shape () or (group,), optional
    repeats : {"previous", "state"}
        As in `log_likelihood`.
    step_logp : constant or PyMC expression, shape (2, step), optional
        As in `log_likelihood`; `lognormal_times` makes one. Predictive draws are of the choices alone.
    backup, tolerance, max_sweeps
        As in `plan`. A point at which planning does not converge is rejected, with a `ConvergenceWarning`.
    horizon : int, optional
        The most steps in a predictive draw, which starts where an observed trajectory did. By default, one that ended
        in a terminal state allows four times its own steps and at least 100, and any other exactly its own.

    Returns
    -------
    TensorVariable
    """
    parameters = {
        "theta": theta,
        "omega": omega,
        "beta": beta,
        "perseveration": perseveration,
        "lapse": lapse,
        "backtracking": backtracking,
    }
    model = pm.modelcontext(None)
    problem = Problem(mdp, options)
    solver = as_solver(backup, tolerance, max_sweeps)
    trajectories = as_trajectories(observed, "observed")
    encoded = encode(problem, trajectories)
    groups = as_group(group, len(trajectories))
    memory = as_repeats(repeats, parameters, problem, encoded, trajectories)
    tensors = {
        parameter: _as_tensor(parameter, given, problem, solver)
        for parameter, given in parameters.items()
        if given is not None or parameter not in UNFORESEEN
    }
    shapes = _checked_shapes(tensors, problem, groups)
    if split := split_coefficients(problem):
        problem = Problem(mdp, split[0])
        tensors[COEFFICIENTS] = split[1]
        shapes[COEFFICIENTS] = (problem.n_coefficients,)
    if step_logp is not None:
        tensors[STEP_LOGP] = _as_densities(step_logp, len(encoded.decisions))
        shapes[STEP_LOGP] = (2, len(encoded.decisions))
    _warn_if_only_product_is_identified(model, problem, tensors["theta"], tensors["beta"])
    _warn_of_unused_endings(problem, trajectories)
    _warn_of_data_used_twice(problem, trajectories)
    horizons = _default_horizons(problem, encoded) if horizon is None else same_horizon(horizon, len(trajectories))

    process = Process(Design(problem, solver, encoded.starts, groups, memory), horizons, shapes, groups)
    left_out = dict(vars(observed)) if isinstance(observed, TrajectoryList) else {}
    choices = {
        "backup": backup,
        "repeats": repeats,
        "horizon": horizon,
        "tolerance": tolerance,
        "max_sweeps": max_sweeps,
    }
    op = PlannerRV(process, Labelling(trajectories, encoded, left_out), choices)
    rv: Any = op(pt.random.shared_rng(seed=None), pytensor.shared(np.array([process.handle])), *tensors.values())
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
    op = variable.owner.op if variable.owner else None
    if not isinstance(op, PlannerRV):
        raise InputError(f"{variable} is not a HierarchicalPlanner")
    rows = np.asarray(draw)
    if rows.shape[1:] != (len(FIELDS),):
        raise InputError(
            f"draw must be one table of shape (row, {len(FIELDS)}), not {rows.shape}; select a single draw"
        )
    return as_simulated(op.process.design.problem, op.labelling.trajectories, rows)


def _as_tensor(name: str, given: Any, problem: Problem, solver: Solver) -> pt.TensorVariable:
    """Check a constant parameter, or take a symbolic one as it is."""
    if not is_symbolic(given) or isinstance(given, Mapping):
        return pt.as_tensor_variable(as_parameter(name, given, problem, solver))
    axis = PARAMETERS[name].axis
    return labelled_tensor(name, given, axis, problem.labels[axis] if axis else ())


def _as_densities(given: Any, n_steps: int) -> pt.TensorVariable:
    tensor = pt.as_tensor_variable(given if is_symbolic(given) else as_step_logp(given, n_steps))
    require_steps(shape_of(tensor), n_steps)
    return tensor


def _checked_shapes(
    tensors: dict[str, pt.TensorVariable], problem: Problem, group: Ints | None
) -> dict[str, tuple[int, ...]]:
    """Return each parameter's shape, which is its own axis if it has one, after at most one axis of groups."""
    shapes = {}
    n_groups = set()
    for name, tensor in tensors.items():
        leading = shapes[name] = shape = shape_of(tensor)
        if axis := PARAMETERS[name].axis:
            require_last_axis(shape, name, axis, len(problem.labels[axis]))
            leading = shape[:-1]
        if len(leading) > (0 if group is None else 1):
            raise InputError(
                f"{name} has the shape {shape}; it can have one leading axis, of groups, if group is given"
            )
        if leading and group is not None:
            require_groups(leading[0], name, group)
            n_groups.add(leading[0])
    if len(sizes := sorted(n_groups - {1}, reverse=True)) > 1:
        raise InputError(f"one parameter has {sizes[0]} groups and another {sizes[1]}; they must agree")
    return shapes


def _warn_if_only_product_is_identified(model: pm.Model, problem: Problem, theta: Variable, beta: Variable) -> None:
    def is_free_and_real(tensor: Variable) -> bool:
        sources = set(ancestors([tensor], model.free_RVs)) & {*model.free_RVs}
        return any(rv.type.dtype.startswith("float") for rv in sources)

    has_base_reward = problem.tables.choices.base_reward.any() or problem.tables.tasks["goal_value"].any()
    if not has_base_reward and is_free_and_real(theta) and is_free_and_real(beta):
        warnings.warn(
            "beta and a real-valued theta are both free and the world has no base reward, so only their product is "
            "identified; fix beta, or fix one reward as the base",
            stacklevel=3,
        )


def _warn_of_unused_endings(problem: Problem, trajectories: Sequence[Trajectory]) -> None:
    """Where every trip has a goal, a terminal state elsewhere is most likely a dead end, and now a free way out."""
    if not trajectories or any(trajectory.goal is None for trajectory in trajectories):
        return
    used = {state for trajectory in trajectories for state in (trajectory.goal, trajectory.states[-1])}
    networks = [base for base in problem.bases if not base.layout.is_grid]
    entered = [base.terminal & (base.graph.sum(axis=0) > 0) for base in networks]
    endings = [
        base.states[state] for base, marks in zip(networks, entered, strict=True) for state in np.flatnonzero(marks)
    ]
    if unused := [state for state in endings if state not in used]:
        warnings.warn(
            f"trips can end in the terminal state {unused[0]!r} whatever their goal, but none does. If it is only a "
            "dead end, do not mark it as terminal: the planner avoids dead ends by itself",
            stacklevel=3,
        )


def _warn_of_data_used_twice(problem: Problem, trajectories: Sequence[Trajectory]) -> None:
    sources = {option._found_in for options in set(problem.options) for option in options}
    if not (used := frozenset().union(*sources)):
        return
    n_used = sum(fingerprint(trajectory) in used for trajectory in trajectories)
    if n_used > _SAME_BY_CHANCE * min(len(trajectories), len(used)):
        warnings.warn(
            f"{n_used:,} of these {len(trajectories):,} trajectories are those in which the skills were discovered, "
            "so a fit or a comparison will flatter the skills; test them on other data",
            stacklevel=3,
        )


def _default_horizons(problem: Problem, encoded: Encoded) -> Ints:
    n_steps = np.diff(encoded.row_start) - 1
    last_state = encoded.rows[encoded.row_start[1:] - 1, STATE]
    task = problem.tables.tasks[encoded.task]
    has_ended = problem.tables.is_terminal[task["state_start"] + last_state] | (last_state == task["goal"])
    return np.where(has_ended, np.maximum(4 * n_steps, 100), n_steps)
