"""Where PyMC's own methods start, if the rewards at the centre of the prior have no values.

An ``initval`` would do, but `pm.do` and `pm.observe` refuse a model that has one. So a variable carries its start as a
tag, which a rewrite of PyMC's graph of the initial point reads. No other module uses those private names of PyMC's.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import _support_point
from pymc.initial_point import InitialPoint, initial_point_rewrites_db
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
from pytensor.graph.traversal import ancestors

from bihrl.model.agents.design import Design
from bihrl.model.distributions.ops import parameters_of, settings_of
from bihrl.model.kernels.support import INSIDE

_TAG = "bihrl_start"
_COSTS = 2.0 ** np.arange(-2, 8)  # of a step, for each feature that it has


def start_where_there_are_values(model: pm.Model, planner: Any, design: Design) -> None:
    """Make steps dearer until the rewards have values, by the unbounded variables that θ depends on."""
    theta: Any = parameters_of(planner)["theta"]
    sources = set(ancestors([theta], model.free_RVs))
    movable = [
        rv
        for rv in model.free_RVs
        if rv in sources
        and isinstance(rv, pt.TensorVariable)
        and rv.dtype == "float64"
        and not model.rvs_to_transforms[rv]
    ]
    if not movable or all(base.discount < 1 for base in design.problem.bases):
        return
    compiled = partial(model.compile_fn, inputs=model.value_vars, on_unused_input="ignore", mode="FAST_COMPILE")
    settings_at = compiled(model.replace_rvs_by_values([settings_of(planner)])[0])
    centre = model.initial_point(0)
    if not _has_no_values(design, settings_at(centre)):
        return
    choices, n_features = design.problem.tables.choices, len(design.problem.feature_names)
    totals, squares = (np.bincount(choices.feature_index, choices.feature_value**power, n_features) for power in (1, 2))
    (reward,) = model.replace_rvs_by_values([(theta * totals / squares.clip(1e-300)).sum()])
    values = [model.rvs_to_values[rv] for rv in movable]
    try:
        uphill = compiled(pt.grad(reward, values, disconnected_inputs="ignore"))(centre)
    except (NotImplementedError, NullTypeGradError):  # a user's own Op
        return
    for cost in _COSTS:
        moved = {value.name: centre[value.name] - cost * up for value, up in zip(values, uphill, strict=True)}
        if not _has_no_values(design, settings_at(centre | moved)):
            for rv, start in zip(movable, moved.values(), strict=True):
                setattr(rv.tag, _TAG, np.asarray(start))
            return


def _has_no_values(design: Design, settings: np.ndarray) -> bool:
    settings = np.array(settings, order="C")
    if design.locate(settings) != INSIDE:
        return False
    strata = np.arange(len(design.group))
    for piece in design.planner.pieces(len(strata)):
        jobs = design.jobs(strata[piece], design.rows_for(strata[piece], settings))
        if design.planner.solve(jobs).outcome["has_no_values"].any():
            return True
    return False


class _Started(Op):
    """A random variable as it is, but for its support point."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = inputs[0].copy()


@_support_point.register(_Started)
def _stated_start(_op: _Started, _variable: Any, _rv: Any, start: Any) -> Any:
    return start


@node_rewriter([InitialPoint])
def _use_tag(_: FunctionGraph, node: Apply) -> list[Any] | None:
    (rv,) = node.inputs
    start = getattr(rv.tag, _TAG, None)
    return None if start is None else [node.op(_Started()(rv, pt.constant(start)))]


initial_point_rewrites_db.register(_TAG, dfs_rewriter(_use_tag), "basic", position=0)
