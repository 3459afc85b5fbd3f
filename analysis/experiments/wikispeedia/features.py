"""What a click's reward may depend on. All of it comes from the links and the categories; none from any text."""

from collections.abc import Hashable
from itertools import accumulate

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from bihrl.analysis.experiments.wikispeedia.data import DISCOUNT, Wikispeedia
from bihrl.model.worlds.mdp import MDP

_DIMENSIONS = 64  # of the articles' embedding
_RESTART = 0.3  # of the random walk that measures closeness


class Features:
    """Each is scaled to a standard deviation of 1 over links, so that one prior suits all."""

    def __init__(self, data: Wikispeedia) -> None:
        self._graph = data.graph
        links = data.mdp.graph.astype(np.float32)
        self._tail, self._head = links.nonzero()
        both = (links + links.T).sign()
        categories = _memberships(data)
        likeness = {
            "links_out": _cosines(links),
            "links_in": _cosines(links.T),
            "categories": _cosines(categories),
            "topic": _embedded_cosines(both),
        }
        closeness = _log_closeness(both)
        dense = links.toarray()
        by_article = {"out_degree": np.log(links.sum(axis=1)), "in_degree": np.log(links.sum(axis=0))}
        by_article |= {f"{name}_squared": (values - values.mean()) ** 2 for name, values in by_article.items()}
        by_article["links_returned"] = (dense * dense.T).sum(axis=1) / dense.sum(axis=1)
        by_article["clustering"] = (likeness["topic"] * dense).sum(axis=1) / dense.sum(axis=1)
        by_link = {name: values[self._head] for name, values in by_article.items()}
        by_link |= {f"like_here_{name}": table[self._tail, self._head] for name, table in likeness.items()}
        by_link["like_here_topic_squared"] = by_link["like_here_topic"] ** 2
        degree_there = _standard(by_link["in_degree"])
        by_link["like_here_by_degree"] = _standard(by_link["like_here_topic"]) * degree_there
        by_link["degree_by_degree_here"] = degree_there * _standard(by_article["in_degree"][self._tail])
        by_link["close_to_here"] = closeness[self._tail, self._head]
        by_link |= {"links_back": dense[self._head, self._tail], "self_link": self._tail == self._head}
        by_link |= {f"is_{name}": is_kind[self._head] for name, is_kind in _broad_kinds(data).items()}
        self.of_links = {name: _standard(values) for name, values in by_link.items()}

        by_goal = {f"like_goal_{name}": table for name, table in likeness.items()}
        by_goal |= {"close_to_goal": closeness, "goal_links_here": dense, "links_to_goal": dense.T}
        by_goal["clicks_to_goal"] = shortest_path(links, unweighted=True).T
        by_goal["like_goal_topic_squared"] = likeness["topic"].clip(0) ** 2
        degree = _standard(by_article["in_degree"])
        by_goal["like_goal_by_degree"] = _standard(likeness["topic"]) * degree
        by_goal["degree_by_degree_of_goal"] = np.outer(degree, degree)
        by_goal["two_click_routes"] = np.log1p((links @ dense).T)
        self.of_goals: dict[Hashable, np.ndarray] = {name: _centred(table) for name, table in by_goal.items()}
        # It frees the goal's reward.
        self.of_arriving: dict[Hashable, np.ndarray] = {"is_goal": 5 * np.eye(len(dense), dtype=np.int8)}

    def mdp(self) -> MDP:
        """Return the world in which a click costs 1, plus what θ makes of the links' features."""
        names = list(self._graph)
        graph = nx.DiGraph()
        graph.add_nodes_from(names)
        rows = pd.DataFrame(self.of_links).to_dict("records")
        graph.add_edges_from(
            (names[tail], names[head], row) for tail, head, row in zip(self._tail, self._head, rows, strict=True)
        )
        return MDP.from_graph(graph, discount=DISCOUNT, features=self.of_links)


def _memberships(data: Wikispeedia) -> sparse.csr_array:
    """Mark each article's categories and all their ancestors, [article, category]."""
    number = data.mdp.state_number
    columns: dict[str, int] = {}
    marks = set()
    for article, category in data.categories():
        if article in number:
            ancestors = accumulate(category.split("."), lambda parent, child: f"{parent}.{child}")
            marks |= {(number[article], columns.setdefault(ancestor, len(columns))) for ancestor in ancestors}
    rows, places = np.reshape(sorted(marks), (-1, 2)).T.astype(int)
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, places)), (len(number), len(columns)))


def _broad_kinds(data: Wikispeedia) -> dict[str, np.ndarray]:
    kinds: dict[str, set[str]] = {}
    for article, category in data.categories():
        kinds.setdefault(category.split(".")[:2][-1].lower(), set()).add(article)
    return {kind: np.isin(np.array(data.mdp.states), list(kinds[kind])) for kind in sorted(kinds)}


def _weighted_rows(table: sparse.sparray) -> sparse.csr_array:
    """Weigh each column by how rare it is, as TF-IDF does words, and give each row the length 1."""
    rarity = np.log(table.shape[0] / np.maximum(table.sum(axis=0), 1))
    weighted = sparse.csr_array(table @ sparse.diags_array(rarity))
    return sparse.diags_array(1 / np.maximum(np.sqrt((weighted**2).sum(axis=1)), 1e-12)) @ weighted


def _cosines(table: sparse.sparray) -> np.ndarray:
    rows = _weighted_rows(table)
    return np.sqrt((rows @ rows.T).toarray().astype(np.float32))  # the root spreads the many small values


def _embedded_cosines(table: sparse.sparray) -> np.ndarray:
    rows = _weighted_rows(table)
    start = np.ones(table.shape[0])
    left, sizes, _ = sparse.linalg.svds(rows, min(_DIMENSIONS, table.shape[0] - 1), v0=start)
    places = (left * sizes).astype(np.float32)
    places /= np.maximum(np.linalg.norm(places, axis=1, keepdims=True), 1e-12)
    return places @ places.T


def _log_closeness(both: sparse.sparray) -> np.ndarray:
    """Return log personalised PageRank from the goal, over links in either direction, per link of the article."""
    degree = both.sum(axis=1)
    visits = np.linalg.inv(np.eye(len(degree), dtype=np.float32) - (1 - _RESTART) * both.toarray() / degree[:, None])
    return np.log(np.maximum(visits / degree, 1e-12))


def _centred(table: np.ndarray) -> np.ndarray:
    """Scale a table [goal, article]. Arriving has its own reward, so the goal itself gets the others' highest value."""
    table = np.array(table, np.float32, order="C")
    np.fill_diagonal(table, -np.inf)
    np.fill_diagonal(table, table.max(axis=1))
    return _standard(table)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)
