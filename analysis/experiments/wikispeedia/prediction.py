"""The likeliest targets of a game that a person types in."""

import difflib
import unicodedata
from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import pairwise
from typing import Any

from bihrl.analysis.experiments.wikispeedia.data import Wikispeedia, title_of
from bihrl.analysis.experiments.wikispeedia.scoring import plan_articles, top_options
from bihrl.inference.goals.posterior import goal_posterior
from bihrl.model.data.trajectories import Trajectory


def find_article(typed: str, articles: Sequence[str]) -> str:
    """Match a name exactly if it can, and otherwise whatever its case, accents and spacing."""
    titles = {title_of(own): own for own in articles}
    if (title := unicodedata.normalize("NFC", title_of(typed)).strip()) in titles:
        return titles[title]
    by_key: dict[str, list[str]] = {}
    for own in titles:
        by_key.setdefault(_key(own), []).append(own)
    if len(found := by_key.get(_key(title), [])) == 1:
        return titles[found[0]]
    near = [own for key in difflib.get_close_matches(_key(title), by_key, 4, 0.7) for own in by_key[key]]
    near = found or near or [own for own in titles if _key(title) in _key(own)][:4]
    advice = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise ValueError(f"{'several articles are' if found else 'no article is'} called {typed!r}{advice}")


def predict(
    data: Wikispeedia, typed: Sequence[str], n_options: int, beta: float, top: int, executor: Executor | None
) -> list[dict[str, Any]]:
    """Return the likeliest targets after each click of a game that is still going, under a uniform prior."""
    path = [find_article(own, list(data.graph)) for own in typed]
    if len(path) < 2:
        raise ValueError("give at least two articles: the start, and the first click")
    for here, there in pairwise(path):
        if not data.graph.has_edge(here, there):
            raise ValueError(f"{title_of(here)!r} has no link to {title_of(there)!r}")
    plan = plan_articles(data.mdp, top_options(data.mdp, data.games, n_options), beta, executor)
    posterior = goal_posterior(plan, Trajectory(path), unfinished=True)
    return [
        {"article": title_of(article), "targets": own.to_series().nlargest(top).rename(title_of).to_dict()}
        for article, own in zip(path[1:], posterior[1:], strict=True)
    ]


def _key(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title.casefold())
    return " ".join("".join(own for own in letters if not unicodedata.combining(own)).split())
