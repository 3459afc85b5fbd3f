"""The values and the policy of a planner with options."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from bihrl.model.agent.parameters import (
    MAX_SWEEPS,
    TOLERANCE,
    Backup,
    Weights,
    as_one_setting,
    as_settings,
    as_solver,
    unpacked,
)
from bihrl.model.agent.problem import Options, Tasks
from bihrl.model.kernels.state_lanes.solve import Solution, solve
from bihrl.model.support.arrays import Floats
from bihrl.model.support.failures import NOT_CONVERGED, ConvergenceError
from bihrl.model.support.limits import MAX_TABLE_ENTRIES, require_within
from bihrl.model.worlds.mdp import MDP


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A solved planner, as `plan` returns it.

    Attributes
    ----------
    values : ndarray, shape (state,)
        V(s), in the order of ``mdp.states``.
    q : xarray.DataArray, dims (state, choice)
        Q(s,c) = R_c(s) + Σ M_c(s,s') V(s'), for the actions and then the options; NaN where c cannot be taken.
        An option with ω = 0 has the value that it would have if it were taken once.
    policy : xarray.DataArray, dims (state, choice)
        π(c|s) ∝ ω_c exp β Q(s,c). Terminal states' rows are zero.
    residual : float
        max |B(V) − V| at the end.
    sweeps : int
        How many backups of all states it took, starting from the optimal values.
    """

    values: Floats
    residual: float
    sweeps: int
    _tasks: Tasks
    _theta: Floats
    _log_policy: Floats

    @cached_property
    def q(self) -> xr.DataArray:
        """Q(s,c), with dims (state, choice)."""
        world, n_choices = self._tasks.world, len(self._log_policy)
        features = (world.feature_value, world.feature_index, world.feature_start)
        exits = (world.exit_weight, world.exit_state, world.exit_start)
        reward = world.base_reward + sparse.csr_array(features, (n_choices, len(self._theta))) @ self._theta
        return self._labelled(
            "q", reward + sparse.csr_array(exits, (n_choices, len(self.values))) @ self.values, np.nan
        )

    @cached_property
    def policy(self) -> xr.DataArray:
        """π(c|s), with dims (state, choice)."""
        return self._labelled("policy", np.exp(self._log_policy), 0.0)

    def __repr__(self) -> str:
        return f"<Plan: {len(self.values)} states, residual {self.residual:.1e} after {self.sweeps} sweeps>"

    def _labelled(self, name: str, by_choice: Floats, elsewhere: float) -> xr.DataArray:
        world, (mdp,) = self._tasks.world, self._tasks.mdps
        labels = {"state": mdp.states, "choice": mdp.actions + self._tasks.option_names}
        require_within(len(mdp.states) * len(labels["choice"]), MAX_TABLE_ENTRIES, f"entries of {name}", "use values")
        table = np.full((len(mdp.states), len(labels["choice"])), elsewhere)
        for start, first_column in [(world.pair_start, 0), (world.option_start, len(mdp.actions))]:
            own, state = slice(start[0], start[-1]), np.repeat(np.arange(len(mdp.states)), np.diff(start))
            table[state, first_column + world.label[own]] = by_choice[own]
        indexes = {axis: pd.Index(list(own), tupleize_cols=False) for axis, own in labels.items()}
        return xr.DataArray(table, indexes, ("state", "choice"), name)


def plan(
    mdp: MDP,
    options: Options = (),
    *,
    beta: float,
    theta: Weights = None,
    omega: Weights = None,
    backup: Backup = "boltzmann",
    tolerance: float = TOLERANCE,
    max_sweeps: int = MAX_SWEEPS,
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
    backup : {"boltzmann", "max", "logsumexp"}
        V(s) is the policy's mean of Q, the largest Q, or (1/β) log Σ ω exp β Q.
    tolerance : float
        The solve ends when max |B(V) − V| is this small, in units of the largest reward or of 1/β, whichever is less
        (always 1/β under ``"logsumexp"``).
    max_sweeps : int
        The most sweeps that any stage of the solve may take.

    Returns
    -------
    Plan

    Raises
    ------
    ConvergenceError
        If the tolerance was not reached.
    """
    if not isinstance(mdp, MDP):
        raise ValueError("plan takes a single MDP; call it once for each task")
    tasks, solver = Tasks(mdp, options), as_solver(backup, tolerance, max_sweeps)
    (row,) = as_one_setting(as_settings(tasks, solver, theta, omega, beta), "plan")
    setting = unpacked(row, len(tasks.feature_names))
    n_states = len(mdp.states)
    jobs = tasks.whole_job()
    solution = Solution(np.zeros(n_states), np.full(len(tasks.world.label), -np.inf), np.zeros(n_states, np.int64))
    ending = solve(tasks.world, jobs, 0, setting, solver, solution)
    if not ending.converged:
        raise ConvergenceError(f"{NOT_CONVERGED} (residual {ending.residual:.3g} after {ending.sweeps} sweeps)")
    return Plan(solution.values, ending.residual, ending.sweeps, tasks, setting.theta, solution.log_policy)
