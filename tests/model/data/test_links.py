"""Trips as lists of links, whose goal is their last link."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bihrl
from bihrl import MDP
from bihrl._study import Study
from bihrl.model.worlds.effects import with_effects

CASE = Path(__file__).parents[2] / "cases" / "fmm-link-paths"
LINKS = {1: "ab", 2: "bc", 3: "cb", 4: "ba", 5: "ac", 6: "ca", 7: "ab"}  # 7 runs beside 1
LENGTHS = {1: 1.5, 2: 2.0, 3: 2.5, 4: 1.7, 5: 3.0, 6: 1.6, 7: 2.2}
TABLE = pd.DataFrame([(link, *ends, LENGTHS[link]) for link, ends in LINKS.items()]).set_axis(
    ["id", "source", "target", "length"], axis="columns"
)
TOWN = MDP.from_graph(TABLE, directed=True, features=["length"], reward=0, discount=1)
TRIPS = [[1, 2, 3], [5, 3, 4, 7], [4, 5], [2, 6, 1], [1]]  # the first two pass their last node on the way


def trips_of(paths, mdp=TOWN, **arguments):
    return bihrl.read_trajectories(pd.DataFrame({"links": paths}), mdp, **arguments)


def recursive_logit(path, back):
    """The log probability of a path among all from its first node that end on first taking its last link."""

    def weight(before, link):
        if before and (before == path[-1] or LINKS[before][1] != LINKS[link][0]):
            return 0
        return np.exp(-LENGTHS[link] + back * bool(before and LINKS[before][0] == LINKS[link][1]))

    turns = np.array([[weight(before, link) for link in LINKS] for before in LINKS])
    onward = np.linalg.solve(np.eye(len(LINKS)) - turns, [float(link == path[-1]) for link in LINKS])
    total = sum(weight(None, link) * onward[link - 1] for link in LINKS if LINKS[link][0] == LINKS[path[0]][0])
    return np.log(np.prod(list(map(weight, [None, *path], path))) / total)


def test_a_trip_as_fmm_saves_it():
    town = MDP.from_graph(CASE / "links.csv", directed=True, discount=1)
    columns = {"trajectory": "id", "links": "cpath"}
    [trip] = bihrl.read_trajectories(CASE / "mr.txt", town, columns=columns, path_separator=",")
    assert (trip.states, trip.goal) == (("2", "1", "2", "3"), "link 12 to 3")


@pytest.mark.parametrize("back", [0, -1.3])
def test_the_likelihood_is_that_of_a_model_whose_states_are_links(back):
    town, theta = (TOWN.with_turns(["back"]), [-1, back]) if back else (TOWN, [-1])
    trips = trips_of(TRIPS, town)
    tasks = bihrl.goal_tasks(town, trips, reward=0)
    found = bihrl.log_likelihood(tasks, (), trips, theta=theta, beta=1, backup="logsumexp")
    assert np.asarray(found) == pytest.approx([recursive_logit(path, back) for path in TRIPS])


def test_a_study_with_turns_and_a_filter(tmp_path):
    TABLE.to_csv(tmp_path / "links.csv", index=False)
    rows = [f"{mode};{','.join(map(str, path))}\n" for path in TRIPS for mode in ("car", "bike")]
    (tmp_path / "trips.txt").write_text("".join(["mode;cpath\n", *rows]))
    (tmp_path / "study.toml").write_text(
        """\
