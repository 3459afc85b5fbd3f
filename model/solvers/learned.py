"""Learned options in a problem's worlds: from their coefficients to their policies, and the planner that uses it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

from bihrl.model.io.labels import Labels
from bihrl.model.kernels.tables import (
    BETA,
    BOLTZMANN,
    LOGSUMEXP,
    OUTCOME,
    Cotangents,
    Dynamics,
    Jobs,
    OptionPolicies,
    Solution,
    Solver,
    Tables,
)
from bihrl.model.solvers.fixed_point import FixedPointSolver
from bihrl.model.solvers.intra_option import AugmentedSolver
from bihrl.model.solvers.layout import ChoiceRows, World, build_tables, feature_columns, moved
from bihrl.model.solvers.values import ValueSolver
from bihrl.model.support.arrays import Floats, Ints, row_of_each_entry, starts_of
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP


class Coefficients(NamedTuple):
    """The parameters of learned options. Each has the options on a first axis, unless it is for one alone."""

    reward: Any  # [feature], ψ
    termination: Any  # a, the logit of α where the features are 0
    termination_slopes: Any  # [feature], b
    weight_slopes: Any  # [feature], of log ω

    def packed(self) -> Floats:
        """Lay arrays side by side, as [learned, column]."""
        return np.column_stack(self)

    @classmethod
    def unpacked(cls, table: Any, n_features: int) -> "Coefficients":
        """Return views of an array or a tensor [..., column]."""
        first, last = n_features + 1, 2 * n_features + 1
        return cls(table[..., :n_features], table[..., n_features], table[..., first:last], table[..., last:])


def n_columns(n_features: int) -> int:
    """Count one option's coefficients."""
    return 3 * n_features + 1


class LearnedOptions(NamedTuple):
    """What a problem holds of its learned options."""

    number: Ints  # [learned], among all options
    discount: Floats  # [learned], of its own planner
    fixed: Floats | None  # [learned, column]; None if each setting holds the coefficients, after θ
    worlds: Sequence[MDP]  # unfolded, in the order of the tables
    feature_names: Labels

    @property
    def n_free(self) -> int:
        """How many columns they take in a setting."""
        return len(self.number) * n_columns(len(self.feature_names)) if self.fixed is None else 0


def own_world(mdp: MDP, discount: float) -> MDP:
    """Return the world in which a learned option plans: it has no base reward and no goal."""
    pairs = mdp.pairs._replace(base_reward=np.zeros(len(mdp.pairs.state)))
    return MDP(*mdp.parts._replace(pairs=pairs), discount)


def choice_rows(states: Ints, learned: int, n_learned: int, width: int, n_features: int) -> ChoiceRows:
    """Return a learned option's rows of the tables, where the largest world has `width` states."""
    entries = np.arange(len(states)), width + states * n_learned + learned
    exits = sparse.csr_array((np.ones(len(states)), entries), (len(states), width * (1 + n_learned)))
    return ChoiceRows(np.zeros(len(states)), sparse.csr_array((len(states), n_features)), exits)


def state_features(mdp: MDP) -> sparse.csr_array:
    """Return [state, feature]: the mean over the steps that enter each state from another."""
    entering = mdp.pairs.transitions.copy()
    entering.data[entering.indices == mdp.pairs.state[row_of_each_entry(entering)]] = 0
    total = entering.sum(axis=0)
    return (sparse.diags_array(1 / np.where(total > 0, total, 1)) @ entering.T @ mdp.pairs.features).tocsr()


class _OwnSolver:
    """The policies of the learned options that share a discount, in one world. Each option is a job."""

    def __init__(self, world: MDP, discount: float, feature_names: Labels, solver: Solver) -> None:
        mdp = own_world(world, discount)
        tables = build_tables([World(mdp, [])], [(0, mdp)], feature_names, 0)
        solver = solver._replace(backup=LOGSUMEXP)
        self._planner = FixedPointSolver(tables, [mdp], solver, np.zeros(1, np.int64), [np.arange(len(mdp.states))])
        self._features = _in_columns(mdp.pairs.features, mdp, feature_names)
        self._exits = discount * mdp.pairs.transitions
        self._state = mdp.pairs.state
        self._by_state = mdp.mix_pairs(np.ones(len(self._state)))
        self._is_risky = mdp.pairs.transitions @ mdp.dead > 0

    def solve(self, reward: Floats) -> tuple[Jobs, Solution, Floats]:
        """Plan under ψ [learned, feature]; the last result is π [pair, learned], which is NaN on failure."""
        settings = np.column_stack([reward, np.ones(len(reward))])  # β = 1
        jobs = self._planner.jobs(np.zeros(len(reward), np.int64), np.ascontiguousarray(settings))
        solution = self._planner.solve(jobs)
        logits = self._features @ reward.T + self._exits @ solution.values.T - solution.log_partition.T[self._state]
        odds = np.exp(logits.clip(max=0)) * ~self._is_risky[:, None]
        policy = odds / (self._by_state @ odds).clip(np.finfo(float).tiny)[self._state]
        return jobs, solution, np.where(solution.outcome["converged"], policy, np.nan)

    def pull_back(self, jobs: Jobs, solution: Solution, policy: Floats, by_log_policy: Floats) -> Floats:
        """Return the gradients in ψ."""
        by_q = by_log_policy - policy * (self._by_state @ by_log_policy)[self._state]
        cotangents = self._planner.zero_cotangents(jobs, solution)
        cotangents.values[:] = (self._exits.T @ by_q).T
        return (self._features.T @ by_q).T + self._planner.pull_back(jobs, solution, cotangents)[:, :BETA]


