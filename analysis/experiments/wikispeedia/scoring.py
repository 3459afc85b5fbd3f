"""How well a plan for every article predicts the players' clicks and targets."""

from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import batched, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from bihrl.analysis.experiments.wikispeedia.data import GOAL_REWARD, OPTION_BETA, Split, Wikispeedia
from bihrl.inference.goals.filter import GoalFilter
from bihrl.model.data.trajectories import Trajectory, encode
from bihrl.model.kernels.rows import STATE, Rows
from bihrl.model.likelihood.goal_plan import GoalPlan, plan_goals
from bihrl.model.options.candidates import most_visited
from bihrl.model.options.option import Option
from bihrl.model.runtime.parallel import run_pieces
from bihrl.model.solvers.batches import LOOSE_TOLERANCE
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP
from bihrl.model.worlds.tasks import Tasks

SEEN, LENGTHS = (2, 3, 4), (5, 6, 7)  # in articles: k and n
MEASURES = ("accuracy", "top_1", "top_10", "log_loss")
_GAMES_PER_PIECE = 250
_RESAMPLES = 1000


def top_options(mdp: MDP, games: Sequence[Trajectory], count: int) -> list[Option]:
    """Return options that go to the articles which these games visit most."""
    return most_visited(mdp, games, count, beta=OPTION_BETA, goal_reward=GOAL_REWARD) if count else []


def plan_articles(mdp: MDP, options: Sequence[Option], beta: float, executor: Executor | None, **more: Any) -> GoalPlan:
    """Plan for every article, or for `goals`."""
    settings: dict[str, Any] = {"goal_reward": GOAL_REWARD, "tolerance": LOOSE_TOLERANCE, "progressbar": True}
    return plan_goals(mdp, options, beta=beta, executor=executor, **settings | more)


class Evaluator:
    """Scores plans on one set of games, by the protocol."""

    def __init__(self, data: Wikispeedia, games: Sequence[Trajectory], executor: Executor | None) -> None:
        self.games = games
        self._executor = executor
        mdp = data.mdp
        self._distance = shortest_path(mdp.graph, unweighted=True).astype(np.int16)
        self._is_target = np.isin(np.array(mdp.states), [str(game.goal) for game in data.games])
        encoded = encode(Tasks(mdp), [game for game in games if len(game.states) in LENGTHS], with_goals=False)
        self._rows = np.split(encoded.rows, encoded.row_start[1:-1]) if len(encoded.rows) else []
        if {len(rows) for rows in self._rows} != set(LENGTHS):
            raise InputError("the accuracy needs test games of 5, of 6 and of 7 articles")

    def cases(self, plan: GoalPlan | None) -> pd.DataFrame:
        """Return a row for each game and k. Without a plan, a goal scores by how much nearer the clicks came to it."""
        shared = (GoalFilter(plan) if plan else None, self._distance, self._is_target)
        pieces = list(batched(self._rows, _GAMES_PER_PIECE))
        found = run_pieces(_judge_games, shared, pieces, executor=self._executor, progress="Scoring")
        return pd.DataFrame([row for piece in found for row in piece], columns=["target", "k", "n", *MEASURES])

    def summary(self, plan: GoalPlan | None, losses: Floats | None = None) -> dict[str, Any]:
        """Return each measure as the mean of the nine cells, with a 95% interval from resampling targets.

        `losses` [game] are the plan's negative log-likelihoods, if they are at hand.
        """
        cases = self.cases(plan)
        result: dict[str, Any] = {"intervals": {}}
        for measure in MEASURES if plan else MEASURES[:-1]:
            cells = cases.pivot_table(measure, "target", ["k", "n"], ["sum", "count"], fill_value=0, dropna=False)
            total, number = (cells[name][list(product(SEEN, LENGTHS))].to_numpy() for name in ("sum", "count"))
            means = resampled_ratio(total, number)
            result[measure] = float(means[0].mean())
            result["intervals"][measure] = interval_of(means.mean(axis=1))
            if measure == "accuracy":
                result["accuracy_by_k_and_n"] = means[0].reshape(len(SEEN), -1).tolist()
        if plan:
            losses = -plan.log_likelihood(self.games) if losses is None else losses
            per_click = loss_per_click(losses, self.games)
            result |= {"test_nll": float(losses.sum()), "nats_per_click": float(per_click[0])}
            result["intervals"]["nats_per_click"] = interval_of(per_click)
        return result


def score(data: Wikispeedia, n_options: int, beta: float, split: Split, executor: Executor | None) -> dict[str, Any]:
    """Score the paper's model, with options to the most visited articles, beside the shortest-path baseline."""
    train, test = data.split(split)
    options = top_options(data.mdp, train, n_options)
    evaluator = Evaluator(data, test, executor)
    plan = plan_articles(data.mdp, options, beta, executor)
    about = {
        "options": len(options),
        "beta": beta,
        "split": split,
        "train_nll": -float(plan.log_likelihood(train).sum()),
    }
    counts = {"train_games": len(train), "test_games": len(test), "games_removed": data.removed}
    return about | evaluator.summary(plan) | {"shortest_path_baseline": evaluator.summary(None)} | counts


def loss_per_click(losses: Floats, games: Sequence[Trajectory]) -> Floats:
    """Return the mean loss of a click, and then the same for each resample of the targets."""
    table = pd.DataFrame({"loss": losses, "clicks": [len(game.states) - 1 for game in games]})
    by_target = table.groupby([str(game.goal) for game in games]).sum()
    return resampled_ratio(by_target[["loss"]].to_numpy(), by_target[["clicks"]].to_numpy())[:, 0]


def resampled_ratio(total: Floats, number: Floats) -> Floats:
    """Divide sums over targets [target, cell]: first as they are, and then for each bootstrap resample."""
    n = len(total)
    weights = np.vstack([np.ones(n), np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _RESAMPLES)])
    counts = weights @ number
    return np.divide(weights @ total, counts, out=np.full(counts.shape, np.nan), where=counts > 0)


def interval_of(resampled: Floats) -> list[float]:
    """Return the 95% interval."""
    return np.nanquantile(resampled, [0.025, 0.975]).tolist()


def _judge_games(
    shared: tuple[GoalFilter | None, np.ndarray, np.ndarray], games: Sequence[Rows]
) -> list[tuple[Any, ...]]:
    goal_filter, distance, is_target = shared
    found = []
    for rows in games:
        path = rows[:, STATE]
        by_step = (
            goal_filter.prefix_scores(rows[: max(SEEN)])
            if goal_filter
            else (distance[path[0]] - distance[path]).astype(float)
        )
        for k in SEEN:
            scores = by_step[k - 1]
            truth = scores[path[-1]]
            scores[path[:k]] = -np.inf  # the game went on
            is_decoy = is_target & (distance[path[k - 1]] == distance[path[k - 1], path[-1]])
            is_decoy[[*path[:k], path[-1]]] = False
            accuracy = (np.sign(truth - scores[is_decoy]).mean() + 1) / 2 if is_decoy.any() else np.nan
            above = (scores > truth).sum()
            tied = (scores == truth).sum()
            in_top = np.clip((np.array([1, 10]) - above) / tied, 0, 1)  # ties are broken at random
            top = scores.max()  # scipy's logsumexp would take longer than all the rest
            found.append((path[-1], k, len(path), accuracy, *in_top, np.log(np.exp(scores - top).sum()) + top - truth))
    return found
