"""The methods of fitting, and the choice among them. To add one, give it a name here and a case in `run_chains`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_fn

from bihrl.inference.fitting.footprint import Footprint
from bihrl.inference.fitting.laplace import Approximation, approximate, at_mode
from bihrl.inference.mcmc.chain_log import Chain
from bihrl.inference.mcmc.chains import Sampler
from bihrl.inference.mcmc.hmc import HamiltonianSampler
from bihrl.inference.mcmc.nuts import GradientSampler
from bihrl.inference.mcmc.variables import is_real
from bihrl.inference.objective.density import Likelihood, Point
from bihrl.model.distributions.observations import planners_of
from bihrl.model.distributions.tensors import shape_of
from bihrl.model.io.labels import unknown
from bihrl.model.io.weights import as_weights
from bihrl.model.runtime.limits import MAX_PIECES, as_count
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.support.arrays import as_floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.effects import EFFECTS

type Method = Literal["auto", "metropolis", "nuts", "hmc", "laplace", "mode"]
type Start = Mapping[str, Any] | None

METROPOLIS, NUTS, HMC, LAPLACE, MODE = "metropolis", "nuts", "hmc", "laplace", "mode"
TITLES = {
    METROPOLIS: "Metropolis",
    NUTS: "NUTS",
    HMC: "Hamiltonian Monte Carlo",
    LAPLACE: "Laplace's approximation",
    MODE: "optimisation",
}
APPROXIMATIONS = (LAPLACE, MODE)
DRAWS = 1000
CHAINS = 4
_FEWER_DRAWS = {LAPLACE: 100, HMC: 500}  # they are independent, or nearly
_FEWER_TUNING_DRAWS = {HMC: 100}


class Lengths(NamedTuple):
    """How much to sample. None stands for the method's default."""

    draws: int | None
    tune: int | None
    chains: int

    def checked(self) -> "Lengths":
        """Refuse what is no count."""
        draws = None if self.draws is None else as_count(self.draws, "draws", least=1)
        tune = None if self.tune is None else as_count(self.tune, "tune", least=0)
        return Lengths(draws, tune, as_count(self.chains, "chains", least=1, most=MAX_PIECES))

    def draws_by(self, method: str) -> int:
        """Return how many draws each chain keeps."""
        if method == MODE:
            return 1
        return self.draws or _FEWER_DRAWS.get(method, DRAWS)


class Fitter:
    """A model, compiled for one method."""

    def __init__(self, model: pm.Model, method: str, start: Start = None) -> None:
        self.method = choose_method(model, method)
        self.footprint = Footprint.of(model)
        stated = as_point(model, start or {})
        if self.method == METROPOLIS:
            self.sampler = Sampler(model, stated, uses_metropolis=bool(model.free_RVs))
        else:
            self.sampler = (HamiltonianSampler if self.method == HMC else GradientSampler)(model, stated)

    def draws_and_tune(self, lengths: Lengths) -> tuple[int, int]:
        """Fill in the defaults."""
        if not self.sampler.has_variables:
            return 1, 0
        tune = _FEWER_TUNING_DRAWS.get(self.method, self.sampler.default_tune) if lengths.tune is None else lengths.tune
        return lengths.draws_by(self.method), 0 if self.method in APPROXIMATIONS else tune

    def run_chains(
        self,
        likelihoods: Sequence[Likelihood],
        lengths: Lengths,
        rngs: Sequence[np.random.Generator],
        share: float = 1,
        **running: Any,
    ) -> tuple[list[Chain], Approximation | None]:
        """Make a chain from each generator, each this `share` of a piece of work; `running` goes to `run_pieces`."""
        draws, tune = self.draws_and_tune(lengths)
        self.footprint.require_memory(len(rngs), draws)
        if self.method in APPROXIMATIONS and isinstance(self.sampler, GradientSampler):
            if self.method == MODE:
                return at_mode(self.sampler, likelihoods, rngs[0])
            return approximate(self.sampler, likelihoods, draws, rngs, share, **running)
        sampler = self.sampler
        if isinstance(sampler, HamiltonianSampler):
            # A resumed run skips this search, so it must leave the first chain's generator as it is.
            sampler = sampler.around_mode(likelihoods, *rngs[0].spawn(1))
        shared = sampler, likelihoods, draws, tune, share
        return run_pieces(_run_chain, shared, rngs, kept_as="chains", **running), None


def choose_method(model: pm.Model, method: str) -> str:
    """Check a method, or pick HMC for link and turn effects, and NUTS for other reals if the likelihood cannot jump."""
    if method not in ("auto", *TITLES):
        raise InputError(unknown("method", method, ("auto", *TITLES)))
    discrete = [rv.name for rv in model.free_RVs if not is_real(rv)]
    if method in APPROXIMATIONS and discrete:
        raise InputError(
            f'the method "{method}" needs real variables, but {discrete[0]} is discrete; give it a real prior'
        )
    if len(discrete) == len(model.free_RVs):
        return METROPOLIS
    if method == "auto" and any(rv.name in EFFECTS for rv in model.free_RVs):
        return HMC
    if method == "auto":
        return METROPOLIS if any(rv.owner.op.process.design.planner.can_jump for rv in planners_of(model)) else NUTS
    return method


def _run_chain(shared: tuple[Sampler, Sequence[Likelihood], int, int, float], rng: np.random.Generator) -> Chain:
    sampler, likelihoods, draws, tune, share = shared
    return sampler.chain(likelihoods, draws, tune, rng, share)


def as_point(model: pm.Model, start: Mapping[str, Any]) -> Point:
    """Check values of some free variables, and put them on the scales that the samplers work on."""
    by_name = {rv.name: rv for rv in model.free_RVs}
    values = {}
    for name, given in start.items():
        if name not in by_name:
            raise InputError(f"start: {unknown('free variable', name, by_name)}")
        dims = model.named_vars_to_dims.get(name)
        if isinstance(given, Mapping) and dims and (labels := model.coords.get(dims[-1])):
            by_text = {str(label): value for label, value in given.items()}
            given = as_weights(by_text, f"start: {name}", dims[-1], tuple(map(str, labels)), 0.0)
        given, shape = as_floats(given, f"start: {name}"), shape_of(by_name[name])
        if given.shape != shape[len(shape) - given.ndim :]:
            raise InputError(f"start: {name} must have the shape {shape}, not {given.shape}")
        values[name] = np.broadcast_to(given, shape).astype(by_name[name].dtype)
    if not values:
        return {}
    with np.errstate(all="ignore"):
        point = make_initial_point_fn(model=model, overrides=values, return_transformed=True)(0)
    stated = {name: point[model.rvs_to_values[by_name[name]].name] for name in values}
    if outside := [name for name, value in stated.items() if not np.isfinite(value).all()]:
        raise InputError(f"start: {outside[0]} is not inside the range that its prior allows")
    return {str(model.rvs_to_values[by_name[name]].name): value for name, value in stated.items()}
