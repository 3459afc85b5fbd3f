from pathlib import Path

import gymnasium
import mdptoolbox.mdp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bihrl
import oracles
from bihrl import MDP, Trajectory
from saved_forms import SAVED_FORMS
from worlds import Dense, as_options, random_case, random_world

MAP = "a.#\n.bG\n"
EDGES = "source,target,metres,steep\n007,NA,1.5,0\nNA,end,2,1\n007,end,4,0\n"
TABLE = "state,action,next_state,probability,reward,wet\nNA,go,007,0.25,-1.5,1\nNA,go,NA,0.75,0,0\n007,go,end,1,2,0\n"


def rewards_of(mdp, theta=None):
    """r(s,a) where it exists, as {(state, action): reward}."""
    q = bihrl.plan(mdp.with_discount(1e-12), beta=0, theta=theta).q
    return q.to_series().dropna().round(9).to_dict()


def chance(mdp, state, action, successor):
    """P(s'|s,a), from the likelihood of an agent that picks at random."""
    n_actions = int(bihrl.plan(mdp, beta=0).q.sel(state=state).count())
    return n_actions * np.exp(bihrl.log_likelihood(mdp, (), [Trajectory([state, successor], [action])], beta=0)[0])


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


class TestGrid:
    def test_cells_rewards_and_terrain(self):
        mdp = MDP.from_grid(MAP, discount=0.9, step_reward=-2, goal_reward=10)
        assert (mdp.states, mdp.feature_names) == (("x0y0", "x1y0", "x0y1", "x1y1", "x2y1"), ("a", "b"))
        assert mdp.terminal.tolist() == [False] * 4 + [True]
        rewards = rewards_of(mdp, {"a": 0.1, "b": 0.01})
        assert [rewards["x1y0", action] for action in "NESW"] == [-2, -2, -1.99, -1.9]
        assert [rewards["x1y1", action] for action in "NESW"] == [-2, 8, -2, -2]  # a blocked move enters nothing

    def test_a_slip_goes_sideways(self):
        mdp = MDP.from_grid(MAP, discount=0.9, slip=0.2, goal_reward=10, features="Ga")
        assert [chance(mdp, "x1y1", "N", cell) for cell in ("x1y0", "x0y1", "x2y1")] == pytest.approx([0.8, 0.1, 0.1])
        assert chance(mdp, "x0y0", "N", "x0y0") == pytest.approx(0.9)
        assert rewards_of(mdp, {"G": 5})["x1y1", "N"] == -1 + 0.1 * (10 + 5)

    @pytest.mark.parametrize(
        "text",
        ["\ufeffa.#\r\n.bG", "\n\n    a.#  \n    .bG\n\n  \n", "\ta.#\n\t.bG\n"],
        ids=["Windows", "indented", "tabs"],
    )
    def test_files_as_people_save_them(self, saved, text):
        mdp = MDP.from_grid(saved("map.txt", text), discount=0.9)
        assert rewards_of(mdp, [1, 2]) == rewards_of(MDP.from_grid(MAP, discount=0.9), [1, 2])

    def test_spaces_can_be_floor(self):
        assert MDP.from_grid(
            " X\n* \n", discount=0.9, floor_symbols=" ", wall_symbols="X", goal_symbols="*"
        ).states == (
            "x0y0",
            "x0y1",
            "x1y1",
        )

    @pytest.mark.parametrize(
        ("text", "arguments", "message"),
        [
            ("\n \n", {}, "the map is empty"),
            ("##\n", {}, "no state"),
            ("\n...\n..\n", {}, "line 3 has 2 cells, but the map's first row has 3"),
            ("..\n\n..", {}, "line 2 has 0 cells"),
            (". . G\n. # .", {}, "line 1, column 2: ' ' is neither a letter nor"),
            ("My maze\n.......", {}, "line 1, column 3"),
            (".,.\n.,G", {}, "line 1, column 2: ','"),
            ("maze.txt", {}, r"pass pathlib.Path\('maze.txt'\)"),
            (MAP, {"features": "z"}, "unknown symbol 'z'"),
            (MAP, {"slip": 2}, "slip must be a probability"),
            (MAP, {"goal_symbols": "#"}, "more than once in the symbols of walls, floor and goals"),
        ],
    )
    def test_bad_maps_are_named(self, text, arguments, message):
        with pytest.raises(ValueError, match=message):
            MDP.from_grid(text, discount=0.9, **arguments)

    def test_any_text_gives_a_world_or_a_clear_error(self):
        rng, built = np.random.default_rng(0), 0
        for _ in range(1000):
            cells = rng.choice(list("....##GGab"), rng.integers(1, 5, 2)).astype(object)
            cells[rng.random(cells.shape) < 0.05] = rng.choice(
                ["", " ", "\n", "\r", "\t", "\0", "é", "😀", "1", "\x0c"]
            )
            try:
                mdp = MDP.from_grid("\n".join(map("".join, cells)), discount=0.5, slip=rng.choice([0, 0.3, 1]))
            except ValueError as error:
                assert str(error).startswith(("line ", "the map is empty", "the world has no state"))  # noqa: PT017
            else:
                built += 1
                assert len(mdp.states) == sum(cell == "." or cell.isalpha() for cell in cells.flat)
                assert np.isfinite(bihrl.plan(mdp, beta=1).values).all()
        assert 500 < built < 1000


