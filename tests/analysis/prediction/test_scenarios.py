"""Closures, other worlds, skills that adapt or are kept, demand, and populations, on cases solved by hand."""

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from forecasts import flows_of, posterior_of, predicted, starting_in
from scipy.special import expit, logit, logsumexp
from scipy.stats import binom

import bihrl

LOGIT = {"beta": 1, "backup": "logsumexp", "theta": {"km": -1, "toll": -0.5}}
ROADS = pd.DataFrame(
    [
        ("r1", "home", "bridge", 1, 0),
        ("r2", "bridge", "work", 1, 1),
        ("r3", "home", "ford", 2, 0),
        ("r4", "ford", "work", 1, 0),
        ("r5", "bridge", "ford", 1, 0),
        ("r6", "island", "bridge", 1, 0),
    ],
    columns=["link_id", "source", "target", "km", "toll"],
)
ROUTES = [-2.5, -3, -3]  # from home: by the bridge, by the ford, and by both


def town(roads=ROADS, features=("km", "toll")):
    return bihrl.MDP.from_graph(roads, directed=True, discount=1, reward=0, features=features)


def in_town(demand=None, scenarios=None, *, options=(), agent=LOGIT, mdp=None, **settings):
    trips = starting_in("home", "home", "island", goal="work")
    tasks = bihrl.goal_tasks(mdp or town(), trips, reward=0)
    return predicted(tasks, options, trips, demand, scenarios, agent=agent, **settings)


def mean(prediction, name, scenario):
    return prediction[name].sel(scenario=scenario, statistic="mean").item()


@pytest.mark.parametrize("has_turns", [False, True])
def test_a_closure_costs_the_change_in_the_logsum(has_turns):
    mdp = (
        town().with_turns(table=pd.DataFrame({"previous": ["home"], "state": "ford", "next": "work", "dip": 1}))
        if has_turns
        else None
    )
    agent = LOGIT | {"theta": LOGIT["theta"] | ({"dip": -1} if has_turns else {})}
    routes = np.array(ROUTES) - [0, has_turns, 0]
    demand = pd.DataFrame({"start": ["home"], "goal": "work", "count": 100})
    scenarios = {"by step": {"close": [("bridge", "work")]}, "by id": {"close": ["r2"]}}
    found = in_town(demand, scenarios, mdp=mdp, agent=agent, unit="toll")
    change = logsumexp(routes[1:]) - logsumexp(routes)
    for name in scenarios:
        assert mean(found, "welfare_change", name) == pytest.approx(change)
        assert mean(found, "welfare_change_in_unit", name) == pytest.approx(change / 0.5)
        assert flows_of(found, name)["bridge", "work"] == 0
        assert flows_of(found, name)["bridge", "ford"] == pytest.approx(100 * expit(has_turns))
    assert found["ratio"].sel(feature="km", statistic="mean") == 2
    assert sorted(found["link_id"].data) == list(ROADS["link_id"])


def test_stranded_demand_is_counted_and_left_out_of_both_sides():
    found = in_town(None, {"ferry": {"close": ["r6"]}, "flood": {"close": ["r2", "r4"]}})
    assert found["stranded"].data.tolist() == [0, 1, 3]
    assert mean(found, "welfare_change", "ferry") == pytest.approx(0, abs=1e-9)
    assert mean(found, "welfare", "ferry") == pytest.approx(logsumexp(ROUTES))
    assert np.isnan(mean(found, "welfare_change", "flood"))
    assert not any(flows_of(found, "flood").values())
    assert found.unit == "km"


def test_a_goal_that_cannot_be_reached_strands_a_discounting_agent_too():
    ring = bihrl.MDP.from_graph(nx.path_graph(4), discount=0.9)
    trips = starting_in(0, 2, 3, goal=3)
    tasks = bihrl.goal_tasks(ring, trips, reward=5)
    found = predicted(tasks, (), trips, None, {"cut": {"close": [(1, 2), (2, 1)]}}, agent={"beta": 1})
    assert found["stranded"].data.tolist() == [0, 1]
    assert mean(found, "steps", "cut") == pytest.approx(0.5)


