"""Who is a message for? It passes from friend to friend in Zachary's karate club, which comes with networkx.

People tend to route messages through the club's two leaders. An observer who knows that is not misled by the detour.
"""

import networkx as nx
import numpy as np

import bihrl

club = bihrl.MDP.from_graph(nx.karate_club_graph(), discount=0.9)
leaders = [bihrl.Option.go_to("instructor", 0), bihrl.Option.go_to("president", 33)]
plans = {
    "with the leaders": bihrl.plan_goals(club, leaders, goal_reward=20, beta=0.8, omega=[5, 5]),
    "step by step": bihrl.plan_goals(club, goal_reward=20, beta=0.8),
}

message = bihrl.Trajectory([24, 31, 0, 5])
posterior = bihrl.goal_posterior(plans["with the leaders"], message, unfinished=True)
for step in posterior[1:]:
    likeliest = ", ".join(f"{member} ({p:.2f})" for member, p in step.to_series().nlargest(3).items())
    print(f"At member {step['state'].item()}, it is likeliest for {likeliest}")

rng = np.random.default_rng(0)
missions = [rng.choice(club.states, 2, replace=False).tolist() for _ in range(500)]
sent = plans["with the leaders"].simulate([bihrl.Trajectory([start], goal=goal) for start, goal in missions], seed=rng)
losses = {}
for name, plan in plans.items():
    beliefs = [bihrl.goal_posterior(plan, own).sel(step=2, goal=own.goal) for own in sent if len(own.states) > 3]
    losses[name] = -np.log(beliefs).mean()
    print(f"Log loss for the recipient after two hops, planning {name}: {losses[name]:.2f}")
