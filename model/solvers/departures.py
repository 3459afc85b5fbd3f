"""Demand, as the kernels read it."""

from typing import NamedTuple

from bihrl.model.support.arrays import Floats, Ints


class Departures(NamedTuple):
    """The trips that set out under each job's plan."""

    start: Ints  # [job + 1]
    trajectory: Ints  # [trip]
    state: Ints  # [trip]
    demand: Floats  # [trip]