trajectories = { files = "trips.txt", columns = { links = "cpath" }, path_separator = ",", where = { mode = "car" } }
priors = { theta = { dist = "Normal", mu = -1, sigma = 0.1 }, beta = 1 }
planner = { backup = "logsumexp" }
[world]
graph = "links.csv"
directed = true
features = ["length"]
reward = 0
turns = ["back"]
discount = 1
goal_reward = 0
"""
    )
    model = Study(tmp_path / "study.toml").model
    found = model.compile_fn(model.observedlogp, inputs=model.value_vars, mode="FAST_COMPILE")(model.initial_point())
    assert found == pytest.approx(sum(recursive_logit(path, -1) for path in TRIPS))


def test_a_two_way_link_takes_its_direction_from_the_next():
    line = MDP.from_graph(TABLE[:2], directed=False, discount=1)
    assert [trip.states for trip in trips_of([[1, 2], [2, 1]], line)] == [tuple("abc"), tuple("cba")]
    with pytest.raises(ValueError, match="link 1 goes both ways"):
        trips_of([[1]], line)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ([1, 3], "row 0: link 3 does not start where link 1 ends"),
        ([1, 9], "unknown link 9"),
        ([1, 4, 1], "goes on after reaching 'link 1 to b'"),
    ],
)
def test_faults_are_named(path, message):
    with pytest.raises(ValueError, match=message):
        trips_of([path])


# Link 5 is the only way into d, so it is the same goal as that node. The short way to e is through it.
FORK = MDP.from_graph(
    pd.DataFrame(
        [(at, *ends) for at, ends in enumerate(["ab", "ba", "ac", "cb", "de", "bd", "cf", "fg", "ge", "ea"])],
        columns=["id", "source", "target"],
    ),
    directed=True,
    discount=0.9,
)
TO_LINK = [bihrl.Trajectory(path, goal="link 5 to d") for path in ["abd", "acbd", "babd"]]
TO_NODE = [bihrl.Trajectory(trip.states, goal="d") for trip in TO_LINK]


@pytest.mark.parametrize(
    ("options", "cues"),
    [
        ([bihrl.Option.go_to("there", "d")], []),
        ([bihrl.Option.go_to("beyond", "e")], []),
        ([bihrl.Option.subgoal("first", {"d": "b"})], []),
        ([], [pd.DataFrame({"state": ["b"], "next": "d", "sign": 1})]),
        ([], [pd.DataFrame({"goal": ["d"], "next": "c", "sign": 1})]),
        ([], [lambda _history, _action, there: there == "d"]),
    ],
)
def test_options_and_cues_take_the_last_link_for_a_step_to_its_node(options, cues):
    given = {"beta": 1} | ({"agent": bihrl.Agent(cues=cues), "cues": [2]} if cues else {})
    found, expected = (
        bihrl.log_likelihood(bihrl.goal_tasks(FORK, trips, reward=3), options, trips, **given)
        for trips in (TO_LINK, TO_NODE)
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("cue", ["backtracking", "revisit"])
def test_the_last_link_may_lead_back(cue):
    trips = trips_of([[2, 3]])  # b, c, b: two ways on from each
    tasks = bihrl.goal_tasks(TOWN, trips, reward=0)
    found = bihrl.log_likelihood(tasks, (), trips, beta=0, agent=bihrl.Agent(cues=[cue]), cues=[np.log(3)])
    np.testing.assert_allclose(np.exp(found), 1 / 2 * 3 / 4)


def test_a_link_has_one_effect_whether_or_not_it_is_the_last():
    kinds = ["link_effects", "turn_effects"]
    whole = with_effects(TOWN, kinds)
    theta = dict(zip(whole.feature_names, -np.random.default_rng(0).uniform(1, 2, 99), strict=False))
    trips = trips_of(TRIPS)
    tasks = with_effects(bihrl.goal_tasks(TOWN, trips, reward=0), kinds)
    found, expected = (
        bihrl.log_likelihood(worlds, (), trips, beta=1, theta=theta, backup="logsumexp")
        for worlds in (tasks, bihrl.goal_tasks(whole, trips, reward=0))
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_remembered_trip_may_have_a_last_link_of_its_own():
    first, second = trips_of([[1, 2], [1, 2, 3]])
    given = {"beta": 0, "agent": bihrl.Agent(cues=["familiar"], memory=["subject"]), "cues": [1]}
    whole = bihrl.log_likelihood(bihrl.goal_tasks(TOWN, [first, second], reward=0), (), [first, second], **given)
    found = bihrl.log_likelihood(bihrl.goal_tasks(TOWN, [second], reward=0), (), [second], history=[first], **given)
    np.testing.assert_allclose(found, whole[1:])


def test_a_heuristic_names_a_last_link_by_its_node():
    agent = bihrl.Agent(bihrl.LookAhead(1, [pd.DataFrame({"goal": ["d"], "state": "b", "near": 1})]))
    found, expected = (
        bihrl.log_likelihood(bihrl.goal_tasks(FORK, trips, reward=3), (), trips, beta=1, agent=agent, heuristic=[2])
        for trips in (TO_LINK, TO_NODE)
    )
    np.testing.assert_allclose(found, expected)


def test_a_learned_option_is_refused_where_the_goal_is_a_link():
    option = bihrl.Option.learned("wander", {}, 0)
    with pytest.raises(ValueError, match="cannot serve a goal that is a link"):
        bihrl.log_likelihood(bihrl.goal_tasks(FORK, TO_LINK, reward=0), [option], TO_LINK, beta=1, backup="max")
