"""The log posterior of rewards, β and option weights, given trajectories to many goals; its Fisher information."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from bihrl.inference.goals.batches import BatchLikelihood, batches_of, settings_at
from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.agents.design import Design
from bihrl.model.agents.problem import Problem
from bihrl.model.data.trajectories import Trajectory, encode
from bihrl.model.kernels.rows import ABSENT, ACTION, STATE, TRAJECTORY, Rows, Starts
from bihrl.model.kernels.tables import Solver
from bihrl.model.likelihood.goal_plan import encode_for_goals
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError

LEAST_WEIGHT = 1e-6  # an option must be on the menu for its weight to have a gradient
_LEAST_BETA = 1e-3
_BATCH_SIZE = 12  # for the information, so that a popular goal is many samples and not one
_LEAST_BATCHES_PER_PARAMETER = 6


@dataclass(frozen=True)
class Evaluation:
    """The log posterior at one setting."""

    at: Floats  # θ, then ω, then β
    log_likelihood: float
    by_goal: Floats  # [goal, parameter], the log-likelihood's gradient
    log_density: float
    gradient: Floats

    def scatter(self) -> Floats:
        """Return the gradient's variance, as estimated from how goals differ."""
        return len(self.by_goal) * self.by_goal.var(axis=0)

    def overdispersion(self, information: Floats, most: float = np.inf) -> float:
        """Players differ, and games to one goal are alike, so real gradients scatter more than the model's own."""
        expected = np.diag(information)
        ratios = self.scatter()[expected > 0] / expected[expected > 0]
        return float(np.clip(np.median(ratios), 1, most)) if len(ratios) else 1.0


class LogPosterior:
    """The log posterior. An option of weight 0 costs no time, and has neither a gradient nor information."""

    def __init__(
        self,
        problem: Problem,
        solver: Solver,
        trajectories: Sequence[Trajectory],
        theta_sigma: float,
        omega_scale: float,
        executor: Executor | None,
        rng: np.random.Generator,
    ) -> None:
        self.problem = problem
        self.solver = solver
        self.executor = executor
        self.rng = rng
        self.omega_scale = omega_scale
        encoded = encode_for_goals(problem, trajectories)
        _require_possible(problem, trajectories)
        self._starts = encoded.starts
        self._n_steps = np.diff(encoded.row_start) - 1
        last_state = encoded.rows[encoded.row_start[1:] - 1, STATE]
        self._is_finished = last_state == problem.tables.tasks["goal"][encoded.task]
        self.likelihood = BatchLikelihood(problem, solver, self._starts, encoded.rows)
        self._small_batches = batches_of(encoded.task, _BATCH_SIZE)
        sizes = [len(problem.labels["feature"]), len(problem.labels["option"]), 1]
        self.is_theta = np.repeat([True, False, False], sizes)
        self.is_weight = np.repeat([False, True, False], sizes)
        self.lowest = np.repeat([-np.inf, LEAST_WEIGHT, _LEAST_BETA], sizes)
        self.prior_precision = np.repeat([theta_sigma**-2.0, 0, 0], sizes)

    def __call__(self, at: Floats) -> Evaluation:
        """Plan every goal, and take the gradient."""
        scores, by_goal = self.likelihood(at, self.executor)
        by_goal[:, self.is_off(at)] = 0
        penalty = self.prior_precision @ at**2 / 2 + at[self.is_weight].sum() / self.omega_scale
        gradient = by_goal.sum(axis=0) - self.prior_precision * at - self.is_weight / self.omega_scale
        return Evaluation(at, scores.sum(), by_goal, scores.sum() - penalty, gradient)

    def is_off(self, at: Floats) -> Bools:
        """Mark the options that are off the menu."""
        return self.is_weight & (at == 0)

    def is_least(self, at: Floats) -> Bools:
        """Mark the options whose weights are as good as 0."""
        return self.is_weight & (at <= 2 * LEAST_WEIGHT)

    def information(self, at: Floats, *, from_all: bool) -> Floats:
        """Estimate the Fisher information as the covariance of the gradient, on trajectories drawn from the model.

        They repeat the real trajectories' missions: all of them if `from_all`, and otherwise just enough.
        """
        batches = self._small_batches
        wanted = _LEAST_BATCHES_PER_PARAMETER * max(int((~self.is_off(at)).sum()), 100)
        if from_all or wanted > len(batches):
            batches = batches * -(-wanted // len(batches))
        else:
            batches = [batches[number] for number in self.rng.choice(len(batches), wanted, replace=False)]
        real = np.concatenate(batches)
        starts = Starts(self._starts.task[real], self._starts.state[real], np.arange(len(real)))
        horizons = np.full(len(real), self._n_steps.max())
        design = Design(CompiledAgent(self.problem, self.solver), starts)
        drawn = draw_rows(design, horizons, settings_at(at), self.rng, self.executor)
        simulated = BatchLikelihood(self.problem, self.solver, starts, self._seen_like(drawn, real), _BATCH_SIZE)
        gradients = simulated(at, self.executor)[1]
        gradients[:, self.is_off(at)] = 0
        return gradients.T @ gradients * (len(self._n_steps) / len(real))

    def _seen_like(self, drawn: Rows, real: Ints) -> Rows:
        """Cut a simulated trajectory where the record of an unfinished real one ends, so that it tells no more."""
        original = real[drawn[:, TRAJECTORY]]
        first_row = np.unique(drawn[:, TRAJECTORY], return_index=True)[1]
        time = np.arange(len(drawn)) - first_row[drawn[:, TRAJECTORY]]
        drawn[~self._is_finished[original], ACTION] = ABSENT
        return drawn[self._is_finished[original] | (time <= self._n_steps[original])]


def _require_possible(problem: Problem, trajectories: Sequence[Trajectory]) -> None:
    for trajectory in trajectories:
        if trajectory.goal in trajectory.states[: trajectory.n_steps]:
            raise InputError(f"a trajectory goes on after its goal {trajectory.goal!r}")
    encode(problem, trajectories)  # refuses one that enters a dead state
