"""Write streets.graphml: a made-up town with a main road, a hill and a park."""

from pathlib import Path

import networkx as nx
import numpy as np

rng = np.random.default_rng(0)
town = nx.grid_2d_graph(7, 5)
town.remove_edges_from([((1, 0), (1, 1)), ((4, 3), (5, 3)), ((2, 4), (3, 4)), ((5, 0), (6, 0))])
for (column, row), crossing in town.nodes(data=True):
    crossing["x"], crossing["y"] = (100 * np.array([column, row]) + rng.normal(0, 15, 2)).round().tolist()
    crossing["park"] = column in (1, 2) and row >= 3
for one, other, street in town.edges(data=True):
    street["metres"] = round(np.hypot(*(town.nodes[one][axis] - town.nodes[other][axis] for axis in "xy")))
    street["main_road"] = one[1] == other[1] == 2
    street["steep"] = min(one[0], other[0]) >= 3 and max(one[1], other[1]) <= 1
town = nx.relabel_nodes(town, {(column, row): f"{'ABCDEFG'[column]}{row + 1}" for column, row in town})
nx.write_graphml(town, Path(__file__).with_name("streets.graphml"))
