"""The moves on sets, as a step of PyMC's own sampler."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pymc.vartypes import discrete_types
from pytensor.graph.traversal import ancestors

from bihrl.inference.mcmc.steps.mode_jump import STAT_TYPES, ModeJump
from bihrl.inference.mcmc.steps.set_walk import TUNING_DRAWS, SetWalk
from bihrl.inference.mcmc.steps.step import Step, Tuning, sweep
from bihrl.inference.mcmc.structure import Structure
from bihrl.inference.mcmc.variables import is_binary, max_size_of
from bihrl.inference.objective.density import FAILURES, WITHOUT_VALUES, CompiledModel, Density, Point, likelihoods_of
from bihrl.model.distributions.observations import planners_of
from bihrl.model.distributions.subset import log_size_probabilities
from bihrl.model.runtime.limits import as_count
from bihrl.model.support.errors import InputError


@dataclass_state
class _State(StepMethodState):
    tune: bool
    progress: Tuning
    tuned: list[Any]  # each step's proposal


class PolicyWalk(BlockedStep):
    """Metropolis–Hastings on binary vectors, by adding, dropping or swapping one member.

    This is the paper's Policy-Walk, with the Hastings ratio that its moves need. Swaps let a chain cross between two
    items that explain the same data while the set is full. While tuning, it learns which items are worth proposing.

    Given at least 50 tuning draws, it also searches for the posterior's modes, and then jumps between them. A jump
    moves all of the model's binary and continuous variables at once, including those that other steps sample.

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
    It records ``<variable>_accepted``, the share of evaluated moves that were taken; ``jumped``; ``log_posterior``;
    ``mode_search_ascents``; and ``likelihood_failures``, the number of points in this chain so far whose likelihood
    could not be computed.
    """

    name = "policy_walk"
    default_tune_steps = TUNING_DRAWS
    _state_class = _State
    tune: bool
    progress: Tuning
    tuned: list[Any]
    _density: Density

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
                raise InputError(f"PolicyWalk samples variables that are 0 or 1, and {name} is not one")
        proposals = None if proposals is None else as_count(proposals, "proposals", least=1)
        self.rng = get_random_generator(rng)
        self.stats_dtypes_shapes: dict[str, Any] = {f"{name}_accepted": (np.float64, []) for name in self.var_names}
        self.stats_dtypes_shapes |= {stat: (dtype, []) for stat, dtype in STAT_TYPES.items()}
        self.stats_dtypes_shapes |= dict.fromkeys([FAILURES, WITHOUT_VALUES], (np.int64, []))
        self.stats_dtypes = [{stat: dtype for stat, (dtype, _) in self.stats_dtypes_shapes.items()}]

        self._graph = CompiledModel(model, compile_kwargs)
        self._likelihoods = likelihoods_of(model)
        self._point = self._graph.own_copy(point)
        self._graph(self._point)  # compiles it here, once, and not in every worker
        structure = Structure(model, self._graph, self._point)
        levels = {name: structure.levels[name] for name in _jumping_variables(model)} | dict.fromkeys(self.var_names, 2)
        self._steps: list[Step[Any]] = [
            *(SetWalk(str(var.name), max_size_of(model.values_to_rvs[var]), proposals) for var in self.vars),
            ModeJump(structure, levels),
        ]
        self._start_afresh(TUNING_DRAWS)

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        """Claim every `Subset`, and the Bernoulli variables that a planner of the current model depends on."""
        if log_size_probabilities(var) is not None:
            return Competence.IDEAL
        model = pm.Model.get_context(error_if_none=False)  # PyMC does not say which model it is asking about
        if model is not None and is_binary(var) and var in ancestors(planners_of(model)):
            return Competence.IDEAL
        return Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Forget the last chain, which this process may also have run."""
        super().setup_chain(rng, tune, draws)
        self._start_afresh(tune)

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        """Make one draw from `point`."""
        tuning = self.progress if self.tune else None
        point = self._graph.own_copy(point)
        point, self.tuned, stats = sweep(self._steps, self.rng, self._density, point, self.tuned, tuning)
        self.progress = self.progress._replace(draw=self.progress.draw + 1)
        return point, [stats | self._density.failures()]

    def _start_afresh(self, tune: int) -> None:
        self.progress = Tuning(0, tune)
        self.tuned = [step.init(self._point) for step in self._steps]
        self.tune = True
        self._density = Density(self._graph, self._likelihoods)


def _jumping_variables(model: pm.Model) -> list[str]:
    """Name the variables that are safe to move. The steps of others may hold state of their own."""
    safe = [rv for rv in model.free_RVs if is_binary(rv) or isinstance(rv.owner.op, pm.Continuous)]
    return [str(model.rvs_to_values[rv].name) for rv in safe]


STEP_METHODS.insert(0, PolicyWalk)  # the first of those that claim a variable equally gets it
