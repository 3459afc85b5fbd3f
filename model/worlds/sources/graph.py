"""A world from a graph: its nodes are the states, and following an edge is an action."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from bihrl.model.io.cells import as_cell
from bihrl.model.io.labels import plain
from bihrl.model.io.text_files import FilePath, ending_of
from bihrl.model.runtime.limits import MAX_STATES, require_within
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.geometry import with_geometry
from bihrl.model.worlds.parts import Layout, Outcomes, Parts, pairs_of, terminal_mask, twin_label
from bihrl.model.worlds.places import with_places_of_nodes
from bihrl.model.worlds.sources.edge_attributes import EdgeAttributes, Missing
from bihrl.model.worlds.sources.edge_lists import read_edge_list
from bihrl.model.worlds.sources.graphml import read_graphml
from bihrl.model.worlds.sources.network import Edge, Network, edges_of, id_attribute, network_of, renamed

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
    link_id: str | None,
    missing: Missing,
    crs: str | None,
) -> Parts:
    """See `MDP.from_graph`."""
    if not isinstance(reward, Real | str | Mapping):
        raise InputError(f"reward must be a number, an attribute's name, or weights by attribute, not {reward!r}")
    wanted = (features,) if isinstance(features, str) else tuple(features)
    weights = {reward: 1.0} if isinstance(reward, str) else reward if isinstance(reward, Mapping) else {}
    if _is_edge_list(source):
        if node_name is not None:
            raise InputError("an edge list's nodes have no attributes; leave out `node_name`, or set `columns`")
        network = read_edge_list(source, directed, columns or {}, [*weights, *wanted], action, link_id)
    elif columns:
        raise InputError("only an edge list has columns; leave out `columns`")
    else:
        network = network_of(source, directed) if isinstance(source, nx.Graph) else read_graphml(Path(source), directed)
    if node_name is not None:
        network = renamed(network, node_name)
    require_within(len(network.nodes), MAX_STATES, "states")
    id_name = id_attribute(network.links, link_id)
    edges = edges_of(network, [action, id_name if link_id else None])

    attributes = EdgeAttributes(network, edges, missing)
    base = attributes.rewards(weights) + (float(reward) if isinstance(reward, Real) else 0.0)
    names, feature_table = attributes.features(wanted)
    nodes = tuple(network.nodes)
    ends = terminal_mask(terminal, nodes)
    number = {node: n for n, node in enumerate(nodes)}
    twins = _twins_of_zones(network, edges, {nodes[n] for n in np.flatnonzero(ends)})
    labels = _action_labels(edges, action)
    actions = {label: n for n, label in enumerate(dict.fromkeys(labels))}
    outcomes = Outcomes(
        np.array([number[edge.tail] for edge in edges], np.int64),
        np.array([actions[label] for label in labels], np.int64),
        np.array([twins.get(edge.head, number[edge.head]) for edge in edges], np.int64),
        np.ones(len(edges)),
        base,
        feature_table,
    )
    states = (*nodes, *map(twin_label, twins))
    ends = np.pad(ends, (0, len(twins)))
    by_pair = [edges[at] for at in np.lexsort([outcomes.action, outcomes.state]) if not ends[outcomes.state[at]]]
    ids = None if id_name is None else tuple(as_cell(edge.attributes.get(id_name)) for edge in by_pair)
    layout = with_geometry(Layout(link_ids=ids), by_pair)
    ending_twin = {number[zone]: twin for zone, twin in twins.items()}
    parts = Parts(states, tuple(actions), names, ends, pairs_of(outcomes, ends), layout, ending_twin)
    return with_places_of_nodes(parts, network, crs)


def _is_edge_list(source: nx.Graph | FilePath | pd.DataFrame) -> bool:
    if isinstance(source, nx.Graph | pd.DataFrame):
        return isinstance(source, pd.DataFrame)
    ending = ending_of(Path(source))
    if ending in _UNREAD_ENDINGS:
        raise InputError(
            f"{source}: a {ending} file is not read; save the graph as GraphML, in a file that ends in .graphml"
        )
    return ending not in (".graphml", ".xml")


def _twins_of_zones(network: Network, edges: list[Edge], terminal: set[Hashable]) -> dict[Hashable, int]:
    """Return the number of a further state for each zone that has a way in and a way out.

    Links into the zone lead to this twin. It has no way on, so only a trip whose goal it is enters it.
    """
    passable = {edge.tail for edge in edges} & {edge.head for edge in edges} if network.zones else set()
    zones = [zone for zone in network.zones if zone in passable and zone not in terminal]
    return {zone: n for n, zone in enumerate(zones, start=len(network.nodes))}


def _action_labels(edges: list[Edge], attribute: str | None) -> list[Hashable]:
    labels = []
    seen = Counter[tuple[Hashable, Hashable]]()
    for tail, head, data, _ in edges:
        if attribute is not None and attribute not in data:
            raise InputError(f"the edge from {tail!r} to {head!r} has no attribute {attribute!r} to name its action")
        label = plain(head if attribute is None else data[attribute])
        seen[tail, label] += 1
        if seen[tail, label] > 1 and attribute is not None:
            raise InputError(f"two edges that leave {tail!r} have the action {label!r}; each needs its own")
        labels.append(label if seen[tail, label] == 1 else f"{label}#{seen[tail, label]}")
    return labels