def test_another_world_takes_theta_by_label_and_may_add_links():
    tunnel = pd.concat([ROADS, pd.DataFrame([("r7", "home", "work", 2, 2)], columns=ROADS.columns)])
    found = in_town(starting_in("home", goal="work"), {"tunnel": {"world": town(tunnel, ("toll", "km"))}})
    assert mean(found, "welfare", "tunnel") == pytest.approx(logsumexp([*ROUTES, -3]))
    assert flows_of(found)["home", "work"] == 0
    assert flows_of(found, "tunnel", "flow_change")["home", "work"] == pytest.approx(
        np.exp(-3 - logsumexp([*ROUTES, -3]))
    )


@pytest.mark.filterwarnings("ignore:the fit did not converge")
def test_fitted_effects_keep_to_their_links_and_a_new_link_draws_its_own():
    trips = starting_in("home", goal="work")
    with pm.Model() as model:
        tasks = bihrl.goal_tasks(town(), trips, reward=0)
        bihrl.HierarchicalPlanner("trips", tasks, observed=trips, **LOGIT, link_effects=pm.HalfNormal.dist())
    effects = np.equal(model.coords["link"], "ford>work") * 0.7
    idata = posterior_of(link_effects=[effects] * 400, link_effects_sd=[0.3] * 400)
    tunnel = pd.concat([pd.DataFrame([("r7", "home", "work", 2, 2)], columns=ROADS.columns), ROADS])
    scenarios = {"tunnel": {"world": town(tunnel)}, "works": {"close": ["r1"]}}
    found = bihrl.predict(idata, model, None, scenarios, draws=400, simulations=0, seed=0)
    assert list(found["feature"].data) == ["km", "toll"]
    assert mean(found, "welfare", "works") == pytest.approx(-2.3)
    shares = [flows_of(found, "tunnel", statistic=end)["home", "work"] for end in ("q5", "q95")]
    odds = -3 - logsumexp([-2.5, -2.3, -2.3]) + 1.645 * 0.3 * np.array([-1, 1])
    assert logit(shares) == pytest.approx(odds, abs=0.1)  # three standard errors


def test_a_kept_skill_leads_to_the_closure_and_an_adapted_one_avoids_it():
    options = [bihrl.Option.go_to("commute", "work", ties=["bridge"])]
    scenarios = {skills: {"close": ["r2"], "skills": skills} for skills in ("adapt", "kept")}
    found = in_town(starting_in("home", goal="work"), scenarios, options=options, agent=LOGIT | {"omega": [1]})
    # In units of exp(−3), the ford offers 2 ways on (a step, or the skill), and the adapted skill at the bridge 1 more.
    assert flows_of(found, "adapt")["home", "bridge"] == pytest.approx(3 / (3 + 2 + 1))
    assert flows_of(found, "kept")["home", "bridge"] == pytest.approx((2 + 2) / (2 + 2 + 2))


def test_every_kind_of_fixed_skill_is_kept_whole_where_nothing_changes():
    mdp = bihrl.MDP.from_grid("....\n.#..\n...G", discount=0.95, slip=0.1)
    trips = starting_in("x0y0", goal="x3y2")
    options = [
        bihrl.Option.go_to("corner", "x3y0", beta=2),
        bihrl.Option.sequence("chunk", "EES"),
        bihrl.Option.subgoal("first", {"x3y2": "x2y1"}),
        *bihrl.candidates.clusters(mdp, [["x0y0", "x1y0", "x0y1"]]),
    ]
    walled = bihrl.MDP.from_grid("..#.\n.#..\n...G", discount=0.95, slip=0.1)
    scenarios = {"same": {"world": mdp, "skills": "kept"}, "wall": {"world": walled, "skills": "kept"}}
    found = predicted(bihrl.goal_tasks(mdp, trips, reward=0), options, trips, None, scenarios, agent={"beta": 1})
    assert abs(found["flow_change"].sel(scenario="same")).max() < 1e-9
    assert flows_of(found, "wall")["x2y2", "x3y2"] + flows_of(found, "wall")["x3y1", "x3y2"] == pytest.approx(1)


