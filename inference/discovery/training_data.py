"""The trajectories that a search learns from, and the likelihood and the prior of any estimate."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bihrl.inference.discovery.estimate import Estimate, by_column, prior_sds
from bihrl.inference.discovery.ingredients import Ingredients, Priors, Rivals
from bihrl.model.agents.agent import Agent
from bihrl.model.agents.compiled import CompiledAgent
from bihrl.model.agents.design import Design, require_known_actions, unclear_step
from bihrl.model.agents.inputs import Inputs
from bihrl.model.agents.parameters import COEFFICIENTS
from bihrl.model.agents.problem import Options, Problem
from bihrl.model.agents.rival import feature_sizes, pair_cues, places_of, with_places
from bihrl.model.data.trajectories import Trajectory, encode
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
_SD_OF_WEIGHTS = 2.0  # of their roots or logarithms, and of the logit of ending
_SD_OF_LOGITS = 2.0  # relative to a reward's, which acts through all the steps to come


class _Compiled(NamedTuple):
    """An estimate's likelihood, and which columns of a setting its parts fill."""

    scorer: Scorer
    defaults: Floats  # [column]
    weighing: Ints  # θ, and then the learned skills' coefficients
    skills: Ints
    others: Ints
    place: Ints  # [skill], among the problem's options


