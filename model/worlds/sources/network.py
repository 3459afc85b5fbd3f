"""Nodes and links as their source states them, whatever its format."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import networkx as nx

from bihrl.model.io.cells import as_cell, as_number, value_of
from bihrl.model.io.header import folded
from bihrl.model.io.labels import plain, unknown
from bihrl.model.support.errors import InputError

_ID_NAMES = ("link_id", "edge_id", "fid", "id", "objectid", "osmid")  # in order of preference
_SERIAL_NUMBERS = ("link_id", "edge_id", "fid", "id", "objectid", "key")  # which tell any two rows apart


class Link(NamedTuple):
    """A link as it is listed. Its geometry, if it has one, is the attribute of that name."""

    tail: Hashable
    head: Hashable
    attributes: Mapping[str, Any]
    is_two_way: bool


class Edge(NamedTuple):
    """One direction of a link."""

    tail: Hashable
    head: Hashable
    attributes: Mapping[str, Any]
    is_reversed: bool  # against the order in which its ends are listed


class Network(NamedTuple):
    """What a world is made from. A route may start or end in one of the `zones`, but not pass through it."""

    nodes: Mapping[Hashable, Mapping[str, Any]]  # with their attributes
    links: list[Link]
    place: Callable[[int], str] | None = None  # names a link of a file, by its number
    crs: Any = None
    zones: Collection[Hashable] = ()


def name_among(names: Iterable[str], wanted: str) -> str | None:
    """Return the attribute that is meant, as a table's column is found."""
    return min(
        (name for name in names if folded(str(name)) == folded(wanted)),
        key=lambda name: (name != wanted, name),
        default=None,
    )


def as_truth(cell: Any) -> bool | None:
    """Read a truth value, 1 or 0, or OpenStreetMap's yes or no."""
    answers: dict[Hashable, bool] = {1: True, 0: False, "yes": True, "no": False}
    return answers.get(value_of(str(cell).casefold()))


def network_of(graph: nx.Graph, directed: bool | None) -> Network:
    """Read a networkx graph, in which a link's attribute ``directed`` overrides the graph's kind."""
    require_agreement(directed, graph.is_directed())
    links = []
    for tail, head, data in graph.edges(data=True):
        attributes = with_defaults(data, graph, "edge")
        is_one_way = as_truth(attributes["directed"]) if "directed" in attributes else None
        is_two_way = not (graph.is_directed() if is_one_way is None else is_one_way)
        if not is_two_way and not graph.is_directed():
            raise InputError(
                f"the edge between {tail!r} and {head!r} is marked as directed, but an undirected graph does not "
                "keep its direction; pass a MultiDiGraph"
            )
        links.append(Link(plain(tail), plain(head), attributes, is_two_way))
    nodes = {plain(node): with_defaults(data, graph, "node") for node, data in graph.nodes(data=True)}
    return Network(nodes, links, crs=graph.graph.get("crs"))


def with_defaults(data: Mapping[str, Any], graph: nx.Graph, holder: str) -> Mapping[str, Any]:
    """Fill a node's or an edge's gaps with GraphML's defaults."""
    defaults = graph.graph.get(f"{holder}_default")
    return {**defaults, **data} if defaults else data


def require_agreement(directed: bool | None, is_directed: bool) -> None:
    """Refuse a `directed` that contradicts a graph which says so itself."""
    if directed is not None and directed != is_directed:
        raise InputError(f"the graph itself is {'' if is_directed else 'not '}directed; leave out `directed`")


def renamed(network: Network, attribute: str) -> Network:
    """Name the nodes by one of their attributes."""
    known = set[str]().union(*network.nodes.values())
    if attribute not in known:
        raise InputError(f"node_name: {unknown('node attribute', attribute, sorted(known, key=str))}")
    names: dict[Hashable, Hashable] = {}
    nodes: dict[Hashable, Mapping[str, Any]] = {}
    for node, attributes in network.nodes.items():
        name = as_cell(attributes.get(attribute))
        if name is None or name != name:
            raise InputError(f"node_name: node {node!r} has no {attribute}")
        if isinstance(name, float) and name.is_integer():  # igraph saves every number as a double
            name = int(name)
        if name in nodes:
            raise InputError(f"{name!r} occurs more than once in the nodes' attribute {attribute!r}")
        names[node], nodes[name] = name, attributes
    links = [link._replace(tail=names[link.tail], head=names[link.head]) for link in network.links]
    return network._replace(nodes=nodes, links=links)


