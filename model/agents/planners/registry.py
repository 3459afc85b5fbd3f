"""The planners that a study file can name. Each is built from the keys of `[planner]` that its class takes."""

from bihrl.model.agents.planners.look_ahead import LookAhead
from bihrl.model.agents.planners.planner import FullPlanner, Planner

PLANNERS: dict[str, type[Planner]] = {
    "full": FullPlanner,
    "look_ahead": LookAhead,
}
