"""Learned options whose coefficients are PyMC expressions: taken out of the options, and put back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import pytensor.tensor as pt

from bihrl.model.agents.problem import Options, Problem
from bihrl.model.distributions.tensors import is_symbolic, labelled_tensor, shape_of
from bihrl.model.io.labels import Labels
from bihrl.model.options.learned import Learned, as_part
from bihrl.model.options.option import Option
from bihrl.model.solvers.learned import Coefficients, n_columns
from bihrl.model.support.errors import InputError


def split_coefficients(problem: Problem) -> tuple[Options, pt.TensorVariable | None]:
    """Return the options without their coefficients, and those end to end; or as they are, if all are constants."""
    kinds = problem.learned_kinds
    if not any(is_symbolic(kind.coefficients) for kind in kinds.values()):
        return _with_learned(problem, None), None
    names = problem.feature_names
    parts = [
        _as_vector(name, part, given, names)
        for name, kind in kinds.items()
        for part, given in zip(Coefficients._fields, kind.coefficients or (), strict=True)
    ]

    def blank(option: Option) -> Learned:
        if option.kind is not kinds[option.name]:
            raise InputError(f"option {option.name!r} is learned, so it must be the same object in every task")
        return Learned(None, kinds[option.name].discount)

    return _with_learned(problem, blank), pt.concatenate(parts)


def joined_options(problem: Problem, coefficients: Any) -> Options:
    """Undo `split_coefficients`. With None, the options do as they did."""
    if coefficients is None:
        return _with_learned(problem, lambda option: problem.learned_kinds[option.name])
    return _with_learned(problem, lambda option: _filled(option, problem, coefficients))


def with_coefficients(option: Option, problem: Problem, coefficients: Any) -> Option:
    """Do the same for one option, of any kind."""
    return replace(option, kind=_filled(option, problem, coefficients)) if isinstance(option.kind, Learned) else option


def _filled(option: Option, problem: Problem, coefficients: Any) -> Learned:
    kinds, n_features = problem.learned_kinds, len(problem.feature_names)
    row = coefficients.reshape((len(kinds), n_columns(n_features)))[list(kinds).index(option.name)]
    return replace(kinds[option.name], coefficients=Coefficients.unpacked(row, n_features))


def coefficients_in(options: Options) -> list[Any]:
    """Return the coefficients of all learned options, as they were given."""
    by_task: Iterable[Iterable[Option]] = options.values() if isinstance(options, Mapping) else [options]
    kinds = [option.kind for some in by_task for option in some]
    return [part for kind in kinds if isinstance(kind, Learned) for part in kind.coefficients or ()]


def _with_learned(problem: Problem, kind_for: Callable[[Option], Learned] | None) -> Options:
    @cache  # tasks that share an option go on sharing it, and so their tables
    def changed(option: Option) -> Option:
        return replace(option, kind=kind_for(option)) if kind_for and isinstance(option.kind, Learned) else option

    distinct = {some: tuple(map(changed, some)) for some in dict.fromkeys(problem.options)}
    if len(distinct) == 1:
        return distinct[problem.options[0]]
    return {name: distinct[some] for name, some in zip(problem.names, problem.options, strict=True)}


def _as_vector(name: str, part: str, given: Any, feature_names: Labels) -> pt.TensorVariable:
    if not is_symbolic(given):
        return pt.as_tensor_variable(as_part(name, part, given, feature_names))
    argument = f"option {name!r}: {part}"
    is_number = part == "termination"
    tensor = labelled_tensor(argument, given, None if is_number else "feature", feature_names)
    expected = () if is_number else (len(feature_names),)
    if (shape := shape_of(tensor)) != expected:
        raise InputError(f"{argument} must have the shape {expected}, not {shape}")
    return pt.atleast_1d(pt.specify_shape(tensor, expected)).astype("float64")