def id_attribute(links: list[Link], named: str | None) -> str | None:
    """Return the attribute that holds the links' own ids: the one that the user names, or one of a usual name."""
    known = set[str]().union(*(link.attributes for link in links))
    if named is not None:
        if (name := name_among(known, named)) is None:
            raise InputError(f"link_id: {unknown('attribute', named, sorted(known, key=str))}")
        return name
    for name in filter(None, (name_among(known, usual) for usual in _ID_NAMES)):
        # OSMnx's `id` counts parallel edges, so nearly all are 0. Its `osmid` is shared by all the links of a way.
        ids = {as_cell(link.attributes.get(name)) for link in links}
        if name.casefold() != "id" or len(ids) >= len({frozenset(link[:2]) for link in links}):
            return name
    return None


def edges_of(network: Network, distinguishing: Collection[str | None]) -> list[Edge]:
    """Return each direction in which each link can be taken, in networkx's order, which numbers parallel edges.

    Links that differ in one of the `distinguishing` attributes are never taken for the same road.
    """
    number = {node: n for n, node in enumerate(network.nodes)}
    between = defaultdict[tuple[Hashable, Hashable], list[int]](list)
    for at, (tail, head, _, is_two_way) in enumerate(network.links):
        between[(head, tail) if is_two_way and number[head] < number[tail] else (tail, head)].append(at)
    there, back = [], []
    for tail, head in sorted(between, key=lambda ends: number[ends[0]]):
        for first, last in _roads(network, between[tail, head], distinguishing):
            out, home = (first, last) if first.tail == tail else (last, first)
            there.append(Edge(tail, head, out.attributes, out.tail != tail))
            if first.is_two_way and head != tail:
                back.append(Edge(head, tail, home.attributes, home.tail != head))
    return there + back


def _roads(network: Network, parallel: list[int], distinguishing: Collection[str | None]) -> Iterable[list[Link]]:
    """Pair each link with its listing from the other end, or else with itself.

    Read as a second road, a link that is listed twice would double its share of the choices.
    """
    if len(parallel) == 1:
        return [[network.links[parallel[0]]] * 2]
    roads: dict[Hashable, list[Link]] = {}
    for at in parallel:
        link = network.links[at]
        if not link.is_two_way and network.place is None:  # a MultiDiGraph means its parallel edges
            roads[at] = [link, link]
            continue
        where = f"{network.place(at)}: this" if network.place else "the graph"
        repeats = f"{where} repeats the edge between {link.tail!r} and {link.head!r}"
        road = roads.setdefault((link.is_two_way, frozenset(_description(link, distinguishing))), [link, link])
        if road[0] is not link:
            if link.tail in (road[0].tail, road[1].tail):
                raise InputError(
                    f"{repeats}; list it once or, if these are two roads, give them ids and set `link_id` to those"
                )
            road[1] = link
        elif _has_a_doubtful_reverse(link, roads.values(), distinguishing):
            raise InputError(
                f"{repeats} from its other end, with other attributes; list it once. If these are its two directions, "
                "make the graph `directed`; if they are two roads, list both from one end, or set `link_id`"
            )
    return roads.values()


def _has_a_doubtful_reverse(link: Link, roads: Iterable[list[Link]], distinguishing: Collection[str | None]) -> bool:
    return link.is_two_way and any(
        first is last
        and first.is_two_way
        and first.tail != link.tail
        and all(first.attributes.get(name) == link.attributes.get(name) for name in filter(None, distinguishing))
        for first, last in roads
    )


def _description(link: Link, distinguishing: Collection[str | None]) -> Iterator[tuple[str, Hashable]]:
    """Give the attributes that make a link the road that it is. Numbers are the same however they are written."""
    for name, value in link.attributes.items():
        is_serial_number = link.is_two_way and folded(str(name)) in _SERIAL_NUMBERS
        if (name in distinguishing or not is_serial_number) and (cell := as_cell(value)) is not None:
            number = as_number(cell)
            yield name, number if number == number else str(cell)