class TestGraph:
    def test_optimal_values_are_shortest_paths(self):
        graph, rng = nx.gnp_random_graph(30, 0.2, seed=0, directed=True), np.random.default_rng(0)
        nx.set_edge_attributes(graph, {edge: rng.uniform(1, 5) for edge in graph.edges}, "length")
        mdp = MDP.from_graph(graph, discount=1, reward={"length": -1}).with_goal(7, reward=0)
        distance = nx.shortest_path_length(graph, target=7, weight="length")
        assert_allclose(bihrl.plan(mdp, beta=1, backup="max").values, [-distance[node] for node in graph])

    def test_logsumexp_is_recursive_logit(self):
        # Routes from o to d: direct (−3), or through m (−1 − 1) after any number of loops at m (−2 each).
        graph = nx.DiGraph([("o", "d", {"r": -3}), ("o", "m", {"r": -1}), ("m", "d", {"r": -1}), ("m", "m", {"r": -2})])
        mdp, beta = MDP.from_graph(graph, discount=1, reward="r", terminal=["d"]), 0.7
        total = np.exp(-3 * beta) + np.exp(-2 * beta) / (1 - np.exp(-2 * beta))
        assert bihrl.plan(mdp, beta=beta, backup="logsumexp").values[0] == pytest.approx(np.log(total) / beta)
        scores = bihrl.log_likelihood(mdp, (), map(Trajectory, ["od", "omd", "ommmd"]), beta=beta, backup="logsumexp")
        assert_allclose(scores, beta * np.array([-3, -2, -6]) - np.log(total), atol=1e-7)

    def test_attributes_of_nodes_and_edges_and_parallel_edges(self):
        graph = nx.MultiGraph([("a", "b", {"toll": 2, "size": 1}), ("a", "b", {"size": 3})])
        graph.add_node("b", shop=True, size=10)
        mdp = MDP.from_graph(
            graph,
            discount=0.9,
            reward="edge.size",
            features=["toll", "shop", "node.size"],
            missing={"toll": 0, "node.size": 0},
        )
        wanted = {("a", "b"): 1.311, ("a", "b#2"): 3.111, ("b", "a"): 1.2, ("b", "a#2"): 3}
        assert rewards_of(mdp, [0.1, 0.011, 0.01]) == wanted

    def test_an_attribute_can_name_the_actions(self):
        graph = nx.DiGraph([(0, 1, {"turn": "left"}), (0, 0, {"turn": "right"}), (1, 0, {"turn": "left"})])
        assert rewards_of(MDP.from_graph(graph, discount=0.9, action="turn")).keys() == {
            (0, "left"),
            (0, "right"),
            (1, "left"),
        }

    @pytest.mark.parametrize("form", SAVED_FORMS)
    def test_edge_lists_as_people_save_them(self, saved, form):
        path = saved("edges.csv", SAVED_FORMS[form](EDGES))
        mdp = MDP.from_graph(
            path, discount=1, reward={"metres": -1}, features=["steep"], terminal=["end"], directed=False
        )
        assert rewards_of(mdp, [-10]) == {
            ("007", "NA"): -1.5,
            ("007", "end"): -4,
            ("NA", "007"): -1.5,
            ("NA", "end"): -12,
        }

    @pytest.mark.parametrize("edit", [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
    def test_graphml_with_defaults_and_numbers_as_text(self, saved, edit):
        graph = nx.DiGraph(
            [("007", "Å", {"metres": "1.5", "toll": 0}), ("Å", "007", {"metres": "2"})], edge_default={"toll": 7}
        )
        text = '<?xml version="1.0" encoding="utf-8"?>\n' + "\n".join(nx.generate_graphml(graph))
        mdp = MDP.from_graph(saved("g.graphml", edit(text)), discount=0.9, reward="metres", features=["toll"])
        assert rewards_of(mdp, [1]) == {("007", "Å"): 1.5, ("Å", "007"): 9}

    @pytest.mark.parametrize(
        ("name", "text", "arguments", "message"),
        [
            ("e.csv", EDGES, {"directed": None}, "set `directed`"),
            ("e.csv", "a,b\nb,c\n", {}, "line 1: the header must have a column 'source'"),
            ("e.csv", EDGES.replace(".", ","), {}, "line 2: there are 5 values"),
            ("e.csv", EDGES.replace("2,", ","), {}, "line 3: metres of .* is missing"),
            ("e.csv", EDGES + "NA,007,-1.5,0\n", {}, "line 5: this repeats the edge"),
            ("e.csv", EDGES, {"terminal": ["End"]}, "terminal: unknown state 'End'; did you mean 'end'"),
            ("e.csv", EDGES, {"action": "steep"}, "two edges that leave '007' have the action '0'"),
            ("g.graphml", "<graphml", {}, "g.graphml is not valid GraphML"),
        ],
    )
    def test_bad_files_are_named(self, saved, name, text, arguments, message):
        with pytest.raises(ValueError, match=message):
            MDP.from_graph(saved(name, text), **{"discount": 0.9, "reward": "metres", "directed": False} | arguments)

    @pytest.mark.parametrize(
        ("feature", "message"),
        [
            ("sise", "did you mean 'size'"),
            ("size", "write 'edge.size' or 'node.size'"),
            ("area", "area of node 1 is '5 ha'"),
        ],
    )
    def test_bad_attributes_are_named(self, feature, message):
        graph = nx.Graph([(0, 1, {"size": 1})])
        graph.add_node(1, size=2, area="5 ha")
        with pytest.raises(ValueError, match=message):
            MDP.from_graph(graph, discount=0.9, features=[feature])

    def test_a_base_reward_is_never_silently_zero(self):
        graph = nx.Graph([(0, 1, {"length": 1}), (1, 2, {})])
        with pytest.raises(ValueError, match="length of the edge from 1 to 2 is missing"):
            MDP.from_graph(graph, discount=0.9, reward="length")
        with pytest.raises(ValueError, match="reward must be a number"):
            MDP.from_graph(graph, discount=0.9, reward=["length"])

    def test_numbers_name_nodes_whether_a_table_holds_them_as_text_or_not(self, saved):
        edges = pd.DataFrame({"from": [1, 1, 2], "to": [2, 2, 3], "road": ["high", "low", "last"]})
        steps = pd.DataFrame({"trajectory": "a", "state": [1, 2, 3], "action": [2, 3, None]})
        for source in (edges, saved("edges.csv", edges.to_csv())):
            mdp = MDP.from_graph(source, discount=1, terminal=[3], directed=True)
            for data in (steps, saved("steps.csv", steps.to_csv())):
                assert bihrl.log_likelihood(mdp, (), bihrl.read_trajectories(data, mdp), beta=1) == pytest.approx(
                    -np.log(2)
                )

    def test_a_large_graph_needs_no_table_of_states_by_actions(self):
        mdp = MDP.from_graph(nx.cycle_graph(50_000), discount=0.5, terminal=[0])
        plan = bihrl.plan(mdp, [bihrl.Option.go_to("to 5", 5)], beta=1, backup="max")
        assert plan.values[[1, 2, 25_000]] == pytest.approx([-1, -1.5, -2])
        with pytest.raises(ValueError, match="pass the limit"):
            _ = plan.q


class TestTable:
    def test_gives_the_same_world_as_arrays(self):
        world = random_world(np.random.default_rng(1))
        rows = [
            (s, a, t, world.transitions[s, a, t], world.reward[s, a], *world.features[s, a])
            for s, a, t in np.argwhere(world.transitions).tolist()
        ]
        frame = pd.DataFrame(rows, columns=["state", "action", "next_state", "probability", "reward", "f", "g"])
        mdp = MDP.from_table(frame, discount=0.9, terminal=np.flatnonzero(world.terminal))
        assert_allclose(*(bihrl.plan(own, beta=1, theta=[1, -2]).values for own in (mdp, world.mdp())))

    @pytest.mark.parametrize("form", SAVED_FORMS)
    def test_files_as_people_save_them(self, saved, form):
        mdp = MDP.from_table(saved("world.csv", SAVED_FORMS[form](TABLE)), discount=1, terminal=["end"])
        assert rewards_of(mdp, [4]) == {("NA", "go"): 0.25 * 2.5, ("007", "go"): 2}

    def test_a_typed_table_with_notes_and_a_slip_of_the_hand(self, saved):
        text = "State,Action,Next State,Note,Wet\nhome,go,caf\u00e9,by bus,1\nHome,go,cafe\u0301,,0\n"
        with pytest.raises(ValueError, match="'home' and 'Home' would be read as two states"):
            MDP.from_table(saved("world.csv", text), discount=1, terminal=["café"])
        mdp = MDP.from_table(saved("world.csv", text.replace("Home", "work")), discount=1, terminal=["café"])
        assert (mdp.states, mdp.feature_names) == (("home", "work", "café"), ("Wet",))

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            (TABLE.replace("0.75", "0.65"), "state 'NA', action 'go' sum to 0.9"),
            (TABLE.replace("0.75", "75%"), "line 3: probability is '75%'"),
            (TABLE.replace("0.75", "-0.75"), "line 3: the probability is negative"),
            (TABLE.replace("reward", "rewards"), "rename the column 'rewards' to 'reward'"),
            (TABLE.replace("go,007", ",007"), "line 2: the action is missing"),
            (TABLE.replace("007", "Å").encode("cp1252"), "not UTF-8"),
        ],
    )
    def test_bad_files_are_named(self, saved, text, message):
        with pytest.raises(ValueError, match=message):
            MDP.from_table(saved("world.csv", text), discount=0.9, terminal=["end"])


