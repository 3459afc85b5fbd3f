"""Structure of a directed graph, given as a sparse adjacency matrix."""

import graphlib

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bihrl.model.support.arrays import Bools, Floats, Ints


def hops_from(graph: sparse.sparray, sources: Bools) -> Floats:
    """Return the fewest edges from any source to each node; infinite where there is no path."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    return csgraph.dijkstra(graph, indices=np.flatnonzero(sources), unweighted=True, min_only=True)


def reachable_from(graph: sparse.sparray, sources: Bools) -> Bools:
    """Mark the sources and every node that a path from them reaches."""
    return np.isfinite(hops_from(graph, sources))


def blocks_successors_first(graph: sparse.sparray) -> Ints:
    """Give each node its strongly connected component's number, such that no edge leads to a higher one."""
    count, component = csgraph.connected_components(graph, connection="strong")
    tail, head = (component[end] for end in graph.nonzero())
    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(range(count), ()))
    for block, successor in np.unique(np.column_stack([tail, head])[tail != head], axis=0).tolist():
        sorter.add(block, successor)
    return np.argsort(list(sorter.static_order()))[component]
