"""How often a fitted model takes each link, for the map of where it is wrong."""

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.inference.results.draws import pooled, settings_at
from bihrl.inference.results.worlds import tasks_by_world, times_taken
from bihrl.model.agents.acting.draws import draw_rows
from bihrl.model.distributions.observations import observation_of, planners_of

_DRAWS = 20


def add_expected_traffic(idata: xr.DataTree, model: pm.Model, rng: np.random.Generator) -> None:
    """Give each network that a result records its `times_expected`, the mean over the data simulated again."""
    planners = planners_of(model)
    worlds = [node for name, node in idata.children.items() if name.startswith("world_") and not node.attrs["is_grid"]]
    if not worlds or len(model.observed_RVs) > 1:
        return
    observation = observation_of(model, planners[0])
    if observation.design.agent.has_cue_values:
        return
    drawn = settings_at(model, pooled(idata, model, most=_DRAWS))
    simulations = [draw_rows(observation.design, observation.process.horizons, settings, rng) for settings in drawn]
    groups_of_tasks = list(tasks_by_world(observation).values())
    for world in worlds:
        is_here = np.isin(observation.encoded.task, groups_of_tasks[world.attrs["number"]])
        links = world["tail"].to_numpy(), world["head"].to_numpy()
        counts = [times_taken(rows, is_here, *links) for rows in simulations]
        world["times_expected"] = xr.DataArray(np.mean(counts, axis=0), dims="link")
