"""Calibration of a bounded agent with options, and of a hybrid learner. Only `make calibrate` runs this."""

import pymc as pm

import bihrl

FITS, LEVEL = 100, 0.01
YARD = bihrl.MDP.from_grid(".m..\n.#..\n...G", discount=0.95, goal_reward=4, bumping=False)


def p_of_ranks(model):
    found = bihrl.recover(model, count=FITS, draws=150, tune=100, chains=1, seed=0)
    p = found["uniform_p"].to_series()
    print(f"p of ranks {p.round(3).to_dict()}; failures {int(found['failures'].sum())}")
    return p.min() * len(p)


def test_a_bounded_agent_with_options():
    options = [bihrl.Option.go_to("gate", "x3y0"), bihrl.Option.sequence("down", "SS")]
    agent = bihrl.Agent(bihrl.LookAhead(heuristic=["distance"]), ["revisit"])
    walks = bihrl.simulate(YARD, options, ["x0y0", "x1y0"] * 6, beta=1, seed=0)
    with pm.Model(coords=bihrl.coords(YARD, options, agent)) as model:
        priors = {
            "omega": pm.Bernoulli("omega", 0.5, dims="option"),
            "depth": pm.DiscreteUniform("depth", 1, 4),
            "foresight": pm.Beta("foresight", 3, 2),
            "heuristic": pm.Normal("heuristic", -1, 0.5, dims="heuristic_feature"),
            "cues": pm.Normal("cues", 0, 0.7, dims="cue"),
        }
        bihrl.HierarchicalPlanner("walks", YARD, options, agent=agent, beta=1, **priors, observed=walks, horizon=15)
    assert p_of_ranks(model) > LEVEL


def test_a_hybrid_learner():
    agent = bihrl.Agent(cues=["learned"])
    walks = bihrl.simulate(YARD, (), [bihrl.Trajectory(["x0y0"], subject=at // 6) for at in range(12)], beta=1, seed=0)
    with pm.Model(coords=bihrl.coords(YARD, (), agent)) as model:
        priors = {
            "beta": pm.Gamma("beta", mu=0.5, sigma=0.2),
            "cues": pm.Gamma("cues", mu=1, sigma=0.4, dims="cue"),
            "learning_rate": pm.Beta("learning_rate", 2, 2),
            "trace": pm.Beta("trace", 2, 2),
            "discount": pm.Beta("discount", 8, 2),
        }
        bihrl.HierarchicalPlanner("walks", YARD, agent=agent, backup="logsumexp", **priors, observed=walks, horizon=15)
    assert p_of_ranks(model) > LEVEL
