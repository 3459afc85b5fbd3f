"""The values and the policy of a planner with options."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bihrl.model.agents.agent import Agent, as_agent
from bihrl.model.agents.compiled import Backup, CompiledAgent, as_one_setting, as_solver
from bihrl.model.agents.planners.planner import Strata
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.io.labels import as_index
from bihrl.model.io.weights import Weights
from bihrl.model.kernels.tables import BETA
from bihrl.model.runtime.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.solvers.choices import all_q
from bihrl.model.solvers.fixed_point import MAX_SWEEPS, TOLERANCE
from bihrl.model.solvers.values import require_solved
from bihrl.model.support.arrays import Bools, Floats, Ints, softmax_within
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A solved planner, as `plan` returns it.

    Attributes
    ----------
    values : ndarray, shape (state,)
        V(s), in the order of ``mdp.states``; −inf where s is dead. With turns, V, Q and π are those of a first step.
    q : xarray.DataArray, dims (state, choice)
        Q(s,c) = R_c(s) + Σ M_c(s,s') V(s'), for the actions and then the options; NaN where c cannot be taken.
        An option with ω = 0 has the value that it would have if it were taken once. A learned option's
        ``weight_slopes`` are included, as features(s) · c / β.
    policy : xarray.DataArray, dims (state, choice)
        π(c|s) ∝ ω_c exp β Q(s,c). Terminal and dead states' rows are zero. For a planner that looks ahead, V and Q
        are those at its greatest depth, and π is the mean over the depths. Cues and lapses are no part of a plan.
    residual : float
        max |B(V) − V| at the end.
    sweeps : int
        How many backups of all states it took, starting from the optimal values.
    """

    values: Floats
    residual: float
    sweeps: int
    _problem: Problem
    _beta: float
    _omega: Floats
    _mixture: Floats  # [level]
    _q: Floats  # [level, choice]

    @cached_property
    def q(self) -> xr.DataArray:
        """Q(s,c), with dims (state, choice)."""
        return self._labelled("q", self._q[0, self._is_shown], np.nan)

    @cached_property
    def policy(self) -> xr.DataArray:
        """π(c|s), with dims (state, choice)."""
        state, column = self._places
        weight = np.concatenate([np.ones(len(self._problem.mdps[0].actions)), self._omega])[column]
        with np.errstate(divide="ignore"):
            by_level = [softmax_within(self._beta * q[self._is_shown] + np.log(weight), state) for q in self._q]
        return self._labelled("policy", self._mixture @ by_level, 0.0)

    def __repr__(self) -> str:
        return f"<Plan: {len(self.values)} states, residual {self.residual:.1e} after {self.sweeps} sweeps>"

    @cached_property
    def _places(self) -> tuple[Ints, Ints]:
        """Each shown choice's row and column in the labelled tables."""
        tables = self._problem.tables
        is_option = np.arange(len(self._state)) >= tables.pair_start[-1]
        column = tables.choices.label + is_option * len(self._problem.mdps[0].actions)
        return self._state[self._is_shown], column[self._is_shown]

    @cached_property
    def _state(self) -> Ints:
        tables = self._problem.tables
        states = np.arange(len(tables.place))
        return np.concatenate([states.repeat(np.diff(start)) for start in (tables.pair_start, tables.option_start)])

    @cached_property
    def _is_shown(self) -> Bools:
        (mdp,) = self._problem.unfolded
        return (self._state < len(self.values)) & ~np.isnan(self._q[0]) & ~mdp.dead[self._state]

    def _labelled(self, name: str, by_choice: Floats, elsewhere: float) -> xr.DataArray:
        (mdp,) = self._problem.mdps
        choices = mdp.actions + self._problem.option_names
        require_within(len(mdp.states) * len(choices), MAX_TABLE_ENTRIES, f"entries of {name}", "use values")
        table = np.full((len(mdp.states), len(choices)), elsewhere)
        table[self._places] = by_choice
        table[mdp.terminal] = elsewhere
        return xr.DataArray(
            table, {"state": as_index(mdp.states), "choice": as_index(choices)}, ("state", "choice"), name
        )


def plan(
    mdp: MDP,
    options: Options = (),
    *,
    beta: float,
    theta: Weights = None,
    omega: Weights = None,
    agent: Agent | None = None,
    backup: Backup = "boltzmann",
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
    **parameters: Any,
) -> Plan:
    """Solve the planner by soft value iteration.

    Parameters
    ----------
    mdp : MDP
    options : sequence of Option
        The candidates. Primitive actions are always on offer too.
    beta : float
        Inverse temperature: 0 chooses at random, and large values choose the best.
    theta : array, shape (feature,), or a mapping by feature, optional
        Reward weights. The default is zeros, as is any feature that a mapping leaves out.
    omega : array, shape (option,), or a mapping by option, optional
        Indicators, or any weights of 0 or more. The default is ones; an option that a mapping leaves out is off.
        Either can also be a list of the names that are 1, or a labelled array, which is aligned by its labels.
    agent : Agent, optional
        Only its planner counts.
    backup : {"boltzmann", "max", "logsumexp"}
        V(s) is the policy's mean of Q, the largest Q, or (1/β) log Σ ω exp β Q.
    tolerance : float
        The solve ends when max |B(V) − V| is this small, in units of the largest reward or of 1/β, whichever is less
        (always 1/β under ``"logsumexp"``).
    max_sweeps : int
        The most sweeps that any stage of the solve may take.
    **parameters
        The others of the planner, as `Agent` and `LookAhead` list them.

    Returns
    -------
    Plan

    Raises
    ------
    ConvergenceError
        If the tolerance was not reached, or the rewards have no values.
    """
    if not isinstance(mdp, MDP):
        raise InputError("plan takes a single MDP; call it once for each task")
    parameters = {name: value for name, value in parameters.items() if value is not None}
    problem = Problem(mdp, options, free_discount="discount" in parameters)
    solver = as_solver(backup, tolerance, max_sweeps)
    mind = CompiledAgent(problem, solver, Agent(as_agent(agent).planner), parameters)
    if unforeseen := [name for name in parameters if mind.columns[name].start >= mind.n_planned]:
        raise InputError(f"the planner does not foresee {unforeseen[0]}, so it is no part of a plan")
    settings = as_one_setting(mind.settings(parameters | {"theta": theta, "omega": omega, "beta": beta}), "plan")
    (mdp,), (unfolded,), first = problem.mdps, problem.unfolded, np.zeros(1, np.int64)
    everywhere = [np.arange(len(unfolded.states))]
    planner = mind.planner.solver_for(Strata(problem, solver, mind.columns, first, everywhere, first))
    jobs = planner.jobs(first, settings[:, : mind.n_planned].copy())
    solution = planner.solve(jobs)
    require_solved(solution.outcome)
    (mixture,), (outcome,) = planner.mixture(jobs), solution.outcome
    q = [all_q(problem.tables, jobs, solution.values[0, level * planner.n_states :]) for level in range(len(mixture))]
    values = np.select([mdp.terminal, mdp.dead], [0, -np.inf], planner.own_values(jobs, solution)[0, : len(mdp.states)])
    weights = float(jobs.settings[0, BETA]), settings[0, mind.columns["omega"]], mixture
    return Plan(values, float(outcome["residual"]), int(outcome["sweeps"]), problem, *weights, np.array(q))
