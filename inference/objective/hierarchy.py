"""The parts of a model's position that are Normal with an unknown standard deviation, such as link effects."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from bihrl.inference.objective.density import GRAPH_LOCK, UNCOMPILED, Point
from bihrl.inference.objective.uncompiled import BY_NUMPY
from bihrl.model.support.arrays import Floats, Ints, starts_of


class Block(NamedTuple):
    """An array whose entries, or their logs or logits, are Normal with an sd that one real number decides."""

    entries: slice  # of the position
    mean: Floats  # 0 if it is a variable
    mean_at: int | None  # then its place in the position
    parent: int  # the sd's number's place among `Hierarchy.parents`

    def less_mean(self, steps: Floats) -> Floats:
        """Return how steps [coordinate, ...] move the entries away from their mean."""
        return steps[self.entries] - (0 if self.mean_at is None else steps[self.mean_at])


class Hierarchy:
    """The `blocks` among the real value variables `names`, and the coordinates that are their sds' `parents`.

    The variables `own` have a row for each member of a population. Their coordinates are the `rows` [member, column].
    """

    def __init__(self, model: pm.Model, names: list[str], point: Point, own: list[str]) -> None:
        start = dict(zip(names, starts_of([point[name].size for name in names]).tolist(), strict=False))
        columns = [start[name] + np.arange(point[name].size).reshape(len(point[name]), -1) for name in own]
        self.rows: Ints = np.hstack(columns) if own else np.zeros((0, 0), np.int64)
        parents: dict[Any, int] = {}
        sds = []
        self.blocks = []
        for rv in model.free_RVs:
            if (parent := _parent_of_sd(model, rv)) is not None:
                mean, sd = rv.owner.op.dist_params(rv.owner)
                name = model.rvs_to_values[rv].name
                shape, first = point[name].shape, start[name]
                location = _parents_of(model, mean)
                mean_at = start[location.pop().name] if location else None
                mean = np.broadcast_to(mean.eval(**UNCOMPILED) if mean_at is None else 0.0, shape).ravel()
                place = parents.setdefault(model.rvs_to_values[parent], len(parents))
                self.blocks.append(Block(slice(first, first + len(mean)), mean, mean_at, place))
                sds.append(sd.sum())
        self.parents = np.array([start[parent.name] for parent in parents], np.int64)
        if self.blocks:
            logs = [pt.log(sd) for sd in model.replace_rvs_by_values(sds)]
            inputs = list(parents)
            derivatives: list[Any] = [
                pt.grad(log, inputs[block.parent]) for log, block in zip(logs, self.blocks, strict=True)
            ]
            self._log_sds = pm.compile(inputs, [pt.stack(logs), pt.stack(derivatives)], **BY_NUMPY)

    def log_sds(self, position: Floats) -> tuple[Floats, Floats]:
        """Return each block's log sd, and the derivative of that in its parent."""
        if not self.blocks:
            return np.zeros(0), np.zeros(0)
        with GRAPH_LOCK, np.errstate(all="ignore"):
            logs, derivatives = self._log_sds(*position[self.parents])
            return np.array(logs), np.array(derivatives)


def _parent_of_sd(model: pm.Model, rv: Any) -> Any:
    """Return the variable that decides a block's sd, or None if this is no block."""
    transform = model.rvs_to_transforms[rv]
    is_normal = isinstance(rv.owner.op, pm.Normal) and transform is None
    is_log_normal = isinstance(rv.owner.op, pm.LogNormal) and transform is pm.distributions.transforms.log
    is_logit_normal = type(rv.owner.op).__name__ == "LogitNormal" and transform is pm.distributions.transforms.logodds
    if not (is_normal or is_log_normal or is_logit_normal) or not rv.ndim:
        return None
    mean, sd = rv.owner.op.dist_params(rv.owner)
    while mean.owner and isinstance(mean.owner.op, DimShuffle):
        (mean,) = mean.owner.inputs
    is_linear = _is_free_number(model, mean) and model.rvs_to_transforms[mean] is None
    of_sd = _parents_of(model, sd)
    if (_parents_of(model, mean) and not is_linear) or len(of_sd) != 1 or mean in of_sd or not all(sd.broadcastable):
        return None
    return parent if _is_free_number(model, parent := of_sd.pop()) else None


def _parents_of(model: pm.Model, argument: Any) -> set[Any]:
    return set(ancestors([argument], model.basic_RVs)) & set(model.basic_RVs)


def _is_free_number(model: pm.Model, variable: Any) -> bool:
    return variable in model.free_RVs and variable.dtype == "float64" and not variable.ndim
