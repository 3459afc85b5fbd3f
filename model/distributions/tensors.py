"""Users' PyMC expressions, as plain tensors."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import Variable
from pytensor.xtensor.type import XTensorVariable

from bihrl.model.io.labels import Labels, coordinate, unknown
from bihrl.model.support.errors import InputError


def variables_in(given: Any) -> list[Variable]:
    """Return the expressions in a value, which may be a list, a tuple or a mapping."""
    if isinstance(given, Variable):
        return [given]
    parts = given.values() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else ()
    return [variable for part in parts for variable in variables_in(part)]


def is_symbolic(given: Any) -> bool:
    """Say whether a value holds any expression."""
    return bool(variables_in(given))


def is_distribution(given: Any) -> bool:
    """Say whether a value is a random variable, in a model or from ``.dist()``."""
    return isinstance(given, Variable) and given.owner is not None and isinstance(given.owner.op, MeasurableOp)


def as_plain(variable: Any) -> Any:
    """Return a tensor without the names that ``pymc.dims`` gives its axes."""
    return variable.values if isinstance(variable, XTensorVariable) else variable


def shape_of(variable: Any) -> tuple[int, ...]:
    """Return the shape that a variable has now."""
    static = variable.type.shape
    return tuple(as_plain(variable).shape.eval(mode="FAST_COMPILE").tolist() if None in static else static)


def labelled_tensor(name: str, given: Any, axis: str | None, labels: Labels) -> pt.TensorVariable:
    """Take an expression of the current model. If there is an `axis`, its last must have these labels in order.

    It may also be a mapping by label, in which those that are left out have 0.
    """
    if axis and isinstance(given, Mapping):
        if strays := [label for label in given if label not in labels]:
            raise InputError(f"{name}: {unknown(axis, strays[0], labels)}")
        entries = [pt.as_tensor(given.get(label, 0.0)).astype("float64") for label in labels]
        return pt.stack(pt.broadcast_arrays(*entries), axis=-1)
    model = pm.modelcontext(None)
    dims = model.named_vars_to_dims.get(given.name) if isinstance(given, Variable) else None
    if isinstance(given, XTensorVariable):
        given = given.transpose(..., axis) if axis and axis in given.type.dims else given
        dims = given.type.dims
        given = given.values
    if axis and dims:
        # Coordinates in another order would put the right numbers under the wrong names.
        named, expected = list(model.coords.get(dims[-1]) or ()), coordinate(labels)
        if named != expected and set(named) == set(expected):
            raise InputError(
                f"{given.name or name} lists the {axis}s in another order than the planner; use bihrl.coords"
            )
    return pt.as_tensor_variable(given)
