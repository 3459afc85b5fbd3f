"""A world from a graph: its nodes are the states, and following an edge is an action."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bihrl.model.io.cells import as_cell, as_number
from bihrl.model.io.labels import plain, require_distinct, unknown
from bihrl.model.io.text_files import FilePath, ending_of
from bihrl.model.runtime.limits import MAX_STATES, require_within
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.edge_attributes import Edge, edge_features, edge_rewards
from bihrl.model.worlds.edge_lists import read_edge_list
from bihrl.model.worlds.graphml import Y_RUNS_DOWN, read_graphml
from bihrl.model.worlds.parts import Layout, Outcomes, Parts, pairs_of, terminal_mask

_UNREAD_ENDINGS = (".gml", ".gexf", ".geojson", ".gpkg", ".osm", ".pbf", ".shp")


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
        raise InputError(f"reward must be a number, an attribute's name, or weights by attribute, not {reward!r}")
    wanted = (features,) if isinstance(features, str) else tuple(features)
    weights = {reward: 1.0} if isinstance(reward, str) else reward if isinstance(reward, Mapping) else {}
    if _is_edge_list(source):
        if node_name is not None:
            raise InputError("an edge list's nodes have no attributes; leave out `node_name`, or set `columns`")
        graph = read_edge_list(source, directed, columns or {}, [*weights, *wanted], action)
    else:
        if columns:
            raise InputError("only an edge list has columns; leave out `columns`")
        graph = source if isinstance(source, nx.Graph) else read_graphml(Path(source))
    if node_name is not None:
        graph = _renamed(graph, node_name)
    if directed is not None and directed != graph.is_directed():
        raise InputError(f"the graph itself is {'' if graph.is_directed() else 'not '}directed; leave out `directed`")
    require_within(len(graph), MAX_STATES, "states")
    edges: list[Edge] = list(graph.edges(data=True))
    if not graph.is_directed():
        edges += [(head, tail, data) for tail, head, data in edges if head != tail]

    base = edge_rewards(graph, edges, weights) + (float(reward) if isinstance(reward, Real) else 0.0)
    names, feature_table = edge_features(graph, edges, wanted)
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
        feature_table,
    )
    ends = terminal_mask(terminal, states)
    return Parts(states, tuple(actions), names, ends, pairs_of(outcomes, ends), Layout(_positions(graph)))


def _is_edge_list(source: nx.Graph | FilePath | pd.DataFrame) -> bool:
    if isinstance(source, nx.Graph | pd.DataFrame):
        return isinstance(source, pd.DataFrame)
    ending = ending_of(Path(source))
    if ending in _UNREAD_ENDINGS:
        raise InputError(
            f"{source}: a {ending} file is not read; save the graph as GraphML, in a file that ends in .graphml"
        )
    return ending not in (".graphml", ".xml")


def _renamed(graph: nx.Graph, attribute: str) -> nx.Graph:
    """Return a copy whose nodes are named by one of their attributes."""
    known = {key for _, data in graph.nodes(data=True) for key in data}
    if attribute not in known:
        raise InputError(f"node_name: {unknown('node attribute', attribute, sorted(known, key=str))}")
    names: dict[Hashable, Any] = {node: as_cell(name) for node, name in graph.nodes(data=attribute)}
    if nameless := [node for node, name in names.items() if name is None]:
        raise InputError(f"node_name: node {nameless[0]!r} has no {attribute}")
    require_distinct(list(names.values()), f"the nodes' attribute {attribute!r}")
    return nx.relabel_nodes(graph, names)


def _action_labels(edges: list[Edge], attribute: str | None) -> list[Hashable]:
    labels = []
    seen = Counter[tuple[Hashable, Hashable]]()
    for tail, head, data in edges:
        if attribute is not None and attribute not in data:
            raise InputError(f"the edge from {tail!r} to {head!r} has no attribute {attribute!r} to name its action")
        label = plain(head if attribute is None else data[attribute])
        seen[tail, label] += 1
        if seen[tail, label] > 1 and attribute is not None:
            raise InputError(f"two edges that leave {tail!r} have the action {label!r}; each needs its own")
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
    x, y = np.reshape(positions, (-1, 2)).T
    if positions and "epsg:4326" in str(graph.graph.get("crs")).casefold():
        x = x * np.cos(np.radians(y.mean()))  # a degree of longitude is the shorter, which would bend every angle
    return np.column_stack([x, -y if graph.graph.get(Y_RUNS_DOWN) else y])
