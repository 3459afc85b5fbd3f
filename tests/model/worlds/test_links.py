"""The ids and lines that a graph world keeps for each pair."""

import networkx as nx
import pandas as pd
import pytest

from bihrl import MDP
from bihrl.model.worlds.geometry import link_lines

LINKS = pd.DataFrame(
    {
        "Link ID": ["x", "y", "z"],
        "road": [7, 8, 9],
        "from_node_id": [3, 2, 1],
        "to_node_id": [1, 3, 2],
        "directed": [0, 1, 1],
        "geometry": ["LINESTRING (11 51, 10 51, 10 50)", None, None],
    }
)


def by_step(mdp, values):
    pairs = mdp.pairs
    steps = zip(pairs.state, pairs.transitions.indices, values, strict=True)
    return {(mdp.states[tail], mdp.states[head]): value for tail, head, value in steps}


@pytest.mark.parametrize(("named", "ids"), [(None, "xyz"), ("road", [7, 8, 9])])
def test_both_directions_share_an_id_and_a_terminal_states_links_are_left_out(named, ids):
    mdp = MDP.from_graph(LINKS, discount=1, link_id=named, terminal=[2]).with_state_features({"wet": [1]})
    assert by_step(mdp, mdp.layout.link_ids) == {(3, 1): ids[0], (1, 3): ids[0], (1, 2): ids[2]}


def test_osmnxs_keys_are_no_ids(tmp_path):
    streets = nx.MultiDiGraph([(1, 2, {"osmid": "70"}), (2, 1, {"osmid": "70"}), (2, 3, {"osmid": "80"})])
    nx.write_graphml(streets, tmp_path / "town.graphml")
    assert MDP.from_graph(tmp_path / "town.graphml", discount=1).layout.link_ids == ("70", "70", "80")
    assert MDP.from_graph(nx.path_graph(3), discount=1).layout.link_ids is None


def test_lines_run_from_tail_to_head_in_the_files_coordinates():
    mdp = MDP.from_graph(LINKS, discount=1, crs="epsg:4326").with_places({1: (10, 50), 2: (11, 50), 3: (11, 51)})
    assert mdp.layout.crs == "EPSG:4326"
    assert by_step(mdp, [line.coords[:] for line in link_lines(mdp.parts)]) == {
        (3, 1): [(11, 51), (10, 51), (10, 50)],
        (1, 3): [(10, 50), (10, 51), (11, 51)],
        (1, 2): [(10, 50), (11, 50)],
        (2, 3): [(11, 50), (11, 51)],
    }
