"""Networks, maps and arrays as other programs save them."""

import gzip

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import bihrl
from bihrl import MDP

OSM = nx.MultiDiGraph(
    [
        ("1", "2", {"length": "80.5", "highway": "primary", "bridge": "yes", "lanes": "['2', '1']", "oneway": "True"}),
        ("2", "3", {"length": "20", "highway": "['service', 'primary']", "lanes": "2", "maxspeed": "30 mph"}),
        ("3", "1", {"length": "7", "highway": "residential", "oneway": "False", "maxspeed": "50"}),
    ]
)
TNTP = "<NUMBER OF LINKS> 2\n<END OF METADATA>\n\n~\tInit node \tTerm node\tFree Flow Time\t;\n"
TNTP += "\t1\t2\t3\t;\n\t2\t1\t4\t;\n"
SNAP = "# A toy graph\n# FromNodeId\tToNodeId\tminutes\n1\t2\t3\n2\t1\t4\n"
ROOM = "type octile\nheight 2\nwidth 3\nmap\n.G@\nTS.\n"
YED = """<node id="{}"><data key="g"><y:ShapeNode><y:Geometry x="0" y="{}"/>
<y:NodeLabel>{}</y:NodeLabel></y:ShapeNode></data></node>"""


def graphml(body, keys="", edges="undirected"):
    return (
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="http://www.yworks.com/xml/graphml">'
        f'<key id="g" for="node" yfiles.type="nodegraphics"/>{keys}'
        f'<graph edgedefault="{edges}">{body}</graph></graphml>'
    )


DRAWN = graphml(YED.format("n0", 0, "home") + YED.format("n1", 90, "work") + '<edge source="n0" target="n1"/>')


def rewards_of(mdp, theta=None):
    """r(s,a) where it exists, as {(state, action): reward}."""
    return bihrl.plan(mdp.with_discount(1e-12), beta=0, theta=theta).q.to_series().dropna().round(8).to_dict()


def features_of(mdp):
    """Each feature's values, edge by edge, in a world with no base reward."""
    return {name: list(rewards_of(mdp, {name: 1}).values()) for name in mdp.feature_names}


@pytest.fixture
def load(tmp_path):
    def load(name, content, **arguments):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return MDP.from_graph(tmp_path / name, discount=0.9, **arguments)

    return load


@pytest.fixture(params=["GraphML", "gzip", "networkx", "edge list"])
def streets(request, load):
    """The same streets, by each way of giving them."""
    text = "\n".join(nx.generate_graphml(OSM))
    return {
        "GraphML": lambda **arguments: load("a.graphml", text, **arguments),
        "gzip": lambda **arguments: load("a.graphml.gz", gzip.compress(text.encode()), **arguments),
        "networkx": lambda **arguments: MDP.from_graph(OSM, discount=0.9, **arguments),
        "edge list": lambda **arguments: load(
            "a.csv", nx.to_pandas_edgelist(OSM).to_csv(), directed=True, columns={"directed": ""}, **arguments
        ),
    }[request.param]


