"""The trajectories that a search learns from, and the likelihood and the prior of any estimate."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bihrl.inference.discovery.estimate import BETA, LAPSE, SCALARS, Estimate, by_column, prior_widths
from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.agents.cues import can_repeat_at_once
from bihrl.model.agents.design import Design, unclear_step
from bihrl.model.agents.inputs import Inputs
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.data.trajectories import Encoded, Trajectory, encode
from bihrl.model.kernels.rows import TRAJECTORY
from bihrl.model.kernels.tables import Solver
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.options.learned import Learned
from bihrl.model.options.named import Named
from bihrl.model.options.option import Option
from bihrl.model.solvers.learned import Coefficients
from bihrl.model.support.arrays import Bools, Floats, Ints
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.tasks import Worlds

OWN_DISCOUNT = 0.9  # of a learned skill's planner
USUAL_TERMINATION = -2.0  # a logit: about eight steps

_SCORERS_KEPT = 8
_MOST_KEPT_CHOICES = 3_000_000  # options × pairs of a state and an action
_WIDTH_OF_SCALARS = {"beta": 2.0, "perseveration": 2.0, "lapse": 0.3, "backtracking": 3.0}
_WIDTH_OF_WEIGHTS = 2.0  # of their roots or logarithms, and of the logit of ending
_SLOPES_TO_REWARD = 2.0  # a reward acts through all the steps to come, and a slope on one


class _Compiled(NamedTuple):
    scorer: Scorer
    place: Ints  # [skill], among the problem's options


class Evidence:
    """Trajectories, their worlds, and which habits they can show. Threads may share it.

    With `beta`, that is fixed. So it is, at 1, where the worlds have no base reward.
    """

    def __init__(
        self, mdp: Worlds, trajectories: Sequence[Trajectory], solver: Solver, repeats: str, beta: float | None
    ) -> None:
        self.mdp = mdp
        self.solver = solver
        self.problem = problem = Problem(mdp, ())
        self.encoded = encode(problem, trajectories)
        self.lengths = np.array([trajectory.n_steps for trajectory in trajectories])
        self.trajectory_of_row = self.encoded.rows[:, TRAJECTORY]

        self.habits = _habits_to_fit(problem, self.encoded, repeats)
        self._given, self._repeats = self.habits, repeats

        choices = problem.tables.choices
        n_features = len(problem.feature_names)
        squares = np.bincount(choices.feature_index, choices.feature_value**2, n_features)
        self.size = np.sqrt((squares + (squares == 0)) / np.bincount(choices.feature_index, None, n_features).clip(1))
        self._widths = prior_widths(problem.feature_names)
        rewards = abs(choices.base_reward[choices.base_reward != 0])
        self._fits_beta = beta is None and bool(len(rewards) or problem.tables.tasks["goal_value"].any())
        self.usual_beta = beta or (1 / float(np.median(rewards)) if len(rewards) else 1.0)

        self._options: dict[Any, Option] = {}
        self._recent: dict[tuple[tuple[Named, ...], int], _Compiled] = {}
        self.steps = self.scorer(Estimate.flat(n_features)).design.read_steps(self.encoded.rows)

    def memoryless(self) -> Self:
        """Return the same evidence for an agent who has no habits, and takes no notice of turns."""
        plain = copy.copy(self)
        turns = {name for base in self.problem.bases if base.turns for name in base.turns.names}
        plain._widths = self._widths * [name not in turns for name in self.problem.feature_names]
        plain.habits = ()
        return plain

    def obstacle_to_learning(self) -> str:
        """Say why the agent cannot have learned skills, if it cannot."""
        if not len(self.size):
            return "the world has no features for them to pursue"
        try:
            self._compiled((), 1)
        except InputError as error:
            return str(error)
        return ""

    def scorer(self, estimate: Estimate) -> Scorer:
        """Return the likelihood of agents with these skills."""
        return self._compiled(estimate.named, estimate.n_learned).scorer

    def option(self, skill: Named) -> Option:
        """Return a named skill as an option. While there is room it is kept, and so its models are solved once."""
        option = self._options.get(skill) or skill.option(repr(skill))
        if len(self._options) * len(self.problem.tables.choices.label) < _MOST_KEPT_CHOICES:
            self._options[skill] = option
        return option

    def place(self, estimate: Estimate) -> Ints:
        """Return each skill's number among the options of its scorer."""
        return self._compiled(estimate.named, estimate.n_learned).place

    def parameters(self, estimate: Estimate) -> dict[str, Any]:
        """Return θ, β and the habits, in the user's units."""
        scalars = dict(zip(SCALARS, self._scalars(estimate).tolist(), strict=True))
        theta = estimate.reward / self.size / scalars["beta"]
        return {"theta": theta} | {name: scalars[name] for name in ("beta", *self.habits)}

    def settings(self, estimate: Estimate) -> Floats:
        """Return the engine's parameters, [1, parameter]."""
        scalars = self._scalars(estimate)
        omega = np.zeros(estimate.n_skills)
        omega[self.place(estimate)] = estimate.omega
        theta = estimate.reward / self.size / scalars[BETA]
        parts = dict(zip(SCALARS, scalars[:, None], strict=True))
        parts |= {"theta": theta, "coefficients": estimate.coefficients(self.size).ravel(), "omega": omega}
        return np.concatenate([parts[name] for name in self.scorer(estimate).design.agent.columns])[None]

    def scores(self, estimate: Estimate, without: int | None = None) -> Floats:
        """Return each trajectory's log-likelihood, perhaps with one skill switched off; −inf where planning fails."""
        settings = self.settings(estimate)
        if without is not None:
            settings[0, self.scorer(estimate).design.agent.columns["omega"]][self.place(estimate)[without]] = 0
        scores = self.scorer(estimate).by_trajectory(settings)
        return np.where(np.isnan(scores), -np.inf, scores)

    def losses(self, estimate: Estimate, skills: range, is_counted: Bools) -> Floats:
        """Return what the marked trajectories lose, in nats, without each of these skills, if all else stays."""
        whole = self.scores(estimate)[is_counted].sum()
        return np.array([whole - self.scores(estimate, skill)[is_counted].sum() for skill in skills])

    def acting(self, estimate: Estimate) -> Floats:
        """Return the probability [row, skill] that each skill made the step that leaves each row."""
        return self.scorer(estimate).attribute(self.settings(estimate)).acting[:, self.place(estimate)]

    def total_and_slopes(self, estimate: Estimate, weights: Floats | Bools) -> tuple[float, Estimate]:
        """Return Σ weights · log-likelihood, which is not finite where planning fails, and its slopes."""
        settings = self.settings(estimate)
        total, slopes = self.scorer(estimate).total_and_gradient(Inputs(settings), weights)
        n_features = len(self.size)
        columns = self.scorer(estimate).design.agent.columns
        by_theta, by_coefficients, by_omega = (
            slopes.settings[0, columns.get(name, slice(0))] for name in ("theta", "coefficients", "omega")
        )
        by_scalars = np.array([slopes.settings[0, columns.get(name, slice(0))].sum() for name in SCALARS])
        by_own = by_coefficients.reshape(estimate.own.shape) / by_column(self.size, 1, self.size)
        by_named, by_learned = np.split(by_omega[self.place(estimate)], [len(estimate.named)])
        beta, lapse = self._scalars(estimate)[[BETA, LAPSE]]
        by_scalars[BETA] = beta * by_scalars[BETA] - by_theta @ settings[0, :n_features]
        by_scalars[LAPSE] *= 2 * estimate.scalars[LAPSE] * (1 - lapse) ** 2
        return total, estimate._replace(
            reward=by_theta / self.size / beta,
            scalars=by_scalars,
            root_weight=2 * estimate.root_weight * by_named,
            log_weight=np.exp(estimate.log_weight) * by_learned,
            own=by_own,
            shared=Coefficients.unpacked(by_own, n_features).reward.sum(axis=0),
        )

    def prior(self, estimate: Estimate) -> tuple[Estimate, Estimate]:
        """Return the centre of each coordinate's prior, and its width, which is 0 for one that is fixed."""
        n_learned = estimate.n_learned
        width = estimate.spread * self._widths
        is_free = dict.fromkeys(self.habits, True) | {"beta": self._fits_beta}
        centre = estimate.moved_to(np.zeros(len(estimate.position)))
        centre.log_weight[:] = -np.log(max(n_learned, 1))
        Coefficients.unpacked(centre.own, len(width)).termination[:] = USUAL_TERMINATION
        return centre, estimate._replace(
            reward=width,
            scalars=np.array([_WIDTH_OF_SCALARS[name] * is_free.get(name, False) for name in SCALARS]),
            root_weight=np.full(len(estimate.named), _WIDTH_OF_WEIGHTS),
            log_weight=np.full(n_learned, _WIDTH_OF_WEIGHTS),
            own=np.tile(by_column(width, _WIDTH_OF_WEIGHTS, _SLOPES_TO_REWARD * width), (n_learned, 1)),
            shared=width * (n_learned > 0),
        )

    def exposure(self, is_counted: Bools) -> Floats:
        """Return the sum of each feature's square, in its typical size, over the marked trajectories' steps."""
        choices = self.problem.tables.choices
        steps = self.encoded.decisions[is_counted[self.trajectory_of_row[self.encoded.decisions]]]
        times = np.bincount(self.steps.fit_pair[self.steps.fit_start[steps]], minlength=len(choices.label))
        squares = np.repeat(times, np.diff(choices.feature_start)) * choices.feature_value**2
        return np.bincount(choices.feature_index, squares, len(self.size)) / self.size**2

    def by_task(self, named: Sequence[tuple[Named, Option]], learned: Sequence[Option]) -> Options:
        """Give each task the options that its world can have."""
        problem = self.problem
        by_base = [(*(option for skill, option in named if skill.suits(base)), *learned) for base in problem.bases]
        if len(set(by_base)) == 1:
            return by_base[0]
        by_task: dict[Hashable, Any] = dict(
            zip(problem.names, (by_base[at] for at in problem.base_number), strict=True)
        )
        return by_task

    def _scalars(self, estimate: Estimate) -> Floats:
        scalars = estimate.scalars.copy()
        scalars[BETA] = self.usual_beta * np.exp(scalars[BETA])
        scalars[LAPSE] = scalars[LAPSE] ** 2 / (1 + scalars[LAPSE] ** 2)
        return scalars

    def _compiled(self, named: tuple[Named, ...], n_learned: int) -> _Compiled:
        recent = self._recent
        if (compiled := recent.get((named, n_learned))) is None:
            compiled = self._compile(named, n_learned)
            self._recent = dict([*recent.items(), ((named, n_learned), compiled)][-_SCORERS_KEPT:])
        return compiled

    def _compile(self, named: tuple[Named, ...], n_learned: int) -> _Compiled:
        fixed = [self.option(skill) for skill in named]
        learned = [
            self._options.setdefault(number, Option(f"learned {number}", Learned(None, OWN_DISCOUNT)))
            for number in range(n_learned)
        ]
        problem = Problem(self.mdp, self.by_task(list(zip(named, fixed, strict=True)), learned))
        number = {name: number for number, name in enumerate(problem.option_names)}
        place = np.array([number[option.name] for option in fixed + learned], np.int64)
        design = Design(CompiledAgent(problem, self.solver, None, self._given, self._repeats), self.encoded.starts)
        return _Compiled(Scorer(design, self.encoded.rows), place)


def _habits_to_fit(problem: Problem, encoded: Encoded, repeats: str) -> tuple[str, ...]:
    """Leave out those that the data cannot show, or that a reward for each turn would only repeat."""
    knows_last_step = all(base.turns and base.turns.has_each for base in problem.bases)
    can_repeat = repeats != "previous" or (can_repeat_at_once(problem) and not knows_last_step)
    is_fitted = {
        "perseveration": can_repeat and unclear_step(problem, encoded) is None,
        "lapse": True,
        "backtracking": not knows_last_step,
    }
    return tuple(name for name in is_fitted if is_fitted[name])
