"""The likelihood and the simulator as PyTensor Ops, each with a native Numba form.

Both take θ [group, feature], ω [group, option] and β [group], and then the arrays of `World` and of `Jobs`.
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
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.link.numba.dispatch.compile_ops import numba_deepcopy
from pytensor.tensor.random.op import RNGConsumerOp

from bihrl.model.failures import report_failure
from bihrl.model.kernels.compilation import SOURCE_HASH
from bihrl.model.kernels.forward import score
from bihrl.model.kernels.rollout import roll_out
from bihrl.model.kernels.support import INSIDE, OUTSIDE, locate
from bihrl.model.kernels.tables import FIELDS, Floats, Ints, Jobs, Rows, Solver, World
from bihrl.model.parameters import NOT_CONVERGED, ConvergenceError

_N_WORLD = len(World._fields)
_OUTSIDE_SUPPORT = "cannot simulate: beta and omega must be finite and not negative, so give them such priors"
# PyTensor keeps compiled graphs on disk under this key, and would otherwise go on running an old kernel.
_CACHE_KEY = int(hashlib.sha256(SOURCE_HASH.encode() + Path(__file__).read_bytes()).hexdigest()[:12], 16)


class LogLikelihood(Op):
    """Each trajectory's log-likelihood, from a table of rows. Where there is none, it is −inf."""

    __props__ = ("solver",)

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def make_node(self, *inputs: Any) -> Apply:
        """Take the rows, then θ, ω, β and the tables."""
        return Apply(self, inputs, [pt.dvector()])

    def infer_shape(self, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:
        """Give the length of `Jobs.first_state`, which comes last."""
        return [input_shapes[-1]]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Evaluate without compiling the graph."""
        rows, theta, omega, beta, *tables = inputs
        output_storage[0][0], failed = _score_or_reject(rows, theta, omega, beta, tuple(tables), self.solver)
        if failed:
            report_failure()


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
        """Take a generator and the horizons, then θ, ω, β and the tables."""
        return Apply(self, inputs, [inputs[0].type(), pt.tensor(dtype="int32", shape=(None, len(FIELDS)))])

    def update(self, node: Apply) -> dict[Variable, Variable]:
        """Tell PyMC how the generator moves on."""
        return {node.inputs[0]: node.outputs[0]}

    def dist_params(self, node: Apply) -> Sequence[Variable]:
        """Return θ, ω and β."""
        return node.inputs[2:5]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Draw without compiling the graph."""
        rng, horizon, theta, omega, beta, *tables = inputs
        output_storage[0][0] = rng = deepcopy(rng)
        output_storage[1][0] = _draw(rng, horizon, theta, omega, beta, tuple(tables), self.solver)


@_logprob.register(PlannerRV)
def _planner_logp(op: PlannerRV, values: Sequence[Variable], _rng: Any, _horizon: Any, *inputs: Any, **_: Any) -> Any:
    return LogLikelihood(op.solver)(pt.specify_shape(values[0], (None, len(FIELDS))), *inputs)


# The copies below hand the kernels one kind of array, contiguous and writable, so that each compiles once.
@numba.extending.register_jitable
def _score_or_reject(
    rows: Rows, theta: Floats, omega: Floats, beta: Floats, tables: Any, solver: Solver
) -> tuple[Floats, bool]:
    world, jobs = World(*tables[:_N_WORLD]), Jobs(*tables[_N_WORLD:])
    theta, omega, beta = theta.copy(), omega.copy(), beta.copy()
    place = locate(jobs, theta, omega, beta, solver)
    if place != INSIDE:
        return np.full(len(jobs.first_state), -np.inf), place != OUTSIDE
    result, failed = score(world, jobs, rows.copy(), theta, omega, beta, solver), False
    for trajectory in range(len(result)):
        if np.isnan(result[trajectory]):  # some of PyMC's steps would accept a NaN
            result[trajectory], failed = -np.inf, True
    return result, failed


@numba.extending.register_jitable
def _draw(
    rng: np.random.Generator, horizon: Ints, theta: Floats, omega: Floats, beta: Floats, tables: Any, solver: Solver
) -> Rows:
    world, jobs = World(*tables[:_N_WORLD]), Jobs(*tables[_N_WORLD:])
    theta, omega, beta = theta.copy(), omega.copy(), beta.copy()
    if locate(jobs, theta, omega, beta, solver) != INSIDE:
        raise ValueError(_OUTSIDE_SUPPORT)
    rows, converged = roll_out(world, jobs, horizon, theta, omega, beta, solver, rng)
    if not converged:
        raise ConvergenceError(NOT_CONVERGED)
    return rows


@register_funcify_default_op_cache_key(LogLikelihood)
def _log_likelihood_in_numba(op: LogLikelihood, **_: Any) -> tuple[Callable[..., Any], int]:
    backup, tolerance, max_sweeps = op.solver

    @numba_njit
    def log_likelihood(rows: Rows, theta: Floats, omega: Floats, beta: Floats, *tables: Any) -> Floats:
        result, failed = _score_or_reject(rows, theta, omega, beta, tables, Solver(backup, tolerance, max_sweeps))
        if failed:
            with numba.objmode():
                report_failure()
        return result

    return log_likelihood, _CACHE_KEY


@register_funcify_default_op_cache_key(PlannerRV)
def _planner_rv_in_numba(op: PlannerRV, **_: Any) -> tuple[Callable[..., Any], int]:
    backup, tolerance, max_sweeps = op.solver

    @numba_njit
    def planner_rv(rng: Any, horizon: Ints, theta: Floats, omega: Floats, beta: Floats, *tables: Any) -> Any:
        rng = numba_deepcopy(rng)
        return rng, _draw(rng, horizon, theta, omega, beta, tables, Solver(backup, tolerance, max_sweeps))

    return planner_rv, _CACHE_KEY