class TestAttributes:
    def test_text_gives_indicators_and_step_a_constant(self, streets):
        assert features_of(streets(reward=0, features=["length", "highway", "bridge", "lanes=1", "step"])) == {
            "length": [80.5, 20, 7],
            "highway=primary": [1, 1, 0],
            "highway=residential": [0, 0, 1],
            "highway=service": [0, 1, 0],
            "bridge=yes": [1, 0, 0],
            "lanes=1": [1, 0, 0],
            "step": [1, 1, 1],
        }

    def test_the_same_names_weigh_the_base_reward(self, streets):
        mdp = streets(reward={"length": -1, "bridge=yes": 100, "maxspeed=50.0": 10, "step": -0.25})
        assert rewards_of(mdp) == {("1", "2"): 19.25, ("2", "3"): -20.25, ("3", "1"): 2.75}

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"features": ["highway=primry"]}, "highway: unknown value 'primry'; did you mean 'primary'"),
            ({"features": ["highway", "highway=primary"]}, "'highway=primary' occurs more than once"),
            ({"features": ["maxspeed"]}, "maxspeed.* is (missing|'30 mph', which is no finite number)"),
            ({"reward": "highway"}, "give a weight to each value, such as 'highway=primary'"),
        ],
    )
    def test_bad_names_are_refused(self, streets, arguments, message):
        with pytest.raises(ValueError, match=message):
            streets(**arguments)

    @pytest.mark.parametrize("feature", ["kind", "kind=main"])
    def test_a_value_that_is_spelt_two_ways_is_refused(self, load, feature):
        with pytest.raises(ValueError, match="'Main' and 'main' would be read as two values"):
            load("a.csv", "from,to,kind\na,b,main\nb,a,Main\n", directed=True, features=[feature])

    def test_a_list_of_numbers_counts_as_its_mean(self):
        graph = OSM.copy()
        graph.edges["3", "1", 0]["lanes"] = [1, 4]
        mdp = MDP.from_graph(graph, discount=0.9, reward=0, features=["lanes", "oneway"], missing={"oneway": 0})
        assert features_of(mdp) == {"lanes": [1.5, 2, 2.5], "oneway": [1, 0, 0]}

    def test_a_value_says_whether_nodes_or_edges_are_meant(self):
        graph = OSM.copy()
        graph.nodes["1"]["highway"] = "traffic_signals"
        mdp = MDP.from_graph(graph, discount=0.9, reward=0, features=["highway=service", "highway=traffic_signals"])
        assert features_of(mdp) == {"highway=service": [0, 1, 0], "highway=traffic_signals": [0, 0, 1]}

    def test_the_graphs_own_names_come_first(self):
        graph = nx.DiGraph([(0, 0, {"step": 3, "a=b": 4})])
        mdp = MDP.from_graph(graph, discount=0.9, reward=0, features=["step", "a=b"])
        assert features_of(mdp) == {"step": [3], "a=b": [4]}

    @pytest.mark.parametrize(("crs", "width"), [("epsg:4326", 1), ("EPSG:32633", 2)])
    def test_at_sixty_degrees_north_a_degree_of_longitude_is_half_as_long(self, load, crs, width):
        graph = nx.Graph([("a", "b")], crs=crs)
        nx.set_node_attributes(graph, {"a": {"x": "10", "y": "59.5"}, "b": {"x": "12", "y": "60.5"}})
        position = load("a.graphml", "\n".join(nx.generate_graphml(graph))).layout.position
        assert_allclose(position[1] - position[0], [width, 1])