class TrainingData:
    """Trajectories, their worlds, and the flat agents that they can show. Threads may share it."""

    def __init__(
        self,
        mdp: Worlds,
        trajectories: Sequence[Trajectory],
        solver: Solver,
        agent: Agent,
        repeats: str,
        beta: float | None,
    ) -> None:
        self.mdp = mdp
        self.problem = problem = Problem(mdp, ())
        self.encoded = encode(problem, trajectories)
        self.lengths = np.array([trajectory.n_steps for trajectory in trajectories])
        self.trajectory_of_row = self.encoded.rows[:, TRAJECTORY]
        self.rivals = Rivals(problem, self.encoded, trajectories, agent, repeats, beta)
        self.size = feature_sizes(problem)
        self._trajectories, self._solver, self._repeats = trajectories, solver, repeats
        self._agent, self._beta = agent, beta
        self._sds = prior_sds(problem.feature_names)
        turns = {name for base in problem.bases if base.turns for name in base.turns.names}
        self._is_turn = np.array([name in turns for name in problem.feature_names], bool)

        self._options: dict[Any, Option] = {}
        self._priors: dict[Ingredients, Priors] = {}
        self._recent: dict[Hashable, _Compiled] = {}
        self.steps = self.scorer(self.flat(Ingredients())).design.read_steps(self.encoded.rows)

    def priors(self, ingredients: Ingredients) -> Priors:
        """Return those on the other parameters of an agent."""
        if ingredients not in self._priors:
            self._priors[ingredients] = self.rivals.priors(ingredients)
        return self._priors[ingredients]

    def flat(self, ingredients: Ingredients) -> Estimate:
        """Return an agent with no skills, at the centre of its prior."""
        return Estimate.flat(len(self.size), ingredients, self.priors(ingredients).centre)

    def with_ingredients(self, estimate: Estimate, ingredients: Ingredients) -> Estimate:
        """Change an estimate's ingredients. The new ones start at the centres of their priors."""
        others = self.priors(ingredients).starting_from(self.priors(estimate.ingredients), estimate.others)
        return estimate._replace(ingredients=ingredients, others=others)

    def with_mimics(self, estimate: Estimate) -> tuple["TrainingData", Estimate]:
        """Let an agent also like each subgoal, and follow each action of a sequence with the next, as flat ones may."""
        problem, own = self.scorer(estimate).design.problem, self._agent
        mdp = with_places(self.mdp, places_of(problem, self._trajectories)[0])
        habits = {} if unclear_step(problem, self.encoded) is not None else pair_cues(problem)
        agent = Agent(own.planner, [own.cues, habits], own.memory)
        data = TrainingData(mdp, self._trajectories, self._solver, agent, self._repeats, self._beta)
        reward = dict(zip(self.problem.feature_names, estimate.reward, strict=True))
        start = data.flat(estimate.ingredients)._replace(
            named=estimate.named,
            spread=estimate.spread,
            reward=np.array([reward.get(name, 0.0) for name in data.problem.feature_names]),
            others=data.priors(estimate.ingredients).starting_from(self.priors(estimate.ingredients), estimate.others),
            root_weight=estimate.root_weight,
        )
        return data, start

    def obstacle_to_learning(self) -> str:
        """Say why the agent cannot have learned skills, if it cannot."""
        if not len(self.size):
            return "the world has no features for them to pursue"
        try:
            self._compile((), 1, Ingredients())
        except InputError as error:
            return str(error)
        return ""

    def scorer(self, estimate: Estimate) -> Scorer:
        """Return the likelihood of agents with these skills and ingredients."""
        return self._compiled(estimate).scorer

    def option(self, skill: Named) -> Option:
        """Return a named skill as an option. While there is room it is kept, and so its models are solved once."""
        option = self._options.get(skill) or skill.option(repr(skill))
        if len(self._options) * len(self.problem.tables.choices.label) < _MOST_KEPT_CHOICES:
            self._options[skill] = option
        return option

    def parameters(self, estimate: Estimate) -> dict[str, Any]:
        """Return θ and the other parameters, in the user's units. Those with an axis are by label."""
        priors = self.priors(estimate.ingredients)
        values = priors.values(estimate.others)[0].tolist()
        found: dict[str, Any] = {"theta": estimate.reward / self.size / values[0]}
        for (name, label), value in zip(priors.entries, values, strict=True):
            found[name] = value if label is None else found.get(name, {}) | {label: value}
        return found

    def settings(self, estimate: Estimate) -> Floats:
        """Return the engine's parameters, [1, parameter]."""
        compiled = self._compiled(estimate)
        settings = compiled.defaults.copy()
        settings[compiled.others] = values = self.priors(estimate.ingredients).values(estimate.others)[0]
        settings[compiled.weighing] = np.append(
            estimate.reward / self.size / values[0], estimate.coefficients(self.size)
        )
        settings[compiled.skills] = estimate.omega
        return settings[None]

    def scores(self, estimate: Estimate, without: int | None = None) -> Floats:
        """Return each trajectory's log-likelihood, perhaps with one skill switched off; −inf where planning fails."""
        settings = self.settings(estimate)
        if without is not None:
            settings[0, self._compiled(estimate).skills[without]] = 0
        scores = self.scorer(estimate).by_trajectory(settings)
        return np.where(np.isnan(scores), -np.inf, scores)

    def losses(self, estimate: Estimate, skills: range, is_counted: Bools) -> Floats:
        """Return what the marked trajectories lose, in nats, without each of these skills, if all else stays."""
        whole = self.scores(estimate)[is_counted].sum()
        return np.array([whole - self.scores(estimate, skill)[is_counted].sum() for skill in skills])

    def acting(self, estimate: Estimate) -> Floats:
        """Return the probability [row, skill] that each skill made the step that leaves each row."""
        return self.scorer(estimate).attribute(self.settings(estimate)).acting[:, self._compiled(estimate).place]

    def total_and_gradient(self, estimate: Estimate, weights: Floats | Bools) -> tuple[float, Estimate]:
        """Return Σ weights · log-likelihood, which is not finite where planning fails, and its gradient."""
        compiled = self._compiled(estimate)
        total, by_inputs = compiled.scorer.total_and_gradient(Inputs(self.settings(estimate)), weights)
        (gradient,) = by_inputs.settings
        values, derivatives = self.priors(estimate.ingredients).values(estimate.others)
        by_theta, by_coefficients = np.split(gradient[compiled.weighing], [len(self.size)])
        by_reward = by_theta / self.size / values[0]
        by_others = gradient[compiled.others] * derivatives
        by_others[0] -= by_reward @ estimate.reward  # θ is the reward over β
        by_own = by_coefficients.reshape(estimate.own.shape) / by_column(self.size, 1, self.size)
        by_named, by_learned = np.split(gradient[compiled.skills], [len(estimate.named)])
        return total, estimate._replace(
            reward=by_reward,
            others=by_others,
            root_weight=2 * estimate.root_weight * by_named,
            log_weight=np.exp(estimate.log_weight) * by_learned,
            own=by_own,
            shared=Coefficients.unpacked(by_own, len(self.size)).reward.sum(axis=0),
        )

    def prior(self, estimate: Estimate) -> tuple[Estimate, Estimate]:
        """Return the centre of each coordinate's prior, and its sd, which is 0 for one that is fixed."""
        n_learned = estimate.n_learned
        priors = self.priors(estimate.ingredients)
        sd = estimate.spread * self._sds * (estimate.ingredients.has_habits | ~self._is_turn)
        centre = estimate.moved_to(np.zeros(len(estimate.position)))._replace(others=priors.centre)
        centre.log_weight[:] = -np.log(max(n_learned, 1))
        Coefficients.unpacked(centre.own, len(sd)).termination[:] = USUAL_TERMINATION
        return centre, estimate._replace(
            reward=sd,
            others=priors.sd,
            root_weight=np.full(len(estimate.named), _SD_OF_WEIGHTS),
            log_weight=np.full(n_learned, _SD_OF_WEIGHTS),
            own=np.tile(by_column(sd, _SD_OF_WEIGHTS, _SD_OF_LOGITS * sd), (n_learned, 1)),
            shared=sd * (n_learned > 0),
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

    def _compiled(self, estimate: Estimate) -> _Compiled:
        recent, key = self._recent, (estimate.named, estimate.n_learned, estimate.ingredients)
        if (compiled := recent.get(key)) is None:
            compiled = self._compile(*key)
            self._recent = dict([*recent.items(), (key, compiled)][-_SCORERS_KEPT:])
        return compiled

    def _compile(self, named: tuple[Named, ...], n_learned: int, ingredients: Ingredients) -> _Compiled:
        fixed = [self.option(skill) for skill in named]
        learned = [
            self._options.setdefault(number, Option(f"learned {number}", Learned(None, OWN_DISCOUNT)))
            for number in range(n_learned)
        ]
        problem = Problem(self.mdp, self.by_task(list(zip(named, fixed, strict=True)), learned))
        priors = self.priors(ingredients)
        given = dict.fromkeys(name for name, _ in priors.entries)
        agent = CompiledAgent(problem, self._solver, priors.agent, given, self._repeats)
        require_known_actions(agent, self.encoded, self._trajectories)
        scorer = Scorer(Design(agent, self.encoded.starts, None, self._trajectories), self.encoded.rows)

        columns = {name: np.arange(part.start, part.stop) for name, part in agent.columns.items()}
        defaults = np.repeat(
            [each.default or 0.0 for each in agent.parameters.values()], list(map(len, columns.values()))
        )
        number = {name: number for number, name in enumerate(problem.option_names)}
        place = np.array([number[option.name] for option in fixed + learned], np.int64)
        weighing = np.concatenate([columns[name] for name in ("theta", COEFFICIENTS) if name in columns])
        others = np.concatenate([columns[name] for name in given])
        return _Compiled(scorer, defaults, weighing, columns["omega"][place], others, place)
