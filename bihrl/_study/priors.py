"""One of a study file's priors, as a PyMC variable or a fixed value. Nothing in the file is run as code."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from bihrl._study.file import blaming
from bihrl.model.agents.agent import PARAMETERS
from bihrl.model.data.columns import groups_by
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.distributions.kinds import KIND, kinds_of
from bihrl.model.distributions.subset import Subset
from bihrl.model.io.labels import coordinate, unknown
from bihrl.model.support.arrays import Ints, as_floats
from bihrl.model.support.errors import InputError

_DEFAULT = "default"
_DISTRIBUTIONS: dict[str, Any] = {"Subset": Subset} | {
    name: candidate
    for name, candidate in vars(pm.distributions).items()
    if name in pm.distributions.__all__ and hasattr(candidate, "dist")
}


class Prior(NamedTuple):
    """A PyMC variable or a fixed value, with a leading axis if it is `per` some column."""

    value: Any
    row: Ints | None  # [trajectory], each one's place on that axis
    kinds: Any = None  # each subject's kind, if that axis is the kind; `row` is then the subject

    def for_each(self, trajectories: Ints) -> Any:
        """Return its value for each of some trajectories, or the one value that all share."""
        value = self.value if self.kinds is None else self.value[self.kinds]
        if self.row is None or np.array_equal(self.row[trajectories], np.arange(self.row.max() + 1)):
            return value
        return value[self.row[trajectories]]


def build_prior(name: str, given: Any, axis: str | None, trajectories: Sequence[Trajectory]) -> Prior:
    """Add one key's prior to the current model. `axis` is the dimension of a vector."""
    is_per = isinstance(given, dict) and "dist" in given and "per" in given
    kinds = _subjects_kinds() if is_per and given["per"] == KIND else None
    row = _add_column(given["per"] if kinds is None else "subject", trajectories) if is_per else None
    return Prior(_as_parameter(name, given, axis), row, kinds)


def _subjects_kinds() -> Any:
    model = pm.modelcontext(None)
    return model[kinds.assignment] if (kinds := kinds_of(model)) else None


def _add_column(column: Any, trajectories: Sequence[Trajectory]) -> Ints:
    """Make a dimension of a column's values, and return each trajectory's place on it."""
    if not isinstance(column, str):
        raise InputError(f"per: must be the name of a column, not {column!r}")
    if (
        column in (*PARAMETERS, *(parameter.axis for parameter in PARAMETERS.values()), "chain", "draw")
        or "/" in column
    ):
        raise InputError(f"per: a result cannot have an axis called {column!r}; rename the column")
    with blaming("per"):
        values, row = groups_by(trajectories, column)
    pm.modelcontext(None).add_coord(column, coordinate(values))
    return row


def _as_parameter(name: str, given: Any, axis: str | None) -> Any:
    """Add a prior, or return a fixed value. `axis` is the dimension of a vector parameter."""
    labels = _labels_on(axis)
    if not isinstance(given, dict) or ("dist" not in given and given.keys() & set(map(str, labels))):
        return as_fixed(given, axis, labels)
    if axis and not labels:
        raise InputError(f"the study has no {axis}, so leave this key out")
    table = {key: value for key, value in given.items() if key != "per"}
    return _add_distribution(name, table, axis, given.get("per"))


def _labels_on(axis: str | None) -> Sequence[Any]:
    return (pm.modelcontext(None).coords.get(axis) or ()) if axis else ()


def as_fixed(given: Any, axis: str | None, labels: Sequence[Any]) -> Any:
    """Return a stated value as numbers. It may be left out only where there is no feature, or no option."""
    if given is None:
        if labels or axis is None:
            raise InputError("this key is missing")
        return []
    if _is_number(given):
        return np.full(len(labels), given) if axis else given
    if axis and isinstance(given, list) and all(isinstance(label, str) for label in given):
        given = dict.fromkeys(given, 1)
    if axis and isinstance(given, dict) and all(map(_is_number, given.values())):
        texts = list(map(str, labels))
        if strays := [label for label in given if label not in (*texts, _DEFAULT)]:
            raise InputError(unknown(axis, strays[0], texts))
        default = _default_in(given, texts) or 0
        return [given.get(label, default) for label in texts]
    if axis and isinstance(given, list) and all(map(_is_number, given)):
        return given
    example = '{ dist = "Gamma", mu = 1, sigma = 1 }'
    vectors = f", a list of the {axis}s that are on, numbers by {axis}" if axis else ""
    raise InputError(f"must be a number{vectors} or, for a prior, a table such as {example}, not {given!r}")


