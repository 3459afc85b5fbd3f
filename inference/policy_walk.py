"""The Metropolis step for sets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pymc.vartypes import discrete_types

from bihrl.inference.density import FAILURES, Density, Point
from bihrl.inference.moves import NO_ITEM, propose, weights_for
from bihrl.model.kernels.tables import Floats, Ints
from bihrl.model.parameters import as_count
from bihrl.model.subset import log_size_probabilities

_LEAST_PROPOSALS = 14


@dataclass_state
class _State(StepMethodState):
    tune: bool
    times_included: list[Floats]
    n_tuned: int


class PolicyWalk(BlockedStep):
    """Metropolis–Hastings on binary vectors, by adding, dropping or swapping one member.

    This is the paper's Policy-Walk, with the Hastings ratio that its moves need. Swaps let a chain cross between two
    items that explain the same data while the set is full. While tuning, it learns which items are worth proposing.

    Parameters
    ----------
    vars : sequence of variables, optional
        Variables that take the values 0 and 1 under any prior. The last axis of each is one set.
    proposals : int, optional
        Moves tried on each set for every draw. The default is half the number of items, and at least 14.
    model, rng, initial_point, compile_kwargs, blocked
        As for PyMC's own steps.

    Notes
    -----
    It records ``<variable>_accepted``, the share of evaluated moves that were taken, and ``likelihood_failures``, the
    number of points in this chain so far whose likelihood could not be computed.
    """

    name = "policy_walk"
    default_tune_steps = 200
    _state_class = _State

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        *,
        proposals: int | None = None,
        model: pm.Model | None = None,
        rng: Any = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = model.value_vars if vars is None else get_value_vars_from_user_vars(vars, model)
        self.var_names = [str(var.name) for var in self.vars]
        point = model.initial_point() if initial_point is None else initial_point
        for name, var in zip(self.var_names, self.vars, strict=True):
            if var.dtype not in discrete_types or not np.isin(point[name], (0, 1)).all():
                raise ValueError(f"PolicyWalk samples variables that are 0 or 1, and {name} is not one")
        self.proposals = None if proposals is None else as_count(proposals, "proposals", least=1)
        self.rng = get_random_generator(rng)
        self.stats_dtypes_shapes: dict[str, Any] = {f"{name}_accepted": (np.float64, []) for name in self.var_names}
        self.stats_dtypes_shapes[FAILURES] = (np.int64, [])
        self.stats_dtypes = [{stat: dtype for stat, (dtype, _) in self.stats_dtypes_shapes.items()}]

        self._shapes = [_as_sets(point[name]).shape for name in self.var_names]
        priors = [log_size_probabilities(model.values_to_rvs[var]) for var in self.vars]
        self._max_sizes = [
            n_items if prior is None else int(np.flatnonzero(prior > -np.inf)[-1])
            for (_, n_items), prior in zip(self._shapes, priors, strict=True)
        ]
        self.density = Density(model, point, compile_kwargs)
        self._start_afresh()

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        """Claim every `Subset`."""
        return Competence.INCOMPATIBLE if log_size_probabilities(var) is None else Competence.IDEAL

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the last chain, which this process may also have run."""
        super().setup_chain(rng, tune, draws)
        self._start_afresh()

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Make one draw from `point`."""
        point, stats = self.density.own_copy(point), {}
        for name, max_size, times_included in zip(self.var_names, self._max_sizes, self.times_included, strict=True):
            outcomes = []
            for members, counts in zip(_as_sets(point[name]), times_included, strict=True):
                outcomes += self._walk(point, members, max_size, (counts + 0.5) / (self.n_tuned + 1))
                counts += self.tune * members
            stats[f"{name}_accepted"] = sum(outcomes) / max(len(outcomes), 1)
        self.n_tuned += self.tune
        return point, [stats | self.density.failures()]

    def _walk(self, point: Point, members: Ints, max_size: int, inclusion: Floats) -> list[bool]:
        """Move `members`, one set of `point`, in place; return whether each evaluated move was accepted."""
        count, (add, drop) = self.proposals or default_proposals(len(members)), weights_for(inclusion)
        logp, outcomes = self.density(point), []
        for uniforms, slack in zip(self.rng.random((count, 3)), self.rng.standard_exponential(count), strict=True):
            *items, log_hastings = propose(members, max_size, add, drop, uniforms)
            if flipped := [item for item in items if item != NO_ITEM]:
                members[flipped] ^= True
                proposed = self.density(point)
                outcomes.append(proposed + log_hastings + slack > logp)  # slack is −log of a uniform number
                if outcomes[-1]:
                    logp = proposed
                else:
                    members[flipped] ^= True
        return outcomes

    def _start_afresh(self) -> None:
        self.tune, self.n_tuned = True, 0
        self.times_included = [np.zeros(shape) for shape in self._shapes]
        self.density.start_chain()


def default_proposals(n_items: int) -> int:
    """Return how many moves a draw tries on one set."""
    return max(n_items // 2, _LEAST_PROPOSALS)


def _as_sets(value: np.ndarray) -> np.ndarray:
    """Return a view [set, item]."""
    value = np.atleast_1d(value)
    return value.reshape(math.prod(value.shape[:-1]), value.shape[-1])


STEP_METHODS.append(PolicyWalk)