def arrays_of(env):
    """The table as [action, state, state] and [state, action], with one more state for "the episode has ended"."""
    table = env.unwrapped.P
    n_states, n_actions = len(table), len(table[0])
    transitions, reward = np.zeros((n_actions, n_states + 1, n_states + 1)), np.zeros((n_states + 1, n_actions))
    transitions[:, -1, -1] = 1
    for state, action in np.ndindex(n_states, n_actions):
        for probability, successor, gain, terminated in table[state][action]:
            transitions[action, state, -1 if terminated else successor] += probability
            reward[state, action] += probability * gain
    return transitions, reward


def registered(family):
    return max(name for name in gymnasium.registry if name.startswith(f"{family}-v"))


class TestGymnasium:
    @pytest.mark.parametrize("family", ["FrozenLake", "FrozenLake8x8", "CliffWalking", "CliffWalkingSlippery", "Taxi"])
    def test_optimal_values_equal_pymdptoolboxs(self, family):
        env = gymnasium.make(registered(family))
        peer = mdptoolbox.mdp.PolicyIteration(*arrays_of(env), 0.95, max_iter=100)
        peer.run()
        mdp, n = MDP.from_gymnasium(env, discount=0.95), env.observation_space.n
        values, open_states = bihrl.plan(mdp, beta=1, backup="max").values, np.flatnonzero(~mdp.terminal)
        assert mdp.states[:n] == tuple(range(n))
        assert_allclose(values[open_states], np.array(peer.V)[open_states], atol=1e-6)
        assert mdp.terminal[:n].sum() == {"FrozenLake": 5, "FrozenLake8x8": 11, "Taxi": 0}.get(family, 1)

    def test_a_real_taxi_episode_ends_with_its_last_transition(self):
        env = gymnasium.make(registered("Taxi"))
        mdp = MDP.from_gymnasium(env, discount=0.95)
        assert mdp.states[500:] == ("end at 0", "end at 85", "end at 410", "end at 475")
        policy, states, actions, terminated = bihrl.plan(mdp, beta=3).policy.values, [env.reset(seed=0)[0]], [], False
        while not terminated:
            actions.append(policy[states[-1]].argmax())
            state, _, terminated, _, _ = env.step(actions[-1])
            states.append(state)
        score = bihrl.log_likelihood(mdp, (), [Trajectory(states, actions)], beta=3)[0]
        assert score == pytest.approx(np.log(policy[states[:-1], actions]).sum(), abs=1e-6)

    def test_state_features_count_on_entering(self):
        mdp = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"), discount=0.9).with_state_features(
            {"hole": [5], "start": [0]}
        )
        rewards = rewards_of(mdp, [-3, 30])
        assert [rewards[1, action] for action in range(4)] == [9, 9, -1, 10]
        assert rewards[0, 0] == 0  # staying is not entering

    def test_an_environment_with_no_table_is_refused(self):
        with pytest.raises(ValueError, match="no transition table"):
            MDP.from_gymnasium(gymnasium.make("CartPole-v1"), discount=0.9)


