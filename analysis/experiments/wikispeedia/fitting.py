"""Click costs and landmarks learned from the training games, and what each is worth on the test games."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from bihrl.analysis.experiments.wikispeedia.data import (
    GOAL_REWARD,
    MOST_CLICKS,
    Split,
    Wikispeedia,
    target_hash,
    title_of,
)
from bihrl.analysis.experiments.wikispeedia.features import Features
from bihrl.analysis.experiments.wikispeedia.scoring import (
    Evaluator,
    interval_of,
    loss_per_click,
    plan_articles,
    top_options,
)
from bihrl.inference.goals.fit import GoalFit, fit_goals
from bihrl.model.agents.compiled import Backup
from bihrl.model.agents.problem import GoalFeatures
from bihrl.model.data.trajectories import Trajectory
from bihrl.model.likelihood.goal_plan import GoalPlan
from bihrl.model.options.option import Option
from bihrl.model.runtime.store import stage
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP


class _Setting(NamedTuple):
    discount: float
    backup: Backup
    goal_features: bool = False


# What the validation games choose among, with flat costs and with learned ones.
_FLAT_SETTINGS = [
    _Setting(0.9, "boltzmann"),
    _Setting(0.75, "boltzmann"),
    _Setting(0.6, "boltzmann"),
    _Setting(0.75, "logsumexp"),
    _Setting(0.6, "logsumexp"),
]
_LEARNED_SETTINGS = [
    _Setting(0.6, "boltzmann"),
    _Setting(0.6, "boltzmann", True),
    _Setting(0.6, "logsumexp", True),
    _Setting(0.45, "logsumexp", True),
    _Setting(0.75, "logsumexp", True),
]
_N_RANDOM_SETS = 3
_SIMULATED_SHARE = 0.1


class _Costs(NamedTuple):
    mdp: MDP
    goal_features: GoalFeatures
    backup: Backup


class Fitter:
    """The whole procedure on one split. Nothing is chosen after a test game has been scored."""

    def __init__(
        self, data: Wikispeedia, split: Split, seed: int, executor: Executor | None, say: Callable[[str], None]
    ) -> None:
        self._data = data
        self._split = split
        self._executor = executor
        self._say = say
        self._train, self._test = data.split(split)
        self._rng = np.random.default_rng(seed)

    def run(self, n_candidates: int, *, with_landmarks: bool) -> dict[str, Any]:
        """Return the figures of the model with costs and options, its parameters, and the ablation."""
        evaluator = Evaluator(self._data, self._test, self._executor)
        features = Features(self._data)
        plain, flat_start, flat_validation = self._choose("flat", _FLAT_SETTINGS, self._data.mdp, features)
        costs, costs_start, validation = self._choose("costs", _LEARNED_SETTINGS, features.mdp(), features)
        candidates = top_options(self._data.mdp, self._train, n_candidates)
        models = {
            "flat": (plain, []),
            "options": (plain, candidates),
            "costs": (costs, []),
            "both": (costs, candidates),
        }
        fits = {"flat": self._fit("flat", *models["flat"], self._train, flat_start)}
        fits["options"] = self._fit("options", *models["options"], self._train, fits["flat"])
        fits["costs"] = self._fit("costs", *models["costs"], self._train, costs_start)
        fits["both"] = self._fit("both", *models["both"], self._train, fits["costs"], intervals=True)
        ablation = {}
        losses = {}
        for name, (model_costs, options) in models.items():
            self._say(f"Scoring {name}")
            fit = fits[name]
            plan = self._plan(model_costs, options, fit)
            losses[name] = -plan.log_likelihood(self._test)
            about: dict[str, Any] = {
                "options": int((fit.omega > 0).sum()),
                "beta": fit.beta,
                "train_nll": -fit.log_likelihood,
            }
            about |= {"discount": model_costs.mdp.discount, "backup": model_costs.backup}
            ablation[name] = about | evaluator.summary(plan, losses[name]) | {"converged": fit.converged}
        best = fits["both"]
        result = ablation["both"] | {
            "split": self._split,
            "theta": best.theta.to_dict(),
            "omega": best.omega[best.omega > 0].to_dict(),
            "validation": {"flat": flat_validation, "costs": validation},
            "ablation": ablation,
            "options_gain_over_flat": self._gain(losses["flat"] - losses["options"]),
            "options_gain_over_costs": self._gain(losses["costs"] - losses["both"]),
            "landmarks": _landmarks(best),
        }
        if with_landmarks:
            result["recovery"] = self._recover(costs, candidates, fits["costs"])
            result["landmark_comparison"] = self._compare_sets(costs, candidates, best, losses["costs"])
        return result

    def _choose(
        self, name: str, settings: list[_Setting], mdp: MDP, features: Features
    ) -> tuple[_Costs, GoalFit, list[dict[str, Any]]]:
        """Fit each setting to the training games of a quarter of the targets, and score it on another quarter's."""
        held = [game for game in self._train if target_hash(game) // 2 % 4 == 0]
        fitting = [game for game in self._train if target_hash(game) // 2 % 4 == 1]
        if not fitting or not held:
            raise InputError("there are too few targets to set some aside for validation")
        world = cache(mdp.with_discount)
        losses: list[float] = []
        tried: list[tuple[_Costs, GoalFit]] = []
        for discount, backup, by_goal in settings:
            of_goals = features.of_arriving | features.of_goals if by_goal else features.of_arriving
            costs = _Costs(world(discount), of_goals, backup)
            start = tried[np.argmin(losses)][1] if tried else None
            fit = self._fit(f"{name} for validation, {backup}, discount {discount}", costs, [], fitting, start)
            held_losses = -self._plan(costs, [], fit, held).log_likelihood(held)
            losses.append(float(loss_per_click(held_losses, held)[0]))
            tried.append((costs, fit))
        table = [setting._asdict() | {"nats_per_click": loss} for setting, loss in zip(settings, losses, strict=True)]
        return *tried[np.argmin(losses)], table

    def _recover(self, costs: _Costs, candidates: list[Option], fit: GoalFit) -> dict[str, Any]:
        """Play the training missions with the fitted costs and a random set of options of weight 1, and fit that."""
        truth = self._some(candidates, max(round(_SIMULATED_SHARE * len(candidates)), 1))
        plan = self._plan(costs, truth, fit, self._train, omega=None)
        games = plan.simulate(self._train, horizon=MOST_CLICKS, seed=self._rng)
        recovered = self._fit("simulated players", costs, candidates, games, fit, intervals=True)
        found = {landmark["option"] for landmark in _landmarks(recovered)}
        hits = len(found & {option.name for option in truth})
        counts = {"candidates": len(candidates), "true": len(truth), "found": len(found)}
        return counts | {"precision": hits / max(len(found), 1), "recall": hits / len(truth)}

    def _compare_sets(self, costs: _Costs, candidates: list[Option], best: GoalFit, without: Floats) -> dict[str, Any]:
        """Refit the costs and the weights of each set of the landmarks' size, and give its gain on the test games."""
        names = {landmark["option"] for landmark in _landmarks(best)}
        sets = {
            "landmarks": [option for option in candidates if option.name in names],
            "most visited": candidates[: len(names)],
        }
        sets |= {f"random {number + 1}": self._some(candidates, len(names)) for number in range(_N_RANDOM_SETS)}
        gains = {}
        for name, options in sets.items():
            fit = self._fit(name, costs, options, self._train, best)
            plan = self._plan(costs, options, fit, self._test)
            gains[name] = self._gain(without + plan.log_likelihood(self._test))
        return gains

    def _some(self, candidates: list[Option], count: int) -> list[Option]:
        return [candidates[at] for at in self._rng.choice(len(candidates), count, replace=False)]

    def _gain(self, saved: Floats) -> dict[str, Any]:
        resampled = loss_per_click(saved, self._test)
        return {"nats_per_click": float(resampled[0]), "interval": interval_of(resampled)}

    def _fit(
        self,
        name: str,
        costs: _Costs,
        options: Sequence[Option],
        games: Sequence[Trajectory],
        start: GoalFit | None,
        *,
        intervals: bool = False,
    ) -> GoalFit:
        self._say(f"Fitting {name}")
        fit = partial(
            fit_goals,
            costs.mdp,
            options,
            games,
            goal_reward=GOAL_REWARD,
            goal_features=costs.goal_features,
            start=start,
            intervals=intervals,
            backup=costs.backup,
            seed=int(self._rng.integers(2**32)),
            executor=self._executor,
            on_step=lambda total: self._say(f"  log-likelihood {total:,.0f}"),
        )
        return stage("fit", fit)

    def _plan(
        self, costs: _Costs, options: Sequence[Option], fit: GoalFit, games: Sequence[Trajectory] = (), **changes: Any
    ) -> GoalPlan:
        """Plan for these games' targets, or for every article."""
        goals = list(dict.fromkeys(game.goal for game in games)) or None
        setting = {"theta": fit.theta, "omega": fit.omega, "goal_features": costs.goal_features, "goals": goals}
        return plan_articles(costs.mdp, options, fit.beta, self._executor, backup=costs.backup, **setting | changes)


def _landmarks(fit: GoalFit) -> list[dict[str, Any]]:
    """List the options that are more likely present than not, the heaviest first."""
    table = fit.table.query("inclusion > 0.5").droplevel("variable").sort_values("mean", ascending=False)
    return [
        {"option": name, "article": title_of(str(name).removeprefix("go_")), "weight": row["mean"]}
        | row[["q5", "q95", "inclusion"]].to_dict()
        for name, row in table.iterrows()
    ]