def test_a_goal_may_be_a_link():
    mdp = town()
    table = pd.DataFrame({"links": ["r1 r2", "r3 r4"]})
    trips = bihrl.read_trajectories(table, mdp, path_separator=" ")
    tasks = bihrl.goal_tasks(mdp, trips, reward=0)
    own = predicted(tasks, (), trips, None, {"shut": {"close": ["r2"]}}, agent=LOGIT)
    assert flows_of(own)["bridge", "work"] == pytest.approx(1)
    assert own["stranded"].data.tolist() == [0, 1]
    to_the_node = predicted(tasks, (), trips, starting_in("home", goal="work"), agent=LOGIT)
    assert mean(to_the_node, "welfare", "study") == pytest.approx(logsumexp(ROUTES))


def test_new_demand_is_shared_among_the_groups_as_the_data_are():
    trips = [bihrl.Trajectory(["bridge"], goal="work", subject=name) for name in "aaab"]
    tasks, agent = bihrl.goal_tasks(town(), trips, reward=0), LOGIT | {"beta": [1, 4], "group": [0, 0, 0, 1]}
    demand = pd.DataFrame({"start": ["bridge"], "goal": "work", "count": 1})
    shares = expit(0.5 * np.array([1, 4]))
    assert flows_of(predicted(tasks, (), trips, demand, agent=agent))["bridge", "work"] == pytest.approx(
        shares @ [0.75, 0.25]
    )
    found = predicted(tasks, (), trips, demand.assign(subject="b"), agent=agent)
    assert flows_of(found)["bridge", "work"] == pytest.approx(shares[1])
    found = predicted(tasks, (), trips, pd.concat([demand.assign(subject="b"), demand]), agent=agent)
    assert flows_of(found)["bridge", "work"] == pytest.approx(shares @ [0.75, 1.25])


def test_a_subject_carries_its_memory_through_its_trips_and_a_newcomer_has_none():
    agent = LOGIT | {"agent": bihrl.Agent(cues=["last_choice"]), "cues": [20]}
    demand = pd.DataFrame({"start": ["bridge"], "goal": "work", "count": 50})
    for table, interval in [(demand, (25, 37)), (demand.assign(subject="a"), (0, 50))]:
        found = in_town(table, agent=agent, simulations=200)
        ends = [flows_of(found, name="count", statistic=end)["bridge", "work"] for end in ("q5", "q95")]
        assert ends == pytest.approx(interval, abs=1.5)


def test_counts_of_a_large_demand_have_the_binomial_spread():
    found = in_town(pd.DataFrame({"start": ["bridge"], "goal": "work", "count": 1e6}))
    low, high = (flows_of(found, name="count", statistic=end)["bridge", "work"] for end in ("q5", "q95"))
    share = expit(0.5)
    assert (low + high) / 2 == pytest.approx(1e6 * share, abs=200)
    assert high - low == pytest.approx(3.29 * np.sqrt(1e6 * share * (1 - share)), rel=0.15)


@pytest.mark.parametrize("memory", [{}, {"agent": bihrl.Agent(cues=["revisit"]), "cues": [1]}])
def test_a_small_row_beside_a_large_one_has_the_binomial_spread(memory, monkeypatch):
    monkeypatch.setattr("bihrl.analysis.prediction.demand._MOST_SIMULATED", 500)  # the small row's share is less still
    demand = pd.DataFrame({"start": ["ford", "island"], "goal": "work", "count": [1e6, 10]})
    found = in_town(demand, agent=LOGIT | memory, simulations=200)
    low, high = (flows_of(found, name="count", statistic=end) for end in ("q5", "q95"))
    assert low["island", "bridge"] == high["island", "bridge"] == 10
    share, link = expit(0.5), ("bridge", "work")
    assert [low[link], high[link]] == pytest.approx(binom.ppf([0.05, 0.95], 10, share), abs=1)


