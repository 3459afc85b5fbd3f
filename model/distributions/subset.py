"""A prior on sets of limited size."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims
from pymc.pytensorf import constant_fold
from pytensor.graph import Apply, Variable
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable
from scipy.special import gammaln, log_softmax

from bihrl.model.io.labels import unknown
from bihrl.model.runtime.limits import as_count
from bihrl.model.support.arrays import Floats, Ints
from bihrl.model.support.errors import InputError

type UniformOver = Literal["set", "size"]


class SubsetRV(RandomVariable):
    """A binary vector of length n: its size is drawn from log probabilities [n + 1], and then a set of that size."""

    name = "subset"
    signature = "(k)->(n)"
    dtype = "int64"
    _print_name = ("Subset", "\\operatorname{Subset}")

    def _supp_shape_from_params(self, dist_params: Sequence[Any], param_shapes: Any = None) -> tuple[Any]:
        return ((param_shapes[0] if param_shapes else dist_params[0].shape)[-1] - 1,)

    def rng_fn(self, rng: np.random.Generator, log_size_probability: Floats, size: Any) -> Ints:
        """Draw without compiling the graph."""
        shape = log_size_probability.shape[:-1] if size is None else tuple(size)
        rows = np.broadcast_to(log_size_probability, (*shape, log_size_probability.shape[-1]))
        drawn = [_draw_subset(rng, rows[index]) for index in np.ndindex(shape)]
        return np.reshape(drawn, (*shape, rows.shape[-1] - 1))


@numba.extending.register_jitable
def _draw_subset(rng: np.random.Generator, log_size_probability: Floats) -> Ints:
    n = len(log_size_probability) - 1
    wanted = 0
    uniform = rng.random()
    for size in range(n + 1):
        if log_size_probability[size] > -np.inf and uniform >= 0:
            wanted = size
            uniform -= np.exp(log_size_probability[size])
    members = np.zeros(n, np.int64)
    for item in range(n):
        if rng.random() * (n - item) < wanted:
            members[item] = 1
            wanted -= 1
    return members


@numba_core_rv_funcify.register(SubsetRV)
def _subset_in_numba(op: SubsetRV, node: Apply) -> tuple[Callable[..., Any], None]:
    return numba.njit(_draw_subset), None  # no key: it is quick to compile, and so is never stale


class Subset(pm.Discrete):
    """A prior on binary vectors with at most `max_size` ones, along the last of `dims`.

    ``pm.sample`` gives it to `PolicyWalk`, and starts each chain from a draw of it.

    Parameters
    ----------
    name : str
    max_size : int
        The most ones. A value past the vector's length allows every set.
    uniform_over : {"set", "size"}
        With ``"set"`` every allowed set is equally likely, which favours the largest size as it has the most sets. With
        ``"size"`` every size from 0 to `max_size` is, and so is every set of one size.
    dims : str or sequence of str
        The model's dimensions. Leading ones, such as subjects, hold independent sets. ``shape=`` may replace it.
    """

    rv_op = SubsetRV()

    def __new__(
        cls, name: str, *, max_size: int, uniform_over: UniformOver = "set", dims: Any = None, **kwargs: Any
    ) -> Any:
        """Add the variable to the current model."""
        if dims is not None and "shape" not in kwargs:
            kwargs["shape"] = tuple(map(_length_of, convert_dims(dims) or ()))
        return super().__new__(cls, name, max_size=max_size, uniform_over=uniform_over, dims=dims, **kwargs)

    @classmethod
    def dist(cls, *, max_size: int, uniform_over: UniformOver = "set", shape: Any = None, **kwargs: Any) -> Any:
        """Return the distribution outside any model; `shape` is (..., item)."""
        if shape is None:
            raise InputError("Subset needs dims or shape, to know how many items there are")
        if uniform_over not in ("set", "size"):
            raise InputError(unknown("uniform_over", uniform_over, ("set", "size")))
        shape = tuple(np.atleast_1d(shape).tolist())
        sizes = np.arange(shape[-1] + 1)
        log_weight = _log_count_of_sets(shape[-1]) if uniform_over == "set" else np.zeros(len(sizes))
        allowed = sizes <= as_count(max_size, "max_size", least=0)
        return super().dist([log_softmax(np.where(allowed, log_weight, -np.inf))], shape=shape, **kwargs)

    def support_point(rv: Any, size: Any, log_size_probability: Any) -> Any:
        """Start from a draw: chains that share a start can hide a posterior with several modes."""
        return rv

    def logp(value: Any, log_size_probability: Any) -> Any:
        """Return the log probability of each vector."""
        of_size = _constant(log_size_probability)
        n = len(of_size) - 1
        is_binary = pt.all(pt.eq(value, 0) | pt.eq(value, 1), axis=-1)
        size = pt.clip(pt.sum(value, axis=-1), 0, n).astype("int64")
        return pt.switch(is_binary, pt.as_tensor(of_size - _log_count_of_sets(n))[size], -np.inf)


def log_size_probabilities(variable: Variable) -> Floats | None:
    """Return log P(size) [item + 1] of a `Subset` variable, or None for any other."""
    node = variable.owner
    return _constant(node.op.dist_params(node)[0]) if node and isinstance(node.op, SubsetRV) else None


def _length_of(dim: Any) -> int:
    lengths = pm.modelcontext(None).dim_lengths
    if dim not in lengths:
        raise InputError(
            f"build the model with coords=bihrl.coords(mdp, options): {unknown('dimension', dim, lengths)}"
        )
    return int(lengths[dim].eval(mode="FAST_COMPILE"))


def _constant(log_size_probability: Variable) -> Floats:
    return np.ravel(constant_fold([log_size_probability])[0])


def _log_count_of_sets(n: int) -> Floats:
    sizes = np.arange(n + 1)
    return gammaln(n + 1) - gammaln(sizes + 1) - gammaln(n - sizes + 1)
