"""What a world's file says is used, or refused with the key that says what was meant."""

import shutil
from pathlib import Path

import gymnasium
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_allclose
from scipy.special import expit
from typer.testing import CliRunner

import bihrl
from bihrl import MDP, Trajectory
from bihrl._cli.commands import app
from bihrl._study import Study

CASES = Path(__file__).parents[2] / "cases"


def chance(mdp, path, theta=None, actions=None):
    """The probability of a trip to its last state, under recursive logit."""
    trips = [Trajectory(path, actions, goal=path[-1])]
    tasks = bihrl.goal_tasks(mdp, trips, reward=0)
    return np.exp(bihrl.log_likelihood(tasks, (), trips, theta=theta, beta=1, backup="logsumexp")[0])


def near(probability):
    return pytest.approx(probability, abs=1e-6)


def graph(source, **arguments):
    return MDP.from_graph(CASES / source if isinstance(source, str) else source, discount=1, **arguments)


def graphml(edges):
    keys = '<key id="m" for="edge" attr.name="metres" attr.type="double"/>'
    return f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{keys}<graph>{edges}</graph></graphml>'


def edge(tail, head, metres=1):
    return f'<edge source="{tail}" target="{head}"><data key="m">{metres}</data></edge>'


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where commands write

    def save(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


class TestDrawnGoals:
    def test_a_study_with_the_goals_drawn_is_that_without(self, tmp_path):
        folder = shutil.copytree(CASES / "two-goals-drawn", tmp_path / "case")
        point = {"theta": np.array([-1.42]), "beta_log__": np.log(1.97)}
        drawn = Study(folder / "marked.toml").model.compile_logp()(point)
        (folder / "marked.txt").write_text((folder / "marked.txt").read_text().replace("G", "."))
        assert drawn == pytest.approx(Study(folder / "marked.toml").model.compile_logp()(point))

    def test_only_a_trip_with_a_goal_of_its_own_passes_a_drawn_one(self):
        def world(text):
            mdp = MDP.from_grid(text, discount=0.5, goal_reward=3).with_state_features({"wet": ["x1y0"]})
            return mdp.with_turns(["back"]).with_discount(1)

        rows = pd.DataFrame({"path": ["x0y0 x1y0 x2y0", "x0y0 x1y0"], "goal": ["x2y0", None]})
        through, ending = bihrl.read_trajectories(rows, world(".G."), path_separator=" ")
        assert chance(world(".G."), through.states, [-2, -2]) == near(chance(world("..."), through.states, [-2, -2]))
        assert ending.goal is None
        with pytest.raises(ValueError, match="goes on after"):
            bihrl.read_trajectories(rows[["path"]], world(".G."), path_separator=" ")

    def test_a_trips_own_reward_replaces_the_drawn_one(self):
        mdp = MDP.from_grid(".G", discount=0.9, goal_reward=10).with_goal("x1y0", reward=3)
        assert bihrl.plan(mdp, beta=1, backup="max").values[0] == near(2)


class TestBumping:
    def test_without_it_only_open_moves_share_the_choice(self):
        mdp = MDP.from_grid("...\n..G", discount=0.9, bumping=False, slip=0.2)
        steps = [
            Trajectory(["x0y0", "x1y0"], "E"),
            Trajectory(["x0y0", "x0y0"], "E"),
            Trajectory(["x1y0", "x2y0"], "E"),
        ]
        assert_allclose(np.exp(bihrl.log_likelihood(mdp, (), steps, beta=0)), [0.8 / 2, 0.1 / 2, 0.8 / 3])
        with pytest.raises(ValueError, match="'N' is not available"):
            bihrl.log_likelihood(mdp, (), [Trajectory(["x0y0", "x0y0"], "N")], beta=0)

    @pytest.mark.parametrize(
        ("command", "key", "last_path", "is_pointed_to"),
        [
            ("check", "", "x1y1 x2y1", True),
            ("fit", "", "x1y1 x2y1", True),
            ("check", "", "x1y1 x1y1 x2y1", False),
            ("check", "bumping = false", "x1y1 x2y1", False),
        ],
    )
    def test_commands_point_to_the_key(self, saved, command, key, last_path, is_pointed_to):
        saved("room.txt", "...\n..G\n")
        saved("walks.csv", "path\n" + "x0y0 x1y0 x0y0 x0y1 x1y1 x2y1\n" * 40 + last_path)
        study = f"""trajectories = {{ files = "walks.csv", path_separator = " " }}
            priors.beta = {{ dist = "LogNormal", mu = 0, sigma = 1 }}
            sampler = {{ draws = 100, tune = 100, chains = 2, cores = 1, seed = 0 }}
            [world]\ngrid = "room.txt"\ndiscount = 0.9\n{key}"""
        result = CliRunner().invoke(app, [command, str(saved("study.toml", study))])
        assert result.exit_code == 0, result.output
        assert ("bumping = false" in result.output) == is_pointed_to


def town(links, **places):
    """A directed graph of (tail, head, the bends between them)."""
    streets = nx.MultiDiGraph()
    streets.add_nodes_from((node, {"x": x, "y": y}) for node, (x, y) in places.items())
    for tail, head, *bends in links:
        line = {"geometry": shapely.LineString([places[tail], *bends, places[head]])} if bends else {}
        streets.add_edge(tail, head, **line)
    return streets


def turns_along(streets, path, actions=None):
    """The turn features of a path's last step, from how a myopic agent's odds of it against going to z change."""
    streets = streets.copy()
    streets.add_edge(path[-2], "z")
    streets.add_nodes_from([("z", streets.nodes[path[-2]])])
    streets.add_edges_from((node, node) for node in (path[-1], "z") if not streets.out_degree(node))
    mdp = MDP.from_graph(streets, discount=1e-9, reward=0).with_turns()
    walks = [Trajectory(path, actions), Trajectory([*path[:-1], "z"], actions and [*actions[:-1], "z"])]
    odds = {
        name: -np.diff(bihrl.log_likelihood(mdp, (), walks, theta={name: 1}, beta=1))[0] for name in mdp.feature_names
    }
    return {name: round(value, 6) for name, value in odds.items() if abs(value) > 1e-6}


class TestHeadings:
    def test_a_curved_street_starts_straight_on(self):
        assert chance(graph("curved-street/town.graphml", reward=0).with_turns(), "123", {"left": -2}) == near(0.5)

    def test_back_is_by_the_same_road(self):
        places = {"a": (0, 0), "b": (0, 100)}
        assert turns_along(town([("a", "b"), ("b", "a", (-50, 100), (-50, 0))], **places), "aba") == {"left": 1}
        assert turns_along(town([("a", "b", (30, 50)), ("b", "a", (30, 50))], **places), "aba") == {"back": 1}

    def test_parallel_roads_are_left_each_by_its_own_heading_and_arrived_by_in_the_mean(self):
        places = {"a": (0, 0), "b": (0, 100), "c": (0, 200)}
        fork = town([("a", "b"), ("b", "c"), ("b", "c", (90, 110))], **places)
        assert turns_along(fork, "abc", ["b", "c"]) == {}
        assert turns_along(fork, "abc", ["b", "c#2"]) == {"right": 1}
        assert turns_along(town([("a", "b"), ("a", "b", (-90, 90)), ("b", "c")], **places), "abc") == {"left": 0.5}

    @pytest.mark.parametrize(
        "line", ["LINESTRING (0 100, 0 200, -200 200)", "MULTILINESTRING Z ((-200 200 1, 0 200 1, 0 100 1))"]
    )
    def test_an_edge_lists_geometry_is_turned_to_fit_its_places(self, line):
        links = pd.DataFrame({"u": [1, 2, 1], "v": [2, 3, 3], "WKT": [None, line, None]})
        mdp = graph(links, directed=True, reward=0).with_places({1: (0, 0), 2: (0, 100), 3: (-200, 200)})
        assert chance(mdp.with_turns(), [1, 2, 3], {"left": -2}) == near(0.5)

    @pytest.mark.parametrize(
        ("line", "message"), [("c(0, 1)", "no LINESTRING"), ("LINESTRING (90 9, 91 9)", "does not meet")]
    )
    def test_geometry_that_cannot_be_used_is_refused_only_for_turns(self, line, message):
        links = pd.DataFrame({"from": [1], "to": [2], "geometry": [line]})
        mdp = graph(links, directed=False).with_places({1: (0, 0), 2: (0, 1)})
        with pytest.raises(ValueError, match=message):
            mdp.with_turns()

    @pytest.mark.parametrize(
        "crs", ["+proj=longlat +ellps=WGS84 +datum=WGS84 +no_defs", "{'init': 'epsg:4326'}", "EPSG:4258"]
    )
    def test_any_spelling_of_degrees_scales_longitude(self, saved, crs):
        text = (CASES / "degrees-unscaled/new.graphml").read_text().replace("epsg:4326", crs)
        assert chance(graph(saved("a.graphml", text), reward=0).with_turns(), "123", {"left": -2}) == near(0.5)

    def test_one_node_without_a_place_does_not_drop_left_and_right(self):
        streets = town([("a", "b"), ("b", "a")], a=(0, 0), b=(0, 1))
        streets.add_edge("b", "added")
        with pytest.raises(ValueError, match="node 'added' has no place"):
            graph(streets).with_turns()
        assert graph(streets).with_turns(["back"]).feature_names == ("back",)

    def test_places_that_may_be_degrees_need_their_units(self):
        def study(key):
            text = f"""trajectories = "a.csv"\n[world]\ngraph = "links.csv"\nplaces = "nodes.csv"\ndirected = true
                reward = 0\ndiscount = 1\nturns = true\n{key}"""
            return Study(CASES / "degrees-unscaled/study.toml", text).by_task[None]

        with pytest.raises(ValueError, match='set crs = "EPSG:4326"'):
            study("")
        assert chance(study('crs = "EPSG:4326"'), "123", {"left": -2}) == near(0.5)
        assert chance(study('crs = "plane"'), "123", {"left": -2}) == near(expit(-2))
        with pytest.raises(ValueError, match="'degree' is no coordinate system"):
            study('crs = "degree"')

    def test_columns_of_longitude_and_latitude_say_so_themselves(self):
        nodes = pd.read_csv(CASES / "degrees-unscaled/nodes.csv").set_axis(["node_id", "Lon", "Lat"], axis=1)
        mdp = graph("degrees-unscaled/links.csv", directed=True, reward=0).with_places(nodes)
        assert chance(mdp.with_turns(), "123", {"left": -2}) == near(0.5)


class TestTNTP:
    def test_no_route_passes_through_a_zone(self):
        assert chance(graph("tntp-zones/net.tntp", reward={"length": -1}), "1452") == near(1)

    @pytest.mark.parametrize("turns", [False, True])
    @pytest.mark.parametrize("discount", [1, 0.9])
    def test_a_trip_is_as_in_the_network_without_the_other_zones(self, saved, turns, discount):
        streets = [(4, 5), (5, 6), (4, 6), (1, 4), (1, 5), (2, 6), (2, 4), (3, 5), (3, 6)]
        links = [*streets, *(link[::-1] for link in streets)]
        text = "<FIRST THRU NODE> 4\n<END OF METADATA>\n~ from to ;\n" + "".join(f"{a} {b} ;\n" for a, b in links)

        def score(source, path):
            mdp = MDP.from_graph(source, discount=discount, reward=-2)
            mdp = mdp.with_turns() if turns else mdp
            trips = bihrl.read_trajectories(pd.DataFrame({"path": [list(path)], "goal": path[-1]}), mdp)
            tasks = bihrl.goal_tasks(mdp, trips, reward=1)
            return bihrl.log_likelihood(tasks, (), trips, theta=[-1] * turns, beta=1, backup="logsumexp")[0]

        for path in ("1462", "26453", "354", "451"):
            kept = [
                (str(a), str(b)) for a, b in links if (a > 3 or a == int(path[0])) and (b > 3 or b == int(path[-1]))
            ]
            assert score(saved("net.tntp", text), path) == near(score(nx.DiGraph(kept), path))
        with pytest.raises(ValueError, match="zone '3'"):
            score(saved("net.tntp", text), "15362")

    @pytest.mark.parametrize("name", ["blank", "unnamed"])
    def test_ragged_rows_are_read(self, name):
        mdp = graph(f"tntp-ragged/{name}.tntp", reward={"length": -1}, terminal=["2"])
        assert bihrl.plan(mdp, beta=1).values[0] == near(-5)

    def test_an_empty_cell_shifts_no_other(self):
        mdp = graph("tntp-ragged/blank.tntp", reward={"b": -1, "free_flow_time": -1}, missing=7, terminal=["1"])
        assert bihrl.plan(mdp, beta=1).values[1] == near(-7.15)

    def test_the_node_file_gives_places(self):
        mdp = graph("tntp-ragged/good.tntp").with_places(CASES / "tntp-ragged/node.tntp")
        assert mdp.layout.position.tolist() == [[0, 0], [1, 0]]


def steps_of(mdp):
    return {"".join(step) for step in bihrl.plan(mdp.with_discount(0.5), beta=0).q.to_series().dropna().index}


class TestDirections:
    def test_graphml_with_both_kinds_of_edge(self):
        assert steps_of(graph("graphml-mixed/mixed.graphml")) == {"ab", "bc", "cb"}

    @pytest.mark.parametrize("directed", [None, True, False])
    def test_a_gmns_link_has_its_own_direction(self, directed):
        ends = {"source": "from_node_id", "target": "to_node_id"}
        assert chance(graph("gmns-two-way/link.csv", directed=directed, columns=ends), "123") == near(expit(-1))

    def test_gephis_type_is_a_direction(self, saved):
        assert steps_of(graph(saved("a.csv", "Source,Target,Type\na,b,Directed\nb,c,Undirected\n"))) == {
            "ab",
            "bc",
            "cb",
        }

    @pytest.mark.parametrize("directed", [True, False])
    def test_a_column_oneway_that_says_otherwise_is_followed_or_overlooked_on_request(self, saved, directed):
        path = saved("a.csv", "from,to,oneway\na,b,yes\nb,c,no\nc,a,yes\n")
        with pytest.raises(ValueError, match='directed = "oneway"'):
            graph(path, directed=directed)
        assert steps_of(graph(path, columns={"directed": "oneway"})) == {"ab", "bc", "cb", "ca"}
        assert len(steps_of(graph(path, directed=directed, columns={"directed": ""}))) == (3 if directed else 6)

    @pytest.mark.parametrize("arguments", [{"directed": True}, {"columns": {"directed": "oneway"}}])
    def test_osmnx_lists_each_direction_itself(self, saved, arguments):
        path = saved("a.csv", "u,v,key,oneway,reversed\na,b,0,False,False\nb,a,0,False,True\nb,b,0,True,False\n")
        assert steps_of(graph(path, **arguments)) == {"ab", "ba", "bb"}

    @pytest.mark.parametrize("directed", [None, False])
    def test_yeds_plain_lines_go_both_ways(self, directed):
        assert chance(graph("yed-plain-lines/drawn.graphml", directed=directed), "abc") == near(
            np.exp(-1) * (1 - np.exp(-1))
        )

    def test_yeds_arrow_may_be_at_the_source(self, saved):
        text = (CASES / "yed-plain-lines/drawn.graphml").read_text().replace('source="none"', 'source="standard"', 1)
        assert steps_of(graph(saved("a.graphml", text))) == {"ba", "bc", "cb", "ca", "ac"}


class TestRepeatedRoads:
    def test_parallel_roads_that_share_a_key_keep_their_lengths(self):
        mdp = graph("graphml-same-key/town.graphml", reward={"length": -0.01})
        assert chance(mdp, "13") == near(1 - np.exp(-2.3) / np.exp([-1, -9, -2.3]).sum())

    def test_a_road_that_is_listed_from_both_ends_is_one(self, saved):
        listed = saved("a.graphml", graphml(edge("a", "b") + edge("b", "a")))
        table = saved("a.csv", "id,from,to,metres\n1,a,b,1\n2,b,a,1.0\n")
        assert steps_of(graph(listed)) == steps_of(graph(table, directed=False)) == {"ab", "ba"}

    @pytest.mark.parametrize("edges", [edge("a", "b") * 2, edge("a", "b") + edge("b", "a", 2)])
    def test_what_may_be_one_road_or_two_is_refused(self, saved, edges):
        with pytest.raises(ValueError, match=r"edge 2: this repeats the edge .* set `link_id`"):
            graph(saved("a.graphml", graphml(edges)))

    def test_ids_make_two_roads_only_once_they_are_named(self, saved):
        path = saved("a.csv", "id,from,to\n1,a,b\n2,a,b\n")
        with pytest.raises(ValueError, match="line 3: this repeats the edge"):
            graph(path, directed=False)
        assert steps_of(graph(path, directed=False, link_id="id")) == {"ab", "ab#2", "ba", "ba#2"}


class TestMissingNumbers:
    def test_a_study_says_what_they_count_as(self):
        path = CASES / "untagged-maxspeed/study.toml"
        with pytest.raises(ValueError, match=r"2 of 3 edges.* missing = \{ maxspeed"):
            _ = Study(path).by_task
        mdp = Study(path, path.read_text().replace("[world]", "[world]\nmissing = { maxspeed = 30 }")).by_task[None]
        assert chance(mdp, "13", [-0.02]) == near(expit(0.02 * 50 + 1))

    @pytest.mark.parametrize(("usual", "added"), [({"km": 1}, {"Km": 2}), ({"kind": "main"}, {"Kind": "main"})])
    def test_a_respelt_attribute_is_named(self, usual, added):
        with pytest.raises(ValueError, match=f"1 of 2 edges, which have '{next(iter(added))}'"):
            graph(nx.DiGraph([(1, 2, usual), (2, 3, added)]), features=list(usual))

    @pytest.mark.parametrize("gap", ["", "NA"])
    def test_an_edge_lists_gaps_are_alike(self, saved, gap):
        path = saved("a.csv", f"from,to,km\na,b,1\nb,c,{gap}\na,c,2\n")
        with pytest.raises(ValueError, match="1 of 3 edges"):
            graph(path, directed=True, reward={"km": -1})
        assert chance(graph(path, directed=True, reward={"km": -1}, missing=3), "ac") == near(expit(2))


class TestLabels:
    def test_igraphs_numbers_name_nodes(self):
        mdp = graph("igraph-number-names/net.graphml", node_name="name", terminal=["8"])
        [trip] = bihrl.read_trajectories(CASES / "igraph-number-names/trips.csv", mdp)
        assert list(map(str, trip.states)) == ["7", "8"]

    def test_rs_exponent_makes_no_second_node(self, saved):
        with pytest.raises(ValueError, match=r"'1e\+05' and '100000'"):
            graph(saved("a.csv", "from,to\n1,1e+05\n100000,2\n"), directed=True)

    @pytest.mark.parametrize("name", ["index", "level_0", "X", "...1"])
    def test_row_numbers_are_no_feature(self, saved, name):
        path = saved("a.csv", f"{name},state,action,next_state,risk\n0,a,go,b,0\n1,b,go,a,1\n")
        assert MDP.from_table(path, discount=0.9).feature_names == ("risk",)

    def test_a_column_of_endings_is_no_feature(self, saved):
        with pytest.raises(ValueError, match="'done' ends no episode"):
            MDP.from_table(saved("a.csv", "state,action,next_state,done\na,go,b,True\n"), discount=0.9)


def test_a_wrapper_that_may_change_rewards_is_refused():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda reward: reward - 1)
    with pytest.raises(ValueError, match=r"the wrapper TransformReward .* pass env\.unwrapped"):
        MDP.from_gymnasium(gymnasium.wrappers.RecordEpisodeStatistics(env), discount=0.9)


def test_frequent_sequences_follow_from_paths(saved):
    saved("room.txt", "...\n..G\n")
    saved("walks.csv", "path\n" + "x0y0 x0y0 x0y0 x1y0 x2y0 x2y1\n" * 2 + "x0y1 x1y1 x2y1\n")
    study = """trajectories = { files = "walks.csv", path_separator = " " }
        world = { grid = "room.txt", discount = 0.9 }
        options = [{ candidates = "frequent_sequences", count = 9, length = 2 }]"""
    assert [option.name for option in Study(saved("study.toml", study)).options[None]] == ["E-E", "E-S"]
