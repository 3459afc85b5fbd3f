"""What a model's free variables are, and whose likelihood each of them bears on."""

from copy import copy
from typing import Any

import numpy as np
import pymc as pm

from bihrl.inference.mcmc.coordinates import ORDERED, REAL, Coordinates
from bihrl.inference.mcmc.populations import parents_of, populations_of, probes_from
from bihrl.inference.mcmc.variables import is_binary, is_probability, is_real, levels_of, max_size_of
from bihrl.inference.objective.density import CompiledModel, Point
from bihrl.model.distributions.kinds import kinds_of
from bihrl.model.distributions.observations import planners_of
from bihrl.model.support.arrays import Bools

_MANY_ENTRIES = 100


class Structure:
    """A model's value variables, by name. `point` is any with a prior probability.

    Unless it `has_members`, a population is looked for only among many entries.

    Attributes
    ----------
    levels : dict
        Of every variable, as in `Coordinates`.
    max_sizes : dict
        Of each set of indicators; None for no limit.
    hyperparameters : list
        The real variables that bear on priors alone.
    probabilities : list
        Those of which `is_probability` holds.
    kinds : tuple or None
        The shares of any kinds of people, and each subject's kind.
    """

    def __init__(self, model: pm.Model, graph: CompiledModel, point: Point, *, has_members: bool = True) -> None:
        named = {str(model.rvs_to_values[rv].name): rv for rv in model.free_RVs}
        planned_with = {rv for planner in planners_of(model) for rv in parents_of(model, planner)}
        self.graph = graph
        self.levels = {name: _levels(rv) for name, rv in named.items()}
        self.max_sizes = {name: max_size_of(rv) for name, rv in named.items() if is_binary(rv)}
        self.hyperparameters = [name for name, rv in named.items() if is_real(rv) and rv not in planned_with]
        self.probabilities = [name for name, rv in named.items() if is_probability(model, rv)]
        kinds = kinds_of(model)
        self.kinds = kinds and (str(model.rvs_to_values[model[kinds.shares]].name), kinds.assignment)
        self.probes = probes_from(model, point)
        has_members |= sum(value.size for value in point.values()) >= _MANY_ENTRIES
        self.populations = populations_of(model, graph, self.probes) if has_members else []

    def without_populations(self) -> "Structure":
        """Return the structure in which every variable counts as shared."""
        plain = copy(self)
        plain.populations = []
        return plain

    @property
    def shared(self) -> dict[str, int]:
        """The `levels` of the variables that are in no population."""
        own = {name for population in self.populations for name in population.names}
        return {name: levels for name, levels in self.levels.items() if name not in own}

    @property
    def own_reals(self) -> list[str]:
        """The real variables of the population that has the most real entries, if there is any."""
        by_population = [[name for name in each.names if self.levels[name] == REAL] for each in self.populations]
        return max(by_population, key=lambda names: sum(self.probes[0][name].size for name in names), default=[])

    def coordinates_of(self, levels: dict[str, int]) -> Coordinates:
        """Take every entry of some variables."""
        return Coordinates.of_variables(levels, self.probes[0])

    def groups_moved(self, coordinates: Coordinates) -> Bools:
        """Return [coordinate, group], as in `Coordinates.groups_moved`. A hyperparameter needs no probing."""
        is_probed = ~coordinates.belong_to(self.hyperparameters)
        probed = coordinates.subset(is_probed).groups_moved(self.graph, self.probes)
        moved = np.zeros((len(coordinates), probed.shape[1]), bool)
        moved[is_probed] = probed
        return moved


def _levels(rv: Any) -> int:
    is_unordered = is_binary(rv) or isinstance(rv.owner.op, pm.Categorical)
    return REAL if is_real(rv) else len(levels_of(rv) or ()) if is_unordered else ORDERED
