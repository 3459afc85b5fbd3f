"""The random variable, its likelihood and its gradient as PyTensor Ops.

Each Op holds a `Process`, which does the work, and takes that process's handle as an input. So the code that Numba
compiles for them is the same for every model, and is cached.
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
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.link.numba.dispatch.compile_ops import numba_deepcopy
from pytensor.tensor.random.op import RNGConsumerOp

from bihrl.model.agents.inputs import CUE_VALUES, FIRST_CUE_VALUE, STEP_LOGP
from bihrl.model.distributions.process import Labelling, Process, process_at
from bihrl.model.kernels.rows import FIELDS, Rows
from bihrl.model.support.arrays import Floats, Ints

_FILE_HASH = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


class PlannerRV(MeasurableOp, RNGConsumerOp, Op):
    """A random table of rows. Its inputs are a generator, the handle, and then the parameters of `process.shapes`.

    `keywords` are the other arguments of `HierarchicalPlanner` that it was built with.
    """

    __props__ = ("process",)
    name = "hierarchical_planner"
    _print_name = ("HierarchicalPlanner", "\\operatorname{HierarchicalPlanner}")
    default_output = 1
    ndim_supp = 2

    def __init__(self, process: Process, labelling: Labelling, keywords: dict[str, Any]) -> None:
        self.process = process
        self.labelling = labelling
        self.keywords = keywords

    def __str__(self) -> str:
        return self.name

    def make_node(self, *inputs: Any) -> Apply:
        """Return the next generator, and the table."""
        return Apply(self, inputs, [inputs[0].type(), pt.tensor(dtype="int32", shape=(None, len(FIELDS)))])

    def update(self, node: Apply) -> dict[Variable, Variable]:
        """Tell PyMC how the generator moves on."""
        return {node.inputs[0]: node.outputs[0]}

    def dist_params(self, node: Apply) -> Sequence[Variable]:
        """Return the parameters."""
        return node.inputs[2:]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Draw without compiling the graph."""
        rng, _, *parameters = inputs
        output_storage[0][0] = rng = deepcopy(rng)
        output_storage[1][0] = self.process.draw(rng, parameters)


class LogLikelihood(Op):
    """Soft value iteration and the sum over segmentations: from the handle, rows and `Inputs` to the scores."""

    __props__ = ("process",)

    def __init__(self, process: Process) -> None:
        self.process = process

    def make_node(self, *inputs: Any) -> Apply:
        """Return a vector."""
        return Apply(self, inputs, [pt.dvector()])

    def infer_shape(self, node: Apply, input_shapes: Sequence[Any]) -> list[Any]:
        """Give the number of trajectories."""
        return [(len(self.process.horizons),)]

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Evaluate without compiling the graph."""
        output_storage[0][0] = self.process.log_likelihood(inputs[1], inputs[2:])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """Say that the handle and the rows have no gradient."""
        return [[False], [False], *([True] for _ in node.inputs[2:])]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """Return the gradients in the `Inputs`."""
        handle, rows, *tables = inputs
        rest: Any = Gradient(self.process)(handle, cotangents[0], rows, *tables)
        gradients = []
        for table in tables:
            gradients.append(rest[: table.size].reshape(table.shape))
            rest = rest[table.size :]
        return [disconnected_type(), disconnected_type(), *gradients]


class Gradient(Op):
    """From the handle, weights by trajectory, rows and `Inputs` to the gradients of the weighted scores in those."""

    __props__ = ("process",)

    def __init__(self, process: Process) -> None:
        self.process = process

    def make_node(self, *inputs: Any) -> Apply:
        """Return a vector, with the gradients end to end."""
        return Apply(self, inputs, [pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        """Evaluate without compiling the graph."""
        output_storage[0][0] = self.process.gradient(inputs[1], inputs[2], inputs[3:])


def parameters_of(planner: Variable) -> dict[str, Variable]:
    """Return the parameters that a planner has, as they stand in its graph."""
    op = planner.owner.op
    return dict(zip(op.process.shapes, op.dist_params(planner.owner), strict=True))


def settings_of(planner: Variable) -> pt.TensorVariable:
    """Return a planner's settings, [group, parameter]."""
    return inputs_of(planner)[0]