def test_a_simulated_part_of_a_large_demand_states_its_error():
    demand = pd.DataFrame({"start": ["bridge"], "goal": "work", "count": 1e6})
    found = in_town(demand, agent=LOGIT | {"agent": bihrl.Agent(cues=["revisit"]), "cues": [1]}, simulations=100)
    share = expit(0.5)
    error = 1e6 * np.sqrt(share * (1 - share) / (5000 * 100))
    assert found["flow_error"].max().item() == pytest.approx(error, rel=0.2)
    assert flows_of(found)["bridge", "work"] == pytest.approx(1e6 * share, abs=3 * error)


@pytest.mark.filterwarnings("ignore:the fit did not converge")
@pytest.mark.parametrize("sd", [0, 0.5])
def test_intervals_widen_only_where_counts_scatter_more_than_the_model_allows(sd):
    rng, graph = np.random.default_rng(0), nx.grid_2d_graph(5, 5).to_directed()
    nx.set_edge_attributes(graph, {edge: rng.normal(0, sd) - 2.5 for edge in graph.edges}, "appeal")
    truth, plain = (bihrl.MDP.from_graph(graph, discount=1, reward=reward) for reward in ("appeal", -2.5))
    starts = [bihrl.Trajectory([truth.states[a]], goal=truth.states[b]) for a, b in rng.integers(25, size=(800, 2))]
    old, new = (
        bihrl.simulate(bihrl.goal_tasks(truth, starts, reward=0), (), starts, beta=1, backup="logsumexp", seed=seed)
        for seed in (1, 2)
    )
    with pm.Model() as model:
        tasks = bihrl.goal_tasks(plain, old, reward=0)
        bihrl.HierarchicalPlanner("trips", tasks, beta=pm.Flat("beta"), backup="logsumexp", observed=old)
    found = bihrl.predict(posterior_of(beta=[1] * 20), model, seed=0)
    low, high = (flows_of(found, name="count", statistic=end) for end in ("q5", "q95"))
    steps = [(str(a), str(b)) for trip in new for a, b in zip(trip.states, trip.states[1:], strict=False)]
    assert np.mean([low[link] <= steps.count(link) <= high[link] for link in low]) == pytest.approx(0.9, abs=0.07)
    assert (found.scatter > 0) == (found.coverage < 0.7) == (sd > 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scenarios": {"x": {"close": [("home", "brige")]}}}, "scenario 'x': unknown state 'brige'; did you mean"),
        ({"scenarios": {"x": {"close": [("work", "home")]}}}, "no link leads from 'work' to 'home'"),
        ({"scenarios": {"x": {"close": ["r9"]}}}, "unknown link 'r9'"),
        ({"scenarios": {"x": {"closed": ["r1"]}}}, "unknown key 'closed'"),
        ({"scenarios": {"x": {"skills": "kept"}}}, "it changes nothing"),
        ({"scenarios": {"study": {"close": ["r1"]}}}, "choose another name"),
        ({"scenarios": {"x": {"world": town(features=["km", "step"])}}}, "feature 'step', of which the fit knows"),
        ({"demand": pd.DataFrame({"start": ["hom"], "goal": "work"})}, "row 0: unknown state 'hom'"),
        ({"demand": pd.DataFrame({"start": ["home"]})}, "must have a column 'goal'"),
        ({"demand": pd.DataFrame({"start": ["home"], "goal": "work", "trips": 7})}, "'trips' counts the trips"),
        ({"demand": pd.DataFrame({"start": ["home"], "goal": "work", "count": -1})}, "the count is negative"),
        ({"unit": "miles"}, "unknown feature 'miles'"),
        ({"unit": "toll", "agent": LOGIT | {"theta": {"km": -1}}}, "may be 0"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        in_town(**arguments)
