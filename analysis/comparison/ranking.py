"""The rule that chooses among models, given their predictions."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from bihrl.analysis.comparison.pointwise import Pointwise
from bihrl.inference.results.draws import group
from bihrl.inference.results.records import HAS_OPTIONS
from bihrl.inference.results.totals import Total
from bihrl.model.distributions.observations import only_planner
from bihrl.model.support.arrays import Ints

COUNTS, UNDECIDED = "counts", "undecided"


class Role(NamedTuple):
    """What the rule must know of a model."""

    options: frozenset[str]  # empty for a flat one
    variables: frozenset[str]

    @classmethod
    def of(cls, given: pm.Model | xr.DataTree) -> "Role":
        """Read a model, or a fit, which records only whether it has options."""
        if isinstance(given, xr.DataTree):
            variables = frozenset(map(str, group(given, "posterior")))
            has_options = group(given, "log_likelihood").attrs.get(HAS_OPTIONS, "omega" in variables)
            return cls(frozenset(["any"] if has_options else []), variables)
        observation = only_planner(given, "compare")
        options = observation.problem.option_names if observation.has_options else ()
        return cls(frozenset(options), frozenset(rv.name for rv in given.free_RVs))


def lead_of(comparison: xr.Dataset, first: str, second: str) -> Total:
    """Return how far one model of a comparison is ahead of another."""
    ahead, behind = comparison["elpd_i"].sel(model=[first, second]).to_numpy()
    return Total.of(ahead - behind, np.asarray(comparison.get("cluster", range(len(ahead)))))


class Verdict(NamedTuple):
    """A choice. Where models with and without options meet, it rests on the lead of a contender over a rival."""

    chosen: str
    contender: str = ""
    rival: str = ""
    reason: str = ""  # for being undecided


class Ranking:
    """Models' predictions, from the simplest model on."""

    def __init__(self, scored: Mapping[str, Pointwise], roles: Mapping[str, Role], cluster: Ints) -> None:
        self.scored = scored
        self.roles = roles
        self.cluster = cluster

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Put the best first."""
        return sorted(names, key=lambda name: -np.nan_to_num(self.scored[name].elpd.sum(), nan=-np.inf))

    def lead(self, first: str, second: str) -> Total:
        """Return how far one model is ahead of another."""
        with np.errstate(invalid="ignore"):
            return Total.of(self.scored[first].elpd - self.scored[second].elpd, self.cluster)

    def verdict(self) -> Verdict:
        """Credit options only if they clearly beat every flat model. A doubtful estimate may decide nothing."""
        flat = [name for name in self.scored if not self.roles[name].options]
        others = [name for name in self.scored if name not in flat]
        if not flat or not others:
            return self._unless_doubtful(Verdict(self._simplest(list(self.scored))), self.scored)
        obstacles = {name: self._obstacles(name, flat) for name in others}
        if credited := [name for name in others if not obstacles[name]]:
            chosen = self._simplest(self._trusted(credited))
            return self._unless_doubtful(Verdict(chosen, chosen, self.in_order(flat)[0]), [chosen, *flat])
        contender, rival = obstacles[self.in_order(others)[0]][0]
        chosen = self._simplest(self._trusted(flat))
        return self._unless_doubtful(Verdict(chosen, contender, rival), [chosen, rival, *others])

    def _obstacles(self, name: str, flat: list[str]) -> list[tuple[str, str]]:
        """Return the pairs of a model with these options, and a flat one that it does not beat.

        A lean model may beat a rich one just because that one's idle extras cost it a little. So where the same options
        are also tried with all that a flat model has, they must beat it there too.
        """
        flat = self.in_order(flat)
        pairs = [(name, rival) for rival in flat]
        for rival in flat:
            twins = [
                other
                for other, role in self.roles.items()
                if role.options == self.roles[name].options and role.variables >= self.roles[rival].variables
            ]
            pairs += [(twin, rival) for twin in self.in_order(twins)[:1] if name not in twins]
        return [pair for pair in pairs if not self.lead(*pair).is_clear]

    def _simplest(self, names: list[str]) -> str:
        best = self.in_order(names)[0]
        return next(name for name in names if not self.lead(best, name).is_clear)

    def _trusted(self, names: list[str]) -> list[str]:
        return [name for name in names if not self.scored[name].doubt] or names

    def _unless_doubtful(self, verdict: Verdict, decisive: Iterable[str]) -> Verdict:
        doubts = [f"for {name!r}, {doubt}" for name in dict.fromkeys(decisive) if (doubt := self.scored[name].doubt)]
        return verdict._replace(chosen=UNDECIDED, reason="; ".join(doubts)) if doubts else verdict
