"""A network from GraphML, with what networkx's reader would leave out or refuse."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, fromstring, tostring

import networkx as nx
import shapely

from bihrl.model.io.cells import shortened
from bihrl.model.io.labels import refuse_respelt_numbers
from bihrl.model.io.text_files import read_bytes
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.geometry import GEOMETRY, PLANE
from bihrl.model.worlds.sources.network import Link, Network, as_truth, require_agreement, with_defaults

_YED = ".//{http://www.yworks.com/xml/graphml}"


def read_graphml(path: Path, directed: bool | None) -> Network:
    """Read a file's one graph. A link's direction is its own where it states one, or where yEd drew its arrows."""
    content = read_bytes(path)
    try:
        root = fromstring(content)
        graphs = root.findall("{*}graph")
        if len(graphs) != 1:
            raise InputError(f"it must hold one graph, not {len(graphs)}")
        _ungroup(graphs[0])
        _assign_defaults(root)
        is_directed = graphs[0].get("edgedefault") == "directed"
        edges = {element: dict(element.attrib) for element in graphs[0].findall("{*}edge")}
        graph = _parsed(root, graphs[0])
        nodes = {node: with_defaults(data, graph, "node") for node, data in graph.nodes(data=True)}
        centres = _centres_in_drawing(graphs[0])
        nodes |= {node: {**nodes[node], "x": x, "y": y} for node, (x, y) in centres.items()}
        links = []
        for key, (element, stated) in enumerate(edges.items()):
            tail, head = stated["source"], stated["target"]
            attributes = dict(with_defaults(graph.edges[tail, head, key], graph, "edge"))
            if "id" in stated:
                attributes.setdefault("id", stated["id"])
            is_one_way = as_truth(stated.get("directed", attributes.get("directed")))
            link = Link(tail, head, attributes, not (is_directed if is_one_way is None else is_one_way))
            links.append(_as_drawn(link, element, centres, directed))
    except (ParseError, nx.NetworkXError, LookupError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid GraphML: {shortened(str(error))}") from None
    if any(link.is_two_way == directed for link in links):
        require_agreement(directed, is_directed)
    refuse_respelt_numbers(nodes, "node")
    return Network(nodes, links, lambda at: f"{path}, edge {at + 1}", PLANE if centres else graph.graph.get("crs"))


def _parsed(root: Element, graph: Element) -> nx.MultiDiGraph:
    """Let networkx read the attributes. Each edge's key is its number, as networkx would merge edges that share one."""
    graph.set("edgedefault", "directed")
    for number, edge in enumerate(graph.findall("{*}edge")):
        edge.attrib = {"id": str(number), "source": edge.attrib["source"], "target": edge.attrib["target"]}
    for key in root.findall("{*}key"):
        key.attrib.setdefault("attr.type", "string")
    for node in graph.findall("{*}node[{*}port]"):
        node[:] = node.findall("{*}data")
    return nx.parse_graphml(tostring(root, encoding="unicode"), force_multigraph=True)


def _centres_in_drawing(graph: Element) -> dict[Hashable, tuple[float, float]]:
    """Return the centres of yEd's nodes. It saves their top left corners, on a screen whose y runs down."""
    centres: dict[Hashable, tuple[float, float]] = {}
    for node in graph.findall("{*}node"):
        if (box := node.find(f"{_YED}Geometry")) is not None:
            x, y, width, height = (float(box.get(name, 0)) for name in ("x", "y", "width", "height"))
            centres[node.get("id")] = x + width / 2, -(y + height / 2)
    return centres


def _as_drawn(link: Link, edge: Element, centres: Mapping[Hashable, Any], directed: bool | None) -> Link:
    """Follow yEd's bends and arrows. It calls every graph directed, so `directed = false` overrides its arrows."""
    if (arrows := edge.find(f"{_YED}Arrows")) is None:
        return link
    bends = [(float(point.attrib["x"]), -float(point.attrib["y"])) for point in edge.iterfind(f"{_YED}Point")]
    if bends and link.tail in centres and link.head in centres:
        line = shapely.LineString([centres[link.tail], *bends, centres[link.head]])
        link = link._replace(attributes={**link.attributes, GEOMETRY: line})
    at_tail, at_head = (arrows.get(end, "none") != "none" for end in ("source", "target"))
    if at_tail and not at_head:
        link = link._replace(tail=link.head, head=link.tail)
    return link._replace(is_two_way=at_tail == at_head or directed is False)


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
