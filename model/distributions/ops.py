"""The likelihood, its gradient and the simulator as PyTensor Ops, each with a native Numba form.

All take the table of settings [group, parameter], and then the arrays of `World` and of `Jobs`.
"""

import hashlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp, _logprob
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.link.numba.dispatch.compile_ops import numba_deepcopy
from pytensor.tensor.random.op import RNGConsumerOp

from bihrl.model.kernels.compilation import SOURCE_HASH
from bihrl.model.kernels.gradient import gradient
from bihrl.model.kernels.rollout import roll_out
from bihrl.model.kernels.scores import read_steps, score
from bihrl.model.kernels.support import INSIDE, OUTSIDE, locate
from bihrl.model.kernels.tables import ABSENT, FIELDS, TRAJECTORY, Jobs, Rows, Solver, World
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.failures import NOT_CONVERGED, ConvergenceError, report_failure

_N_WORLD = len(World._fields)
_OUTSIDE_SUPPORT = (
    "cannot simulate: beta and omega must be finite and not negative, and lapse a probability, so give them such priors"
)
# PyTensor keeps compiled graphs on disk under this key, and would otherwise go on running an old kernel.
_CACHE_KEY = int(hashlib.sha256(SOURCE_HASH.encode() + Path(__file__).read_bytes()).hexdigest()[:12], 16)