def inputs_of(planner: Variable) -> list[pt.TensorVariable]:
    """Return the fields of `Inputs` that a planner has."""
    return _as_inputs(planner.owner.op.process, list(parameters_of(planner).values()))


def _as_inputs(process: Process, parameters: Sequence[Any]) -> list[pt.TensorVariable]:
    # The kernels do not check bounds, so the shapes are checked on every call.
    given = {
        name: pt.specify_shape(parameter, shape).astype("float64")
        for (name, shape), parameter in zip(process.shapes.items(), parameters, strict=True)
    }
    parts = []
    for name, parameter in process.design.agent.parameters.items():
        tensor = given[name] if name in given else pt.constant(parameter.default, dtype="float64")
        parts.append(pt.atleast_2d(tensor if parameter.axis else tensor[..., None]))
    n_groups = max(part.type.shape[0] for part in parts)
    by_step = [given[STEP_LOGP]] if STEP_LOGP in given else []
    if CUE_VALUES in given:
        no_densities = pt.zeros((FIRST_CUE_VALUE, process.shapes[CUE_VALUES][0]))
        by_step = [pt.concatenate([given.get(STEP_LOGP, no_densities), given[CUE_VALUES].T])]
    if by_step and process.group is not None:  # so that a change in one group's steps scores no other
        n_groups = max(n_groups, int(process.group.max(initial=0)) + 1)
    settings = pt.concatenate([pt.broadcast_to(part, (n_groups, part.type.shape[1])) for part in parts], axis=1)
    return [settings, *by_step]


@_logprob.register(PlannerRV)
def _planner_logp(op: PlannerRV, values: Sequence[Variable], _rng: Any, handle: Any, *parameters: Any, **_: Any) -> Any:
    rows = pt.specify_shape(values[0], (None, len(FIELDS)))
    return LogLikelihood(op.process)(handle, rows, *_as_inputs(op.process, parameters))


def _draw(handle: Ints, rng: np.random.Generator, parameters: Sequence[Any]) -> Rows:
    return process_at(handle).draw(rng, parameters)


def _log_likelihood(handle: Ints, rows: Rows, inputs: Sequence[Floats]) -> Floats:
    return process_at(handle).log_likelihood(rows, inputs)


def _gradient(handle: Ints, weights: Floats, rows: Rows, inputs: Sequence[Floats]) -> Floats:
    return process_at(handle).gradient(weights, rows, inputs)


def _cache_key(op: Op) -> str:
    return hashlib.sha256(f"{type(op).__name__} {_FILE_HASH}".encode()).hexdigest()


@register_funcify_and_cache_key(PlannerRV)
def _planner_rv_in_numba(op: PlannerRV, **_: Any) -> tuple[Callable[..., Any], str]:
    @numba_njit
    def planner_rv(rng: Any, handle: Ints, *parameters: Any) -> Any:
        rng = numba_deepcopy(rng)
        with numba.objmode(rows="int32[:, ::1]"):
            rows = _draw(handle, rng, parameters)
        return rng, rows

    return planner_rv, _cache_key(op)


@register_funcify_and_cache_key(LogLikelihood)
def _log_likelihood_in_numba(op: LogLikelihood, **_: Any) -> tuple[Callable[..., Any], str]:
    @numba_njit
    def log_likelihood(handle: Ints, rows: Rows, *inputs: Floats) -> Floats:
        with numba.objmode(scores="float64[::1]"):
            scores = _log_likelihood(handle, rows, inputs)
        return scores  # noqa: RET504, as object mode cannot return

    return log_likelihood, _cache_key(op)


@register_funcify_and_cache_key(Gradient)
def _gradient_in_numba(op: Gradient, **_: Any) -> tuple[Callable[..., Any], str]:
    @numba_njit
    def log_likelihood_gradient(handle: Ints, weights: Floats, rows: Rows, *inputs: Floats) -> Floats:
        with numba.objmode(gradients="float64[::1]"):
            gradients = _gradient(handle, weights, rows, inputs)
        return gradients  # noqa: RET504

    return log_likelihood_gradient, _cache_key(op)