def _default_in(by_label: dict[str, Any], labels: Sequence[Any]) -> Any:
    """Return the value of the labels that are left out, unless the key is itself a label."""
    return None if _DEFAULT in labels else by_label.get(_DEFAULT)


def _is_number(given: Any) -> bool:
    return type(given) in (int, float)


def _is_numeric(given: Any) -> bool:
    return all(map(_is_numeric, given)) if isinstance(given, list) else _is_number(given)


def _add_distribution(name: str, table: dict[str, Any], axis: str | None, per: str | None = None) -> Any:
    arguments = dict(table)
    labels = _labels_on(axis)
    dims = tuple(filter(None, (per, axis)))
    shape = tuple(len(_labels_on(dim)) for dim in dims)
    kind = arguments.pop("dist", None)
    if not isinstance(kind, str):
        raise InputError('the table needs the name of a distribution, such as dist = "Bernoulli"')
    if kind not in _DISTRIBUTIONS:
        raise InputError(unknown("distribution", kind, _DISTRIBUTIONS))
    distribution = _DISTRIBUTIONS[kind]
    if distribution is Subset and axis is None:
        raise InputError(f"Subset is a prior on vectors, and {name} is one number")
    accepted = {
        parameter.name: parameter.default is parameter.empty
        for parameter in inspect.signature(distribution.dist).parameters.values()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) and parameter.name != "shape"
    }
    for key, value in arguments.items():
        if key not in accepted:
            raise InputError(unknown(f"key of {kind}", key, accepted))
        if isinstance(value, dict) and isinstance(value.get("dist"), str) and distribution is not Subset:
            with blaming(key):
                arguments[key] = _add_argument(f"{name}_{key}", value, axis, per)
        elif axis and isinstance(value, dict):
            unstated = [label for label in map(str, labels) if label not in value]
            if unstated and _default_in(value, labels) is None:
                raise InputError(f"{key} has no value for the {axis} {unstated[0]!r}; give it one, or a {_DEFAULT}")
            arguments[key] = as_fixed(value, axis, labels)
        elif distribution is not Subset and not _is_numeric(value):
            raise InputError(f"{key} must be a number or a list of numbers, not {value!r}")
        elif isinstance(value, list):
            arguments[key] = as_floats(value, key)
    if missing := [key for key, is_required in accepted.items() if is_required and key not in arguments]:
        raise InputError(f"{kind} needs the key {missing[0]!r}")
    # PyMC gives it no transform, so a sampler would run into 0 and 1.
    scale = {"default_transform": pm.distributions.transforms.logodds} if distribution is pm.LogitNormal else {}
    try:
        _try_out(distribution.dist(**arguments, shape=shape), shape)
        return distribution(name, **arguments, **scale, dims=dims or None)
    except Exception as error:  # each distribution has its own way of refusing its arguments
        raise InputError(f"this is no valid {kind}: {str(error).splitlines()[0]}") from None


def _add_argument(name: str, table: dict[str, Any], axis: str | None, per: str | None) -> Any:
    """Add the prior of an argument of a distribution, which is `per` some column or None."""
    if "per" not in table:  # groups share it item by item; without groups, the items do
        return _add_distribution(name, table, axis if per else None)
    if table["per"] != KIND or (kinds := _subjects_kinds()) is None:
        raise InputError(f'per: an argument can only be per = "{KIND}", and that needs the key kinds under [priors]')
    if per not in ("subject", KIND):
        raise InputError(f'per: an argument can differ by kind only if its own prior is per = "subject" or "{KIND}"')
    by_kind = _add_distribution(name, {key: value for key, value in table.items() if key != "per"}, axis, KIND)
    return by_kind if per == KIND else by_kind[kinds]


def _try_out(distribution: Any, shape: tuple[int, ...]) -> None:
    """Meet a bad argument now, while its key can still be named."""
    drawn = pm.draw(distribution, random_seed=0, mode="FAST_COMPILE")
    if np.shape(drawn) != shape:
        raise InputError(f"its draws have the shape {np.shape(drawn)}, where {shape} is needed")
    with np.errstate(all="ignore"):
        if np.isnan(pm.logp(distribution, drawn, warn_rvs=False).eval(mode="FAST_COMPILE")).any():
            raise InputError("its density is not a number")