class _Known(NamedTuple):
    key: bytes
    policies: OptionPolicies
    solver: FixedPointSolver  # of the larger worlds
    plans: list[tuple[Jobs, Solution, Floats]]  # by own planner


class LearnedSolver(ValueSolver):
    """A planner with learned options, which takes one job at a time. See `intra_option.py`."""

    def __init__(
        self,
        learned: LearnedOptions,
        tables: Tables,
        mdps: Sequence[MDP],
        solver: Solver,
        task: Ints,
        starts: Sequence[Ints],
    ) -> None:
        if solver.backup == BOLTZMANN:
            raise InputError('learned options need the backup "logsumexp" or "max", as "boltzmann" is no contraction')
        super().__init__(tables, solver, task)
        self._larger = AugmentedSolver(tables, mdps, solver, task, starts, len(learned.number))
        n_pairs = tables.pair_start[-1]
        features = tables.choices.feature_value, tables.choices.feature_index, tables.choices.feature_start
        self._features = sparse.csr_array(features, (len(features[2]) - 1, tables.n_features))[:n_pairs]
        self._by_state = sparse.csr_array((np.ones(n_pairs), np.arange(n_pairs), tables.pair_start))
        self.learned = learned
        self.n_values = self.n_states * (1 + len(learned.number))
        names = learned.feature_names
        by_world = [_in_columns(state_features(world), world, names) for world in learned.worlds]
        self._state_features = sparse.vstack(by_world, "csr")
        pair_start = starts_of([len(world.pairs.state) for world in learned.worlds])
        self._own = [
            (
                _OwnSolver(world, discount, names, solver),
                slice(*pair_start[number : number + 2]),
                np.flatnonzero(learned.discount == discount),
            )
            for number, world in enumerate(learned.worlds)
            for discount in np.unique(learned.discount).tolist()
        ]
        self._last: _Known | None = None

    def dynamics_under(self, jobs: Jobs, dynamics: Dynamics) -> Dynamics:
        """Fill in the learned options' policies and terminations, which these jobs must share."""
        if not len(jobs.stratum):
            return dynamics
        policies = self._known(jobs).policies
        phases = dynamics.phase_start[policies.option]
        filled = dynamics._replace(
            phase_policy=dynamics.phase_policy.copy(), phase_termination=dynamics.phase_termination.copy()
        )
        filled.phase_policy[:, phases] = policies.policy
        filled.phase_termination[:, phases] = policies.termination
        return filled

    def zero_policies(self) -> OptionPolicies:
        """Return room for the policies, or for their gradient."""
        number = self.learned.number
        by_state = np.zeros((self._state_features.shape[0], len(number)))
        return OptionPolicies(number, np.zeros((self.tables.pair_start[-1], len(number))), by_state, by_state.copy())

    def solve(self, jobs: Jobs, *, apart: bool = False) -> Solution:
        """Find the only job's fixed point. Its Q(s,o) take in the logarithms of the options' weights, over β."""
        if not len(jobs.stratum) or np.isnan(self._known(jobs).policies.policy).any():
            values = np.zeros((len(jobs.stratum), self.n_values))
            return Solution(values, values, np.zeros(len(values), OUTCOME))
        solution = self._known(jobs).solver.solve(self._in_larger_world(jobs))
        solution.values[0, self.n_states :] += self._shifts(jobs)
        return solution

    def own_values(self, jobs: Jobs, solution: Solution) -> Floats:
        """Return V."""
        return solution.values[:, : self.n_states]

    def pull_back(self, jobs: Jobs, solution: Solution, cotangents: Cotangents) -> Floats:
        """Carry `cotangents` through the fixed point, and then through the options' own planners."""
        (_, policies, solver, plans), by_policies = self._known(jobs), cotangents.policies
        larger, shifts, n_features = self._in_larger_world(jobs), self._shifts(jobs), self.tables.n_features
        solution = solution._replace(values=solution.values - np.pad(shifts, (self.n_states, 0)))
        (by_larger,) = solver.pull_back(larger, solution, cotangents._replace(settings=np.zeros(larger.settings.shape)))
        by_theta, by_inside, by_entering, by_rest = np.split(by_larger, n_features + len(shifts) * np.arange(3))
        by_shifts = cotangents.values[0, self.n_states :] + by_entering * (self.solver.backup == LOGSUMEXP)

        # The adjoint of Q(s,o) times the derivative of its equation in r, π and α.
        links, by_inside = self._larger.links, self._by_worlds_state(jobs, by_inside)
        ahead, inside = (self._by_worlds_state(jobs, part) for part in np.split(solution.values[0], [self.n_states]))
        ends = policies.termination
        onward = inside + ends * (ahead - inside)
        by_steps = (self._by_state.T @ by_inside) * policies.policy
        by_policies.policy[:] += by_steps * (self._rewards(jobs)[:, None] + links.by_pair.T @ onward[links.head])
        by_onward = np.zeros(onward.shape)
        np.add.at(by_onward, links.head, links.by_pair @ by_steps)
        by_policies.termination[:] += by_onward * (ahead - inside) * ends * (1 - ends)
        by_policies.log_weight[:] += self._by_worlds_state(jobs, by_shifts) / jobs.settings[0, BETA]
        cotangents.settings[0, :n_features] += by_theta + self._features.T @ by_steps.sum(axis=1)
        cotangents.settings[0, -len(by_rest) :] += by_rest
        cotangents.settings[0, BETA] -= by_shifts @ shifts / jobs.settings[0, BETA]
        if self.learned.fixed is None:
            gradients = self._coefficients_in(cotangents.settings[0])
            for (planner, pairs, chosen), plan in zip(self._own, plans, strict=True):
                gradients.reward[chosen] += planner.pull_back(*plan, by_policies.policy[pairs, chosen])
            gradients.termination[:] = by_policies.termination.sum(axis=0)
            gradients.termination_slopes[:] = (self._state_features.T @ by_policies.termination).T
            gradients.weight_slopes[:] = (self._state_features.T @ by_policies.log_weight).T
        return cotangents.settings

    def piece_size(self, n_jobs: int) -> int:
        """Give each job a piece, as the options may differ from one to the next."""
        return 1

    def _in_larger_world(self, jobs: Jobs) -> Jobs:
        rewards = self._by_state @ (self._rewards(jobs)[:, None] * self._known(jobs).policies.policy)
        entering = self._shifts(jobs) * (self.solver.backup == LOGSUMEXP)  # under "max", weights bear on no value
        (setting,), tables = jobs.settings, self.tables
        parts = (
            setting[: tables.n_features],
            self._by_own_state(jobs, rewards),
            entering,
            setting[BETA - tables.n_options :],
        )
        return jobs._replace(settings=np.concatenate(parts)[None])

    def _rewards(self, jobs: Jobs) -> Floats:
        base_reward = self.tables.choices.base_reward[: self._features.shape[0]]
        return base_reward + self._features @ jobs.settings[0, : self.tables.n_features]

    def _shifts(self, jobs: Jobs) -> Floats:
        return self._by_own_state(jobs, self._known(jobs).policies.log_weight) / jobs.settings[0, BETA]

    def _by_own_state(self, jobs: Jobs, table: Floats) -> Floats:
        """Turn [world's state, learned] into the job's further states."""
        first, stop = self.tables.tasks[jobs.task[0]][["state_start", "state_stop"]].item()
        return np.pad(table[first:stop], [(0, self.n_states - stop + first), (0, 0)]).ravel()

    def _by_worlds_state(self, jobs: Jobs, values: Floats) -> Floats:
        """Undo that, with 0 in the other worlds."""
        first, stop = self.tables.tasks[jobs.task[0]][["state_start", "state_stop"]].item()
        return np.pad(
            values.reshape(self.n_states, -1)[: stop - first], [(first, len(self.tables.place) - stop), (0, 0)]
        )

    def _coefficients_in(self, setting: Floats) -> Coefficients:
        learned = self.learned
        n_features = len(learned.feature_names)
        free = setting[n_features : n_features + learned.n_free].reshape(len(learned.number), -1)
        return Coefficients.unpacked(free if learned.fixed is None else learned.fixed, n_features)

    def _known(self, jobs: Jobs) -> _Known:
        """Work the policies out once for all the jobs that share them, and for their gradients."""
        key = jobs.settings[0, self.tables.n_features :][: self.learned.n_free].tobytes()
        known = self._last
        if known is None or known.key != key:
            given = self._coefficients_in(jobs.settings[0])
            policies = self.zero_policies()
            plans = []
            for planner, pairs, chosen in self._own:
                plans.append(planner.solve(given.reward[chosen]))
                policies.policy[pairs, chosen] = plans[-1][-1]
            policies.termination[:] = expit(given.termination + self._state_features @ given.termination_slopes.T)
            policies.log_weight[:] = self._state_features @ given.weight_slopes.T
            known = self._last = _Known(key, policies, self._larger.under(policies), plans)
        return known


def _in_columns(features: sparse.csr_array, mdp: MDP, feature_names: Labels) -> sparse.csr_array:
    """Move a world's features to the problem's columns."""
    return moved(features, feature_columns(mdp, feature_names)[features.indices], len(feature_names))
