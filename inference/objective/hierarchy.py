"""The parts of a model's position that are Normal with an unknown standard deviation, such as link effects."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from bihrl.inference.objective.density import GRAPH_LOCK, UNCOMPILED, Point
from bihrl.inference.objective.uncompiled import BY_NUMPY
from bihrl.model.support.arrays import Floats, starts_of


class Block(NamedTuple):
    """An array whose entries are Normal around a constant, with an sd that one real number decides."""

    entries: slice  # of the position
    mean: Floats
    parent: int  # that number's place among `Hierarchy.parents`


class Hierarchy:
    """The `blocks` among the real value variables `names`, and the coordinates that are their sds' `parents`."""

    def __init__(self, model: pm.Model, names: list[str], point: Point) -> None:
        start = dict(zip(names, starts_of([point[name].size for name in names]).tolist(), strict=False))
        parents: dict[Any, int] = {}
        sds = []
        self.blocks = []
        for rv in model.free_RVs:
            if (parent := _parent_of_sd(model, rv)) is not None:
                mean, sd = rv.owner.op.dist_params(rv.owner)
                shape, first = point[rv.name].shape, start[rv.name]
                mean = np.broadcast_to(mean.eval(**UNCOMPILED), shape).ravel()
                place = parents.setdefault(model.rvs_to_values[parent], len(parents))
                self.blocks.append(Block(slice(first, first + len(mean)), mean, place))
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
    if not isinstance(rv.owner.op, pm.Normal) or not rv.ndim or model.rvs_to_transforms[rv] is not None:
        return None
    mean, sd = rv.owner.op.dist_params(rv.owner)
    of_mean, of_sd = (set(ancestors([part], model.basic_RVs)) & {*model.basic_RVs} for part in (mean, sd))
    if of_mean or len(of_sd) != 1 or not all(sd.broadcastable):
        return None
    parent: Any = of_sd.pop()
    return parent if parent in model.free_RVs and parent.dtype == "float64" and not parent.ndim else None
