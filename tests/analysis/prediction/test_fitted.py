"""A `FittedAgent` from a model in Python, against the same calls with everything typed again."""

import pymc as pm
import pytest
from forecasts import posterior_of, starting_in

import bihrl

pytestmark = pytest.mark.filterwarnings("ignore:the fit did not converge")


def test_it_knows_its_tasks_groups_planner_and_learned_options():
    worlds = {name: bihrl.MDP.from_grid(grid, discount=0.9) for name, grid in [("one", "a.\nbG"), ("two", "b.\n.G")]}
    starts = [*starting_in("x0y0", task="one", subject="ann"), *starting_in("x0y0", task="two", subject="bob")]
    agent = {"theta": {"a": -1, "b": 0.5}, "backup": "logsumexp", "omega": [0.5]}

    def options(liking):
        return [bihrl.Option.learned("mood", {"b": liking}, -1.0)]

    walks = bihrl.simulate(worlds, options(2), starts, **agent, beta=2, lapse=0.1, seed=0)
    with pm.Model() as model:
        beta, mood = pm.Flat("beta", shape=2), options(pm.Flat("liking"))
        bihrl.HierarchicalPlanner("walks", worlds, mood, **agent, beta=beta, lapse=0.1, group=[0, 1], observed=walks)
    fitted = bihrl.FittedAgent(posterior_of(beta=[[1, 2], [2, 3], [3, 4]], liking=[1, 2, 3]), model)

    typed = bihrl.plan(worlds["one"], options(2), **agent, beta=3)
    assert fitted.plan(task="one", subject="bob").values == pytest.approx(typed.values)
    [walk] = fitted.simulate(starting_in("x1y0", task="two", subject="ann"), seed=0)
    typed = bihrl.log_likelihood(worlds, options(3), [walk], **agent, beta=3, lapse=0.1)
    assert fitted.log_likelihood([walk]).sel(draw=2).data == pytest.approx(typed)
    with pytest.raises(ValueError, match="unknown subject 'cy'"):
        fitted.plan(task="one", subject="cy")
    with pytest.raises(ValueError, match="the task is missing"):
        fitted.plan()


def test_the_only_task_need_not_be_named():
    worlds = {"one": bihrl.MDP.from_grid("..\n.G", discount=0.9)}
    with pm.Model() as model:
        bihrl.HierarchicalPlanner("walks", worlds, beta=pm.Flat("beta"), observed=starting_in("x0y0", task="one"))
    walk = bihrl.Trajectory(["x0y0", "x1y0"], ["E"])
    found = bihrl.FittedAgent(posterior_of(beta=[2]), model).log_likelihood([walk])
    assert found.data[0] == pytest.approx(bihrl.log_likelihood(worlds["one"], (), [walk], beta=2))
