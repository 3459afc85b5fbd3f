"""Which figures a result's posterior and chains get, with their titles and captions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import xarray as xr
from matplotlib.figure import Figure

from bihrl.analysis.diagnostics.convergence import MIN_ESS, Diagnosis
from bihrl.analysis.plots import chains, figures
from bihrl.analysis.plots import worlds as world_maps
from bihrl.analysis.plots.posterior import is_number
from bihrl.inference.fitting.methods import MODE
from bihrl.inference.fitting.sampling import method_of
from bihrl.inference.results.draws import group
from bihrl.inference.results.kinds import KINDS


class Drawing(NamedTuple):
    """A figure that is yet to be drawn."""

    name: str  # of its file
    draw: Callable[[], Figure]
    title: str
    caption: str = ""


def of_posterior(idata: xr.DataTree) -> list[Drawing]:
    """List the maps, and the figures of the variables."""
    drawings = []
    if world_maps.worlds_in(idata):
        caption = "The wider a line, the more often that step was taken, in either direction."
        drawings.append(Drawing("world", partial(figures.world, idata), "On the map", caption))
    if world_maps.has_traffic(idata):
        caption = (
            "Steps seen, less those that the fit expects of the same trips, in both directions together. "
            "The unit is the square root of the expected number, so chance alone seldom passes 2."
        )
        drawings.append(Drawing("traffic", partial(figures.traffic, idata), "Where the fit is wrong", caption))
    if method_of(idata) == MODE:
        return drawings
    variables = {str(name): draws for name, draws in group(idata, "posterior").items() if draws.size}
    variables = {name: draws for name, draws in variables.items() if KINDS not in draws.attrs}  # it has a section
    numbers = sorted(name for name, draws in variables.items() if is_number(draws))
    drawings += [
        Drawing(f"posterior_{name}", partial(figures.posterior, idata, name), f"Posterior of {name}")
        for name in sorted(variables.keys() - set(numbers))
    ]
    if numbers:
        title = f"Posterior of {numbers[0] if len(numbers) == 1 else 'each single number'}"
        caption = "Beneath each density are the posterior's mean and 90% interval."
        drawings.append(Drawing("posterior", partial(figures.posterior, idata, numbers), title, caption))
    return drawings


def of_chains(idata: xr.DataTree, diagnosis: Diagnosis) -> list[Drawing]:
    """List ArviZ's plots, if there are chains to judge."""
    if diagnosis.approximation or not chains.can_plot(watched := chains.watched_quantities(idata, diagnosis.table)):
        return []
    return [
        Drawing(
            "traces",
            partial(chains.plot_traces, watched),
            "Traces",
            "One colour for each chain, for the whole state and for the quantities with the least ESS. "
            "Chains that mix well overlap throughout.",
        ),
        Drawing(
            "ranks",
            partial(chains.plot_ranks, watched),
            "Ranks",
            "Each chain's ranks against a uniform distribution, with ties broken at random. "
            "Chains that agree stay near zero; a small p marks those that do not.",
        ),
        Drawing(
            "ess",
            partial(chains.plot_ess, watched),
            "Effective sample size",
            f"Bulk (blue) and tail (orange) ESS should grow in step with the draws, and pass the line at {MIN_ESS}.",
        ),
    ]
