"""The planner that `docs/development.md` adds, and the mistakes that its author may make."""

import re

import numpy as np
import pytest
from gradients import slopes_and_differences

import bihrl
from bihrl.model.agents.parameters import Parameter
from bihrl.model.solvers.values import ValueSolver

MDP = bihrl.MDP.from_grid("...\n..G", discount=0.9)
WALKS = bihrl.simulate(MDP, (), ["x0y0"] * 5, beta=0.5, seed=0)


@pytest.fixture
def page(project):
    text, names = (project / "docs" / "development.md").read_text(encoding="utf-8"), {}
    exec(re.findall(r"```py\n(.*?)```", text, re.DOTALL)[-1], names)
    return names


def test_it_equals_a_look_ahead_of_one_step_and_has_a_gradient(page):
    agent, same = bihrl.Agent(page["Optimist"]()), bihrl.Agent(bihrl.LookAhead(1, ["unsolved"]))
    found = bihrl.log_likelihood(MDP, (), WALKS, agent=agent, beta=1, hope=-2)
    np.testing.assert_allclose(found, bihrl.log_likelihood(MDP, (), WALKS, agent=same, beta=1, heuristic=[-2]))
    np.testing.assert_allclose(*slopes_and_differences(MDP, (), WALKS, {"beta": 1, "hope": -2}, agent=agent), rtol=1e-5)


def test_a_parameter_that_agents_have_already_is_refused(page):
    page["Optimist"].parameters = {"lapse": Parameter()}
    with pytest.raises(ValueError, match="declares the parameter 'lapse'"):
        bihrl.Agent(page["Optimist"]())


def test_a_value_out_of_bounds_is_told_the_bounds(page):
    page["Optimist"].parameters = {"hope": Parameter(lowest=0, highest=2)}
    with pytest.raises(ValueError, match=r"hope must be finite and at least 0 and at most 2, not -1"):
        bihrl.log_likelihood(MDP, (), WALKS, agent=bihrl.Agent(page["Optimist"]()), beta=1, hope=-1)


def test_a_guess_without_its_adjoint_is_refused():
    with pytest.raises(TypeError, match="needs a pull_back_guess"):
        type("Careless", (ValueSolver,), {"guess": ValueSolver.guess})


def test_a_guess_that_is_no_number_is_not_put_down_to_the_rewards(page):
    page["_OptimistSolver"].guess = lambda self, jobs: np.full((len(jobs.task), self.n_states), np.nan)
    with pytest.raises(ValueError, match="did not converge") as raised:
        bihrl.log_likelihood(MDP, (), WALKS, agent=bihrl.Agent(page["Optimist"]()), beta=1, hope=0)
    assert "no values" not in str(raised.value)