class TestGoals:
    @pytest.mark.parametrize("seed", range(5))
    def test_a_goal_task_is_the_world_with_that_state_terminal_and_rewarded(self, seed):
        world, skills, setting = random_case(seed)
        reward, terminal = world.reward + 4 * world.transitions[..., 1], world.terminal | (np.arange(4) == 1)
        values, _, policy = oracles.solve(
            Dense(world.transitions, reward, world.features, terminal, 0.6), skills, **setting
        )
        plan = bihrl.plan(world.mdp().with_goal(1, reward=4).with_discount(0.6), as_options(skills), **setting)
        assert_allclose(plan.values, values, atol=1e-6)
        assert_allclose(plan.policy, policy, atol=1e-6)

    def test_each_trajectory_is_scored_under_its_own_task_and_goal(self):
        mdps = {name: MDP.from_grid("...\n...", discount=0.9, slip=slip) for name, slip in [("dry", 0), ("icy", 0.3)]}
        options = {"dry": [bihrl.Option.go_to("corner", "x2y1")]}
        starts = [Trajectory(["x0y0"], task=task, goal=goal) for task in mdps for goal in ("x2y0", "x1y1")]
        tasks = bihrl.goal_tasks(mdps, starts, reward=5)
        data = bihrl.simulate(tasks, options, starts, beta=1, seed=0)
        assert [own.states[-1] for own in data] == [own.goal for own in starts]
        alone = [
            bihrl.log_likelihood(
                mdps[own.task].with_goal(own.goal, reward=5), options.get(own.task, ()), [own], beta=1
            )[0]
            for own in data
        ]
        assert_allclose(bihrl.log_likelihood(tasks, options, data, beta=1), alone)

    def test_a_goal_is_never_ignored(self):
        mdp = MDP.from_grid("...", discount=0.9)
        for wrong in (mdp, mdp.with_goal("x1y0", reward=1), {None: mdp}):
            with pytest.raises(ValueError, match=r"no world has its goal 'x2y0'; pass bihrl\.goal_tasks"):
                bihrl.log_likelihood(wrong, (), [Trajectory(["x0y0"], goal="x2y0")], beta=1)

    def test_at_discount_1_a_world_without_an_end_serves_only_for_goals(self):
        mdp = MDP.from_grid("..#.", discount=1)
        with pytest.raises(ValueError, match="state 'x0y0' cannot reach a terminal state"):
            bihrl.plan(mdp, beta=1)
        with pytest.raises(ValueError, match="state 'x3y0' cannot reach the goal 'x0y0'"):
            bihrl.log_likelihood(mdp.with_goal("x0y0", reward=0), (), [Trajectory(["x3y0"])], beta=1)


def test_a_missing_file_is_named():
    with pytest.raises(FileNotFoundError, match="gone"):
        MDP.from_grid(Path("gone.txt"), discount=0.9)