class LogLikelihood(Op):
    """Each trajectory's log-likelihood, from a table of rows. Where there is none, it is −inf."""

    __props__ = ("solver",)

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def make_node(self, *inputs: Any) -> Apply:
        """Take the rows, then the settings and the tables."""
        return Apply(self, inputs, [pt.dvector()])

    def infer_shape(self, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:
        """Give the length of `Jobs.first_state`, which comes last."""
        return [input_shapes[-1]]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Evaluate without compiling the graph."""
        rows, settings, *tables = inputs
        output_storage[0][0], failed = _score_or_reject(rows, settings, tuple(tables), self.solver)
        if failed:
            report_failure()

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Say that only the settings have a slope."""
        return [[number == 1] for number in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """Return the slope in the settings."""
        slope = Gradient(self.solver)(cotangents[0], *inputs)
        return [slope if number == 1 else disconnected_type() for number in range(len(inputs))]


class Gradient(Op):
    """The slope, in the settings, of a weighted sum of log-likelihoods. Outside the support it is 0."""

    __props__ = ("solver",)

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def make_node(self, *inputs: Any) -> Apply:
        """Take the weights, and then the inputs of `LogLikelihood`."""
        return Apply(self, inputs, [inputs[2].type()])

    def infer_shape(self, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:
        """Give the shape of the settings."""
        return [input_shapes[2]]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Evaluate without compiling the graph."""
        weights, rows, settings, *tables = inputs
        output_storage[0][0] = _slope(weights, rows, settings, tuple(tables), self.solver)


class PlannerRV(MeasurableOp, RNGConsumerOp, Op):
    """A random table of rows: all trajectories end to end, and then unused rows up to a fixed size."""

    __props__ = ("solver",)
    name = "hierarchical_planner"
    _print_name = ("HierarchicalPlanner", "\\operatorname{HierarchicalPlanner}")
    default_output = 1
    ndim_supp = 2

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def make_node(self, *inputs: Any) -> Apply:
        """Take a generator and the horizons, then the settings and the tables."""
        return Apply(self, inputs, [inputs[0].type(), pt.tensor(dtype="int32", shape=(None, len(FIELDS)))])

    def update(self, node: Apply) -> dict[Variable, Variable]:
        """Tell PyMC how the generator moves on."""
        return {node.inputs[0]: node.outputs[0]}

    def dist_params(self, node: Apply) -> Sequence[Variable]:
        """Return the settings."""
        return node.inputs[2:3]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Draw without compiling the graph."""
        rng, horizon, settings, *tables = inputs
        output_storage[0][0] = rng = deepcopy(rng)
        output_storage[1][0] = _draw(rng, horizon, settings, tuple(tables), self.solver)


@_logprob.register(PlannerRV)
def _planner_logp(op: PlannerRV, values: Sequence[Variable], _rng: Any, _horizon: Any, *inputs: Any, **_: Any) -> Any:
    return LogLikelihood(op.solver)(pt.specify_shape(values[0], (None, len(FIELDS))), *inputs)


@numba.extending.register_jitable
def _unpack(settings: Floats, tables: Any, solver: Solver) -> tuple[World, Jobs, Floats, int]:
    # Copies hand the kernels one kind of array, contiguous and writable, so that each compiles once.
    world, jobs, own = World(*tables[:_N_WORLD]), Jobs(*tables[_N_WORLD:]), settings.copy()
    return world, jobs, own, locate(own, len(world.phase_start) - 1, solver.backup)


@numba.extending.register_jitable
def _score_or_reject(rows: Rows, given: Floats, tables: Any, solver: Solver) -> tuple[Floats, bool]:
    world, jobs, settings, place = _unpack(given, tables, solver)
    result, failed = np.full(len(jobs.job), -np.inf), False
    if place != INSIDE:
        return result, place != OUTSIDE
    steps = read_steps(world, jobs, rows.copy(), solver.repeats)
    scores = score(world, jobs, steps, np.expand_dims(settings, 0), solver, np.int64(0), len(jobs.group))
    for member, trajectory in enumerate(jobs.member):
        if np.isnan(scores[0, member]):  # some of PyMC's steps would accept a NaN
            failed = True
        else:
            result[trajectory] = scores[0, member]
    return result, failed


@numba.extending.register_jitable
def _slope(weights: Floats, rows: Rows, given: Floats, tables: Any, solver: Solver) -> Floats:
    world, jobs, settings, place = _unpack(given, tables, solver)
    if place != INSIDE:
        return np.zeros(settings.shape)
    return gradient(world, jobs, read_steps(world, jobs, rows.copy(), solver.repeats), settings, solver, weights.copy())


@numba.extending.register_jitable
def _draw(rng: np.random.Generator, horizon: Ints, given: Floats, tables: Any, solver: Solver) -> Rows:
    world, jobs, settings, place = _unpack(given, tables, solver)
    if place != INSIDE:
        raise ValueError(_OUTSIDE_SUPPORT)
    rows, converged = roll_out(world, jobs, horizon, settings, solver, rng)
    if not converged:
        raise ConvergenceError(NOT_CONVERGED)
    return rows


def draw_rows(
    world: World, jobs: Jobs, horizon: Ints, settings: Floats, solver: Solver, rng: np.random.Generator
) -> Rows:
    """Draw as `PlannerRV` does, outside any graph, and leave out the unused rows."""
    rows = _draw(rng, horizon, settings, (*world, *jobs), solver)
    return rows[rows[:, TRAJECTORY] != ABSENT]


@register_funcify_default_op_cache_key(LogLikelihood)
def _log_likelihood_in_numba(op: LogLikelihood, **_: Any) -> tuple[Callable[..., Any], int]:
    solver: Any = tuple(op.solver)

    @numba_njit
    def log_likelihood(rows: Rows, settings: Floats, *tables: Any) -> Floats:
        result, failed = _score_or_reject(rows, settings, tables, Solver(*solver))
        if failed:
            with numba.objmode():
                report_failure()
        return result

    return log_likelihood, _CACHE_KEY


@register_funcify_default_op_cache_key(Gradient)
def _gradient_in_numba(op: Gradient, **_: Any) -> tuple[Callable[..., Any], int]:
    solver: Any = tuple(op.solver)

    @numba_njit
    def log_likelihood_gradient(weights: Floats, rows: Rows, settings: Floats, *tables: Any) -> Floats:
        return _slope(weights, rows, settings, tables, Solver(*solver))

    return log_likelihood_gradient, _CACHE_KEY


@register_funcify_default_op_cache_key(PlannerRV)
def _planner_rv_in_numba(op: PlannerRV, **_: Any) -> tuple[Callable[..., Any], int]:
    solver: Any = tuple(op.solver)

    @numba_njit
    def planner_rv(rng: Any, horizon: Ints, settings: Floats, *tables: Any) -> Any:
        rng = numba_deepcopy(rng)
        return rng, _draw(rng, horizon, settings, tables, Solver(*solver))

    return planner_rv, _CACHE_KEY
