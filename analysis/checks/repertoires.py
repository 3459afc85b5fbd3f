"""Whether subjects' skills go together more than their prior allows."""

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.inference.objective.density import UNCOMPILED
from bihrl.inference.results.draws import pooled
from bihrl.model.support.arrays import Floats

TOGETHER = "skills go together"


def covariation_of_skills(
    idata: xr.DataTree, model: pm.Model, n_draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats] | None:
    """Return how much options covary across subjects: in each of some posterior draws, and in a replicate of it.

    The replicate draws every subject's ω anew, from its prior given the rest of that draw: a posterior predictive check
    of a latent variable (Gelman et al. 2005). It is None unless a free variable is a table of subjects by options, with
    a prior that can be drawn from.
    """
    tables = [
        rv for rv in model.free_RVs if tuple(model.named_vars_to_dims.get(rv.name) or ()) == ("subject", "option")
    ]
    if not tables or model.potentials or len(model.coords["option"] or ()) < 2:
        return None
    at = model.free_RVs.index(tables[0])
    seed = int(rng.integers(2**32))
    replicate = pm.compile(model.free_RVs[:at], tables[0], random_seed=seed, on_unused_input="ignore", **UNCOMPILED)
    draws = pooled(idata, model, most=n_draws)
    drawn, replicated = np.transpose([[_covariation(draw[at]), _covariation(replicate(*draw[:at]))] for draw in draws])
    return drawn, replicated


def _covariation(table: np.ndarray) -> float:
    """Return the root mean square of the covariances between different columns."""
    covariance = np.cov(table, rowvar=False, bias=True)
    return float(np.sqrt((covariance[np.triu_indices_from(covariance, 1)] ** 2).mean()))
