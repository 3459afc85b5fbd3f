"""The Op's gradient, against central differences of the likelihood."""

import numpy as np
import pytest
from gradients import slopes_and_differences

import bihrl
from worlds import BACKUPS, as_options, grid, random_case, random_graph


@pytest.mark.filterwarnings("ignore:beta and a real-valued theta")
@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("kind", ["recorded", "unrecorded", "groups", "previous", "state", "backtracking"])
@pytest.mark.parametrize("seed", range(3))
def test_it_matches_central_differences(seed, kind, backup):
    world, skills, point = random_case(seed)
    mdp, options, rng = world.mdp(), as_options(skills), np.random.default_rng(seed)
    point, fixed = point | {"omega": point["omega"] + 0.2, "lapse": 0.1}, {"backup": backup}
    walks = bihrl.simulate(
        mdp, options, [bihrl.Trajectory([n % 2], subject=n % 3) for n in range(8)], beta=0.5, horizon=6, seed=rng
    )
    walks += walks[:2]
    if kind == "unrecorded":
        walks = [bihrl.Trajectory(own.states) for own in walks]
    elif kind == "backtracking":
        walks += [bihrl.Trajectory(own.states) for own in walks]
        point["backtracking"] = 1.2 * seed - 1.2
    elif kind == "groups":
        point |= {"theta": rng.normal(size=(2, 2)), "beta": np.array([0.4, 1.1])}
        fixed["group"] = np.arange(len(walks)) % 2
    elif kind != "recorded":
        point["perseveration"], fixed["repeats"] = 0.8 * seed - 0.8, kind
        point["backtracking"] = -0.9
    found, wanted = slopes_and_differences(mdp, options, walks, point, **fixed)
    assert found == pytest.approx(wanted, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("backup", BACKUPS)
@pytest.mark.parametrize("options_see_goal", [True, False])
@pytest.mark.parametrize("case", ["stochastic", "graph"])
def test_it_matches_with_a_goal_for_each_trajectory(case, options_see_goal, backup, back_end):
    if case == "graph":
        mdp, options, point = random_graph(1, 3)
    else:
        world, skills, point = random_case(1)
        mdp, options = world.mdp(), as_options(skills)
    starts = [bihrl.Trajectory([0], goal=goal) for goal in mdp.states[1:]] * 2
    tasks = bihrl.goal_tasks(mdp, starts, reward=3, options_see_goal=options_see_goal)
    walks = bihrl.simulate(tasks, options, starts, beta=0.5, horizon=6, seed=0)
    point |= {"omega": point["omega"] + 0.2, "backtracking": -0.5}
    found, wanted = slopes_and_differences(tasks, options, walks, point, backup=backup)
    assert found == pytest.approx(wanted, rel=1e-5, abs=1e-5)


def test_the_compiled_form_matches_on_the_taxi(taxi, skills):
    rides = bihrl.simulate(taxi, skills[:2], ["x2y3_R_B"] * 3, beta=0.8, seed=0)
    point = {"theta": np.random.default_rng(0).normal(0, 0.2, 25), "omega": np.array([0.5, 2]), "beta": 0.7}
    found, wanted = slopes_and_differences(taxi, skills[:2], rides, point, mode=None)
    assert found == pytest.approx(wanted, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("backup", BACKUPS)
def test_it_matches_where_no_walk_ends_and_choices_tie(backup):
    world = grid(3, -1, discount=0.99)
    mdp = world._replace(features=world.transitions[..., [4]]).mdp()
    walks = bihrl.simulate(mdp, (), [0, 1], beta=1, horizon=10, seed=0)
    found, wanted = slopes_and_differences(mdp, (), walks, {"theta": np.array([0.4]), "beta": 1.3}, backup=backup)
    assert found == pytest.approx(wanted, rel=1e-4, abs=1e-4)
