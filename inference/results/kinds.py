"""Kinds have no names, so chains may number them differently. Here draws are relabelled to agree."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from pymc.distributions.transforms import Chain, Ordered
from pymc.model.transform.conditioning import remove_value_transforms
from scipy.optimize import linear_sum_assignment

from bihrl.inference.mcmc.variables import is_binary
from bihrl.inference.objective.density import UNCOMPILED, CompiledModel
from bihrl.inference.results.draws import SAMPLE_DIMS
from bihrl.model.distributions.kinds import Kinds, kinds_of, n_kinds_of
from bihrl.model.support.arrays import Floats, Ints

KINDS = "kinds"  # the group of a result, and the attribute that marks each subject's kind in its posterior
MEMBERSHIP = "membership"
_PROBES = 10
_MOST_ROUNDS = 20


class Relabeller(NamedTuple):
    """What changes in a model's variables when its kinds are numbered in another order."""

    kinds: Kinds
    n_kinds: int
    axes: dict[str, int]  # of the variables that have the kinds' dim

    @classmethod
    def of(cls, model: pm.Model) -> "Relabeller | None":
        """Return None if the model has no kinds, or if it tells them apart, so that their labels have meaning."""
        if (kinds := kinds_of(model)) is None:
            return None
        dims = {rv.name: model.named_vars_to_dims.get(rv.name) or () for rv in model.free_RVs}
        axes = {name: list(own).index(kinds.dim) for name, own in dims.items() if kinds.dim in own}
        if any(isinstance(model.rvs_to_transforms[model[name]], Ordered | Chain) for name in axes):
            return None
        relabeller = cls(kinds, n_kinds_of(model), axes)
        return relabeller if relabeller._leaves_unchanged(model) else None

    def __call__(self, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Relabel the free variables' draws, [draw, ...]."""
        membership = draws[self.kinds.assignment][..., None] == np.arange(self.n_kinds)
        return self.permuted(draws, agreeing_orders(membership, np.ones(len(membership))))

    def permuted(self, draws: Mapping[str, np.ndarray], orders: Ints) -> dict[str, np.ndarray]:
        """Give each draw's kind ``orders[draw, k]`` the number k."""
        permuted = dict(draws)
        for name, axis in self.axes.items():
            in_order = np.moveaxis(draws[name], axis + 1, 1)[np.arange(len(orders))[:, None], orders]
            permuted[name] = np.moveaxis(in_order, 1, axis + 1)
        before = draws[self.kinds.assignment]
        renumbered = np.take_along_axis(orders.argsort(axis=1), before.astype(int), axis=1)
        return permuted | {self.kinds.assignment: renumbered.astype(before.dtype)}

    def _leaves_unchanged(self, model: pm.Model) -> bool:
        """Try a swap and a rotation, which make up every permutation, on the prior and on the planners' inputs."""
        graph = CompiledModel(remove_value_transforms(model), UNCOMPILED)
        drawn = pm.draw(model.free_RVs, _PROBES, 0, **UNCOMPILED)
        draws = {rv.name: values for rv, values in zip(model.free_RVs, drawn, strict=True)}
        for rv in filter(is_binary, model.free_RVs):  # an indicator that is off may hide a difference
            draws[rv.name][0] = 1

        def outputs_under(order: list[int]) -> Floats:
            permuted = self.permuted(draws, np.tile(order, (_PROBES, 1)))
            points = (graph.own_copy({name: values[at] for name, values in permuted.items()}) for at in range(_PROBES))
            with np.errstate(all="ignore"):
                return np.array(
                    [
                        np.hstack([logp, *(table.ravel() for inputs in tables for table in inputs)])
                        for logp, *tables in map(graph, points)
                    ]
                )

        same = list(range(self.n_kinds))
        others = [*same[1::-1], *same[2:]], [*same[1:], 0]
        return all(np.allclose(outputs_under(same), outputs_under(order), equal_nan=True) for order in others)


def agreeing_orders(membership: np.ndarray, weights: Floats) -> Ints:
    """Return [draw, kind], the order of each draw's kinds in which it agrees best with the others about who is where.

    `membership` is [draw, subject, kind]. Each draw is matched to the weighted mean of all, and the mean taken again,
    until nothing changes (Stephens 2000, with squared error as the loss). The largest kind comes first.
    """
    mean = membership[weights.argmax()].astype(float)
    orders = np.zeros((len(membership), membership.shape[2]), int)
    for _ in range(_MOST_ROUNDS):
        before = orders
        orders = np.array([linear_sum_assignment(overlap, maximize=True)[1] for overlap in mean.T @ membership])
        if np.array_equal(orders, before):
            break
        mean = np.average(np.take_along_axis(membership, orders[:, None], axis=2), axis=0, weights=weights)
    return orders[:, np.argsort(-mean.sum(axis=0), stable=True)]


def _relabel(posterior: xr.Dataset, relabeller: Relabeller, model: pm.Model) -> None:
    """Relabel the draws of all chains together, in place."""
    names = [*relabeller.axes, relabeller.kinds.assignment]
    for name, draws in relabeller({name: np.concatenate(posterior[name].to_numpy()) for name in names}).items():
        posterior[name] = posterior[name].copy(data=draws.reshape(posterior[name].shape))
    if model.deterministics:
        posterior.update(
            pm.compute_deterministics(posterior, model=model, progressbar=False, compile_kwargs=UNCOMPILED)
        )


def add_kinds_group(idata: xr.DataTree, model: pm.Model) -> None:
    """Relabel a fit's posterior, and add the group that says what each kind is like and who belongs to it."""
    if (kinds := kinds_of(model)) is None:
        return
    posterior = idata["posterior"].to_dataset()
    if relabeller := Relabeller.of(model):
        _relabel(posterior, relabeller, model)
    posterior[kinds.assignment].attrs[KINDS] = kinds.dim
    idata["posterior"] = posterior
    shares = posterior[kinds.shares]
    low, high = shares.quantile([0.05, 0.95], SAMPLE_DIMS).drop_vars("quantile")
    number = shares.isel(chain=0, draw=0, drop=True).copy(data=np.arange(shares.sizes[kinds.dim]))
    described = {name: draws for name, draws in posterior.items() if kinds.dim in draws.dims and name != kinds.shares}
    means = xr.Dataset({"share": shares, MEMBERSHIP: posterior[kinds.assignment] == number, **described})
    idata[KINDS] = means.mean(SAMPLE_DIMS).assign(share_q5=low, share_q95=high).drop_attrs()
