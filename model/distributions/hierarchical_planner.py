"""Trajectories as the observed variable of a PyMC model."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors

from bihrl.model.agents.acting.simulation import SimulatedTrajectory, as_simulated, same_horizon
from bihrl.model.agents.agent import Agent
from bihrl.model.agents.compiled import Backup, CompiledAgent, Repeats, as_group, require_groups
from bihrl.model.agents.design import design_for
from bihrl.model.agents.inputs import CUE_VALUES, STEP_LOGP, as_cue_values, as_step_logp, require_actions, require_steps
from bihrl.model.agents.parameters import COEFFICIENTS
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.data.files import TrajectoryList
from bihrl.model.data.trajectories import Encoded, Trajectory, as_trajectories, fingerprint
from bihrl.model.distributions.coefficients import split_coefficients
from bihrl.model.distributions.effects import add_effects
from bihrl.model.distributions.initial_point import start_where_there_are_values
from bihrl.model.distributions.ops import PlannerRV
from bihrl.model.distributions.process import Labelling, Process
from bihrl.model.distributions.tensors import is_symbolic, labelled_tensor, shape_of
from bihrl.model.io.weights import require_last_axis
from bihrl.model.kernels.rows import ABSENT, FIELDS, STATE
from bihrl.model.solvers.fixed_point import MAX_SWEEPS, TOLERANCE
from bihrl.model.support.arrays import Ints
from bihrl.model.support.errors import InputError
from bihrl.model.support.graphs import hops_from
from bihrl.model.worlds.effects import EFFECTS, LINK_EFFECTS, TURN_EFFECTS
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
    agent: Agent | None = None,
    group: ArrayLike | None = None,
    backup: Backup = "boltzmann",
    repeats: Repeats = "previous",
    history: Iterable[Trajectory] | None = None,
    step_logp: Any = None,
    cue_values: Any = None,
    link_effects: Any = None,
    turn_effects: Any = None,
    horizon: int | None = None,
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
    **parameters: Any,
) -> pt.TensorVariable:
    """Add trajectories to the current PyMC model, as the behaviour of a planner with options.

    Its log-likelihood has one entry per trajectory, and an exact gradient in every real parameter, except that an
    option whose weight is exactly 0 is off, and its gradient is given as 0. Its predictive draws are tables, which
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
    agent, repeats, history
        As in `log_likelihood`.
    step_logp : constant or PyMC expression, shape (2, step), optional
        As in `log_likelihood`; `lognormal_times` makes one. Predictive draws are of the choices alone.
    cue_values : constant or PyMC expression, shape (step, action), optional
        As in `log_likelihood`: the way in for your own model of learning. They belong to the observed steps, so there
        are then no predictive draws.
    link_effects, turn_effects : number, ``.dist()`` or PyMC expression, optional
        The standard deviation of an unobserved reward for each link (state, next), or for each turn (previous, state,
        next), which the agent foresees. The model gets the variables ``link_effects``, with the axis ``link``, and
        ``link_effects_sd``; and likewise for turns.
    backup, tolerance, max_sweeps
        As in `plan`. A point at which planning does not converge is rejected, with a `ConvergenceWarning`.
    horizon : int, optional
        The most steps in a predictive draw, which starts where an observed trajectory did. By default, one that ended
        in a terminal state allows four times its own steps and at least 100, and any other exactly its own. If only
        starts are observed, each allows four times the fewest steps to its end, and at least 100.
    **parameters : constants or PyMC expressions, with or without a leading axis of groups
        The others that `Agent` lists, such as ``lapse``, ``perseveration`` and ``backtracking``.

    Returns
    -------
    TensorVariable
    """
    model = pm.modelcontext(None)
    sds = {LINK_EFFECTS: link_effects, TURN_EFFECTS: turn_effects}
    if sds := {kind: sd for kind, sd in sds.items() if sd is not None}:
        mdp, theta = add_effects(mdp, theta, sds)
    parameters |= {"theta": theta, "omega": omega, "beta": beta.data if isinstance(beta, Constant) else beta}
    history = tuple(getattr(observed, "held_out", ()) if history is None else history)
    keywords: dict[str, Any] = {"agent": agent, "history": history, "backup": backup, "repeats": repeats}
    keywords |= {"tolerance": tolerance, "max_sweeps": max_sweeps}
    trajectories = as_trajectories(observed, "observed")
    options, coefficients = split_coefficients(Problem(mdp, options))
    given = parameters | {CUE_VALUES: cue_values}
    design, encoded = design_for(mdp, options, trajectories, given, group=group, **keywords)
    problem, groups = design.problem, as_group(group, len(trajectories))
    tensors = {
        name: _as_tensor(name, parameters.get(name), design.agent)
        for name, parameter in design.agent.parameters.items()
        if name != COEFFICIENTS and (parameters.get(name) is not None or parameter.is_always_stated)
    }
    shapes = _checked_shapes(tensors, design.agent, groups)
    design.note_what_varies(
        name for name, shape in shapes.items() if len(shape) > bool(design.agent.parameters[name].axis)
    )
    others = {COEFFICIENTS: coefficients, **_by_step(step_logp, cue_values, len(encoded.decisions), problem)}
    tensors |= {name: tensor for name, tensor in others.items() if tensor is not None}
    shapes |= {name: shape_of(tensor) for name, tensor in tensors.items() if name not in shapes}
    _warn_if_only_product_is_identified(model, problem, tensors["theta"], tensors["beta"])
    _refuse_draws_under_other_labels(design.agent)
    _warn_of_unused_endings(problem, trajectories)
    _warn_of_data_used_twice(problem, trajectories)
    horizons = _default_horizons(problem, encoded) if horizon is None else same_horizon(horizon, len(trajectories))

    process = Process(design, horizons, shapes, groups)
    left_out = dict(vars(observed)) if isinstance(observed, TrajectoryList) else {}
    op = PlannerRV(process, Labelling(trajectories, encoded, left_out), keywords | {"horizon": horizon})
    rv: Any = op(pt.random.shared_rng(seed=None), pytensor.shared(np.array([process.handle])), *tensors.values())
    start_where_there_are_values(model, rv, design)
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
    if len(rows) and (rows == ABSENT).all():
        raise InputError("this draw has no trajectories, because its rewards have no values; take another")
    return as_simulated(op.process.design.problem, op.labelling.trajectories, rows)


def _as_tensor(name: str, given: Any, agent: CompiledAgent) -> pt.TensorVariable:
    """Check a constant parameter, or take a symbolic one as it is."""
    if not is_symbolic(given):
        return pt.as_tensor_variable(agent.check(name, given))
    parameter = agent.parameters[name]
    tensor = labelled_tensor(name, given, parameter.axis, agent.labels[parameter.axis] if parameter.axis else ())
    if parameter.is_integer and not isinstance(tensor, Constant) and not tensor.dtype.startswith(("int", "uint")):
        raise InputError(f"{name} is a whole number, so it needs a discrete prior, and can have no slope")
    return tensor


def _by_step(step_logp: Any, cue_values: Any, n_steps: int, problem: Problem) -> dict[str, pt.TensorVariable]:
    tensors = {}
    if step_logp is not None:
        tensors[STEP_LOGP] = pt.as_tensor(step_logp if is_symbolic(step_logp) else as_step_logp(step_logp, n_steps))
        require_steps(shape_of(tensors[STEP_LOGP]), n_steps)
    if cue_values is not None:
        shape = n_steps, len(problem.action_labels)
        tensors[CUE_VALUES] = pt.as_tensor(cue_values if is_symbolic(cue_values) else as_cue_values(cue_values, *shape))
        require_actions(shape_of(tensors[CUE_VALUES]), *shape)
    return tensors


def _checked_shapes(
    tensors: dict[str, pt.TensorVariable], agent: CompiledAgent, group: Ints | None
) -> dict[str, tuple[int, ...]]:
    """Return each parameter's shape, which is its own axis if it has one, after at most one axis of groups."""
    shapes = {}
    n_groups = set()
    for name, tensor in tensors.items():
        leading = shapes[name] = shape = shape_of(tensor)
        if axis := agent.parameters[name].axis:
            require_last_axis(shape, name, axis, len(agent.labels[axis]))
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


def _refuse_draws_under_other_labels(agent: CompiledAgent) -> None:
    """PyMC applies a posterior by position, and only warns where its coordinates are not the model's."""
    axes = "|".join(sorted({*agent.labels, *EFFECTS.values()}))
    warnings.filterwarnings("error", rf".*implicitly frozen.*coords changed \([^)]*\b({axes})\b")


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
    if not len(encoded.decisions):
        to_end = {task: hops_from(problem.mdps[task].graph.T, problem.mdps[task].terminal) for task in {*encoded.task}}
        fewest = np.array([to_end[task][state] for task, state in zip(encoded.task, last_state, strict=True)])
        return np.maximum(4 * np.nan_to_num(fewest, posinf=0).astype(np.int64), 100)
    task = problem.tables.tasks[encoded.task]
    has_ended = problem.tables.is_terminal[task["state_start"] + last_state] | (last_state == task["goal"])
    return np.where(has_ended, np.maximum(4 * n_steps, 100), n_steps)