class TestEdgeLists:
    @pytest.mark.parametrize("edit", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n")])
    @pytest.mark.parametrize(
        ("name", "text", "arguments"),
        [
            ("od.csv", "D,O,km\n2,1,3\n1,2,4\n", {"reward": "km", "columns": {"source": "O", "target": "D"}}),
            ("net.tntp", TNTP, {"reward": "free_flow_time", "directed": None}),
            (
                "net.tntp",
                TNTP.replace(" ", "_").replace("\t", " ").replace("D_OF_", "D OF "),
                {"reward": "Free_Flow_Time"},
            ),
            ("snap.txt", SNAP, {"reward": "minutes"}),
            ("snap.txt", "# Roads\n1 2 3\n2 1 4\n", {"reward": "column3"}),
            ("table.txt", "#\tsource\ttarget\tkm\n7\t1\t2\t3\n8\t2\t1\t4\n", {"reward": "km"}),
        ],
    )
    def test_each_format_gives_the_same_links(self, load, name, text, arguments, edit):
        assert rewards_of(load(name, edit(text), **{"directed": True} | arguments)) == {("1", "2"): 3, ("2", "1"): 4}

    @pytest.mark.parametrize(
        ("name", "text", "arguments", "message"),
        [
            ("od.csv", "O,D\n1,2\n", {}, "but has 'O', 'D'; set `columns`"),
            ("od.csv", "O,D\n1,2\n", {"columns": {"from": "O"}}, "columns: unknown role 'from'"),
            ("od.csv", "O,D\n1,2\n", {"columns": {"source": "O", "target": "o"}}, "are both the column 'O'"),
            ("od.csv", "O,D\n1,2\n", {"node_name": "O"}, "leave out `node_name`"),
            ("a.graphml", DRAWN, {"columns": {"source": "O"}}, "leave out `columns`"),
            ("net.tntp", TNTP.replace("\t2\t1\t4\t;\n", ""), {}, "declares 2 links, but lists 1"),
            ("net.tntp", TNTP.replace("\t4", ""), {}, "line 6: there are 2 values, but 3 columns"),
            ("net.tntp", TNTP, {"directed": False}, "the graph itself is directed"),
            ("node.tntp", "node\tX\tY\t;\n1\t0\t0\t;\n", {}, "is no TNTP network"),
            (
                "snap.txt",
                "# Roads\nsource target\n1 2\n",
                {},
                "line 2: a link starts with the numbers of its two nodes",
            ),
            ("snap.txt", SNAP, {"directed": None}, "set `directed`"),
            ("saved.gml", DRAWN, {}, r"a \.gml file is not read; .* ends in \.graphml"),
        ],
    )
    def test_bad_files_are_named(self, load, name, text, arguments, message):
        with pytest.raises(ValueError, match=message):
            load(name, text, **{"directed": True} | arguments)


class TestDrawings:
    def test_an_attribute_names_the_nodes_and_a_screens_y_is_turned_up(self, load):
        mdp = load("a.graphml", DRAWN, node_name="label", terminal=["work"])
        assert rewards_of(mdp) == {("home", "work"): -1}
        assert mdp.layout.position.tolist() == [[0, 0], [0, -90]]

    def test_a_name_that_is_not_found_points_to_node_name(self, load, tmp_path):
        (tmp_path / "trips.csv").write_text("path\nhome work\n")
        with pytest.raises(ValueError, match=r"unknown state 'home'.*'label', set node_name"):
            bihrl.read_trajectories(tmp_path / "trips.csv", load("a.graphml", DRAWN), path_separator=" ")

    @pytest.mark.parametrize(
        ("text", "attribute", "message"),
        [
            (DRAWN, "Label", "unknown node attribute 'Label'; did you mean 'label'"),
            (DRAWN.replace(">work<", ">home<"), "label", "'home' occurs more than once"),
            (DRAWN.replace(">work<", "> <"), "label", "node 'n1' has no label"),
            (DRAWN.replace("</graphml>", "<graph/></graphml>"), None, "must hold one graph, not 2"),
        ],
    )
    def test_bad_drawings_are_named(self, load, text, attribute, message):
        with pytest.raises(ValueError, match=message):
            load("a.graphml", text, node_name=attribute)

    @pytest.mark.parametrize("holder", ['for="all"', 'for="edge"', ""])
    def test_a_default_fills_the_gaps(self, load, holder):
        key = f'<key id="t" {holder} attr.name="toll" attr.type="double"><default>1</default></key>'
        body = '<edge source="a" target="b"><data key="t">5</data></edge><edge source="b" target="a"/>'
        mdp = load("a.graphml", graphml(body, key, "directed"), reward=0, features=["toll"])
        assert features_of(mdp) == {"toll": [5, 1]}

    @pytest.mark.parametrize("state", ["group", "folder"])
    def test_a_groups_links_are_read_whether_it_is_open_or_closed(self, load, state):
        inner = '<graph><node id="b"/><node id="c"/><edge source="b" target="c"/></graph>'
        body = f'<node id="a"/><node id="g" yfiles.foldertype="{state}">{inner}</node><edge source="a" target="b"/>'
        mdp = load("a.graphml", graphml(body))
        assert mdp.states == ("a", "b", "c")
        assert set(map("".join, rewards_of(mdp))) == {"ab", "ba", "bc", "cb"}


class TestMovingAI:
    def test_ground_and_swamp_are_open(self):
        mdp = MDP.from_grid(ROOM, discount=0.9)
        assert mdp.states == ("x0y0", "x1y0", "x1y1", "x2y1")
        assert mdp.feature_names == ("S",)
        assert not mdp.terminal.any()

    @pytest.mark.parametrize(
        ("text", "message"),
        [(ROOM.removesuffix("TS.\n"), "the height 2 .* has 1 rows"), (ROOM.replace("S", "?"), "line 6, column 2")],
    )
    def test_bad_maps_are_named(self, text, message):
        with pytest.raises(ValueError, match=message):
            MDP.from_grid(text, discount=0.9)


class TestAMatrixForEachAction:
    @pytest.mark.parametrize("n_actions", [2, 3])
    @pytest.mark.parametrize("matrix", [sparse.csr_array, sparse.csc_matrix])
    def test_gives_the_values_of_the_random_policy(self, n_actions, matrix):
        rng = np.random.default_rng(0)
        transitions = rng.dirichlet(np.ones(3), (n_actions, 3))
        reward = rng.normal(size=(n_actions, 3, 3))
        mdp = MDP.from_arrays(list(map(matrix, transitions)), list(map(matrix, reward)), discount=0.5)
        expected_reward = (transitions * reward).sum(axis=2)
        values = np.linalg.solve(np.eye(3) - 0.5 * transitions.mean(axis=0), expected_reward.mean(axis=0))
        assert_allclose(bihrl.plan(mdp, beta=0).q.T, expected_reward + 0.5 * transitions @ values, atol=1e-6)

    def test_shapes_must_agree(self):
        with pytest.raises(ValueError, match="one matrix for each action, all of one shape"):
            MDP.from_arrays([sparse.eye_array(2), sparse.eye_array(3)], np.zeros((2, 2)), discount=0.5)
