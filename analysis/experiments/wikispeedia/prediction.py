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
from bihrl.model.support.errors import InputError


def find_article(typed: str, articles: Sequence[str]) -> str:
    """Match a name exactly if it can, and otherwise whatever its case, accents and spacing."""
    titles = {title_of(article): article for article in articles}
    title = unicodedata.normalize("NFC", title_of(typed)).strip()
    if title in titles:
        return titles[title]
    by_key: dict[str, list[str]] = {}
    for known in titles:
        by_key.setdefault(_key(known), []).append(known)
    found = by_key.get(_key(title), [])
    if len(found) == 1:
        return titles[found[0]]
    close_keys = difflib.get_close_matches(_key(title), by_key, 4, 0.7)
    similar = [known for key in close_keys for known in by_key[key]]
    near = found or similar or [known for known in titles if _key(title) in _key(known)][:4]
    advice = f"; did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise InputError(f"{'several articles are' if found else 'no article is'} called {typed!r}{advice}")


def predict(
    data: Wikispeedia, typed: Sequence[str], n_options: int, beta: float, top: int, executor: Executor | None
) -> list[dict[str, Any]]:
    """Return the likeliest targets after each click of a game that is still going, under a uniform prior."""
    path = [find_article(name, list(data.graph)) for name in typed]
    if len(path) < 2:
        raise InputError("give at least two articles: the start, and the first click")
    for here, there in pairwise(path):
        if not data.graph.has_edge(here, there):
            raise InputError(f"{title_of(here)!r} has no link to {title_of(there)!r}")
    plan = plan_articles(data.mdp, top_options(data.mdp, data.games, n_options), beta, executor)
    posterior = goal_posterior(plan, Trajectory(path), unfinished=True)
    return [
        {"article": title_of(article), "targets": probabilities.to_series().nlargest(top).rename(title_of).to_dict()}
        for article, probabilities in zip(path[1:], posterior[1:], strict=True)
    ]


def _key(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title.casefold())
    return " ".join("".join(letter for letter in letters if not unicodedata.combining(letter)).split())
