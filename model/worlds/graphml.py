"""A graph from GraphML, with what networkx's reader would leave out."""

import warnings
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

import networkx as nx

from bihrl.model.io.cells import shortened
from bihrl.model.io.labels import refuse_respelt_numbers
from bihrl.model.io.text_files import read_bytes
from bihrl.model.support.errors import InputError

Y_RUNS_DOWN = "y_runs_down"  # an attribute of a graph whose positions are a screen's

_YED_POSITION = ".//{http://www.yworks.com/xml/graphml}Geometry"


def read_graphml(path: Path) -> nx.Graph:
    """Read a file's one graph."""
    content = read_bytes(path)
    try:
        root = fromstring(content)
        graphs = root.findall("{*}graph")
        if len(graphs) != 1:
            raise InputError(f"it must hold one graph, not {len(graphs)}")
        _ungroup(graphs[0])
        _assign_defaults(root)
        graph = nx.parse_graphml(tostring(root, encoding="unicode"))
    except (ParseError, nx.NetworkXError, LookupError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid GraphML: {shortened(str(error))}") from None
    graph.graph[Y_RUNS_DOWN] = root.find(_YED_POSITION) is not None
    refuse_respelt_numbers(graph, "node")
    if not graph.is_directed():
        _warn_of_edges_listed_both_ways(path, root, graph)
    return graph


def _ungroup(graph: Element) -> None:
    """Lift what groups hold, open or closed, into the graph. A group is itself a node only if an edge touches it."""
    nodes = graph.findall(".//{*}node")
    edges = graph.findall(".//{*}edge")
    touched = {edge.get(end) for edge in edges for end in ("source", "target")}
    groups = {node for node in nodes if node.find("{*}graph") is not None}
    for group in groups:
        group.attrib.pop("yfiles.foldertype", None)
        group[:] = group.findall("{*}data")
    members = {*nodes, *edges}
    kept = [node for node in nodes if node not in groups or node.get("id") in touched]
    graph[:] = [*(child for child in graph if child not in members), *kept, *edges]


def _assign_defaults(root: Element) -> None:
    """Give the default of a key that is for all elements to those that use the key: nodes, edges or both."""
    for key in root.findall("{*}key[{*}default]"):
        [default, *_] = key.findall("{*}default")
        if default.text is None:
            key.remove(default)
        elif key.get("for", "all") == "all":
            holders = [holder for holder in ("edge", "node") if key.get("id") in _keys_used_by(root, holder)]
            for holder in holders or ["edge"]:
                twin = SubElement(root, key.tag, key.attrib | {"id": f"{key.get('id')} of {holder}s", "for": holder})
                twin.append(default)


def _keys_used_by(root: Element, holder: str) -> set[str | None]:
    return {data.get("key") for data in root.iterfind(f".//{{*}}{holder}/{{*}}data")}


def _warn_of_edges_listed_both_ways(path: Path, root: Element, graph: nx.Graph) -> None:
    listed = dict.fromkeys((edge.get("source"), edge.get("target")) for edge in root.iterfind(".//{*}edge"))
    for tail, head in listed:
        if tail != head and (head, tail) in listed and graph.number_of_edges(tail, head) > 1:
            warnings.warn(
                f"{path} is undirected and lists an edge from {tail!r} to {head!r} and one back, which are read as "
                'two roads; if they are one, list it once, or set edgedefault="directed"',
                stacklevel=5,
            )
            return
