"""A world from a graph: its nodes are the states, and following an edge is an action."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx
import numpy as np
import pandas as pd

from bihrl.model.support.arrays import Floats
from bihrl.model.support.labels import plain, unknown, warn_of_lookalikes
from bihrl.model.support.limits import MAX_FILE_BYTES, MAX_STATES, require_within
from bihrl.model.support.text_files import FilePath, as_number, read_table
from bihrl.model.worlds.parts import Layout, Outcomes, Parts, pairs_of, terminal_mask

type Edge = tuple[Hashable, Hashable, Mapping[str, Any]]


def graph_parts(
    source: nx.Graph | FilePath | pd.DataFrame,
    *,
    reward: float | str | Mapping[str, float],
    features: Iterable[str],
    action: str | None,
    terminal: Iterable[Hashable],
    directed: bool | None,
    columns: Mapping[str, str] | None,
    node_name: str | None,
) -> Parts:
    """See `MDP.from_graph`."""
    if not isinstance(reward, Real | str | Mapping):
        raise ValueError(f"reward must be a number, an attribute's name, or weights by attribute, not {reward!r}")
    names = (features,) if isinstance(features, str) else tuple(features)
    terms = {reward: 1.0} if isinstance(reward, str) else reward if isinstance(reward, Mapping) else {}
    graph = source if isinstance(source, nx.Graph) else _read_graph(source, directed, [*terms, *names], action)
    if directed is not None and directed != graph.is_directed():
        raise ValueError(f"the graph itself is {'' if graph.is_directed() else 'not '}directed; leave out `directed`")
    require_within(len(graph), MAX_STATES, "states")
    edges: list[Edge] = list(graph.edges(data=True))
    if not graph.is_directed():
        edges += [(head, tail, data) for tail, head, data in edges if head != tail]

    base = np.full(len(edges), float(reward) if isinstance(reward, Real) else 0.0)
    base += sum(weight * _attribute(graph, edges, name, on_every_edge=True) for name, weight in terms.items())
    states = tuple(map(plain, graph))
    labels = _action_labels(edges, action)
    number = {node: n for n, node in enumerate(states)}
    actions = {label: n for n, label in enumerate(dict.fromkeys(labels))}
    outcomes = Outcomes(
        np.array([number[tail] for tail, _, _ in edges], np.int64),
        np.array([actions[label] for label in labels], np.int64),
        np.array([number[head] for _, head, _ in edges], np.int64),
        np.ones(len(edges)),
        base,
        np.reshape([_attribute(graph, edges, name) for name in names], (len(names), len(edges))).T,
    )
    ends = terminal_mask(terminal, states)
    return Parts(states, tuple(actions), names, ends, pairs_of(outcomes, ends), Layout(_positions(graph)))


def _read_graph(
    source: FilePath | pd.DataFrame, directed: bool | None, numeric: list[str], action: str | None
) -> nx.Graph:
    if not isinstance(source, pd.DataFrame) and (path := Path(source)).suffix.casefold() in (".graphml", ".xml"):
        require_within(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path}")
        try:
            return nx.read_graphml(path)
        except (ParseError, nx.NetworkXError, KeyError, ValueError) as error:
            raise ValueError(f"{path} is not valid GraphML: {error}") from None
    table = read_table(source)
    ends = ("from", "to") if table.name_of("from") and not table.name_of("source") else ("source", "target")
    tails, heads = map(table.labels, ends)
    if directed is None:
        raise ValueError("an edge list does not say whether its edges go one way; set `directed` to true or false")
    columns: dict[str, Any] = {name: table.numbers(name) for name in numeric}
    if action is not None:
        columns[action] = table.labels(action)
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    listed = set()
    rows_seen = set()
    for row, (tail, head, *cells) in enumerate(zip(tails, heads, *table.columns.values(), strict=True)):
        data = {name: column[row] for name, column in columns.items()}
        # Read as a second road, an edge that is listed twice would double its share of the choices.
        if tuple(cells) in rows_seen or (not directed and head != tail and (head, tail) in listed):
            advice = "list it once" if directed else "list it once, or set `directed` to true"
            raise ValueError(f"{table.place(row)}: this repeats the edge between {tail!r} and {head!r}; {advice}")
        listed.add((tail, head))
        rows_seen.add(tuple(cells))
        graph.add_edges_from([(tail, head, data)])
    warn_of_lookalikes(graph, "node")
    return graph


def _attribute(graph: nx.Graph, edges: list[Edge], name: str, *, on_every_edge: bool = False) -> Floats:
    """Return each edge's value: its own, or that of the node that it enters."""
    holders = {"edge": [data for _, _, data in edges], "node": [graph.nodes[head] for _, head, _ in edges]}
    prefix, _, rest = name.partition(".")
    key, kinds = (rest, [prefix]) if prefix in holders and rest else (name, list(holders))
    defaults = {kind: graph.graph.get(f"{kind}_default", {}) for kind in kinds}  # GraphML's
    kinds = [kind for kind in kinds if key in defaults[kind] or any(key in data for data in holders[kind])]
    if not kinds:
        known = {attribute for holder in (*holders["edge"], *holders["node"]) for attribute in holder}
        raise ValueError(unknown("attribute", name, known))
    if len(kinds) > 1:
        raise ValueError(f"both edges and nodes have the attribute {name!r}; write 'edge.{name}' or 'node.{name}'")
    absent = None if on_every_edge and kinds == ["edge"] else 0  # a road of no length would be a free short cut
    given = [data.get(key, defaults[kinds[0]].get(key, absent)) for data in holders[kinds[0]]]
    values = np.array([as_number(value) for value in given])
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        tail, head, _ = edges[bad[0]]
        holder = f"node {head!r}" if kinds == ["node"] else f"the edge from {tail!r} to {head!r}"
        found = "missing" if given[bad[0]] is None else f"{given[bad[0]]!r}, which is no finite number"
        raise ValueError(f"{name} of {holder} is {found}")
    return values


def _action_labels(edges: list[Edge], attribute: str | None) -> list[Hashable]:
    labels = []
    seen = Counter[tuple[Hashable, Hashable]]()
    for tail, head, data in edges:
        if attribute is not None and attribute not in data:
            raise ValueError(f"the edge from {tail!r} to {head!r} has no attribute {attribute!r} to name its action")
        label = plain(head if attribute is None else data[attribute])
        seen[tail, label] += 1
        if seen[tail, label] > 1 and attribute is not None:
            raise ValueError(f"two edges that leave {tail!r} have the action {label!r}; each needs its own")
        labels.append(label if seen[tail, label] == 1 else f"{label}#{seen[tail, label]}")
    return labels


def _positions(graph: nx.Graph) -> Floats | None:
    """Take them from `x` and `y`, from `pos`, or from labels that are pairs of numbers, if all nodes have one."""
    positions = []
    for node, data in graph.nodes(data=True):
        given = (data["x"], data["y"]) if "x" in data and "y" in data else data.get("pos", node)
        position = list(map(as_number, given)) if isinstance(given, tuple | list | np.ndarray) else []
        if len(position) != 2 or not all(map(math.isfinite, position)):
            return None
        positions.append(position)
    return np.array(positions)
