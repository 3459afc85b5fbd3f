"""An agent with some skills, as a point at which every coordinate is free and has a Normal prior."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bihrl.inference.discovery.ingredients import Ingredients
from bihrl.model.io.labels import Labels
from bihrl.model.options.named import Named
from bihrl.model.solvers.learned import Coefficients, n_columns
from bihrl.model.support.arrays import Floats, starts_of

_LONE_FEATURE = 5.0  # the prior's sd, in logits, for a feature that has no family
_LEAST_ROOT = 1e-6  # the engine gives a weight of exactly 0 no gradient


class Estimate(NamedTuple):
    """Rewards are in logits, that is times β, and per typical size of their features.

    Roots stand for weights that may vanish: the curvature in a root is the same at 0 as elsewhere.
    """

    named: tuple[Named, ...]
    ingredients: Ingredients
    spread: float  # multiplies the sds of the priors on all that weighs features
    reward: Floats  # [feature]
    others: Floats  # the coordinates of the ingredients' `Priors`, of which log β is the first
    root_weight: Floats  # [named]
    log_weight: Floats  # [learned]
    own: Floats  # [learned, column], their coefficients
    shared: Floats  # [feature], added to the reward of each

    @classmethod
    def flat(cls, n_features: int, ingredients: Ingredients, others: Floats) -> Self:
        """Return an agent with no skills or rewards."""
        none, zeros = np.zeros(0), np.zeros(n_features)
        no_learned = np.zeros((0, n_columns(n_features)))
        return cls((), ingredients, 1.0, zeros, others, none, none, no_learned, zeros)

    @property
    def n_learned(self) -> int:
        """How many learned skills it has. They are numbered after the named ones."""
        return len(self.log_weight)

    @property
    def n_skills(self) -> int:
        """How many it has in all."""
        return len(self.named) + self.n_learned

    @property
    def omega(self) -> Floats:
        """The weights of all its skills."""
        return np.concatenate([self.root_weight**2 + _LEAST_ROOT**2, np.exp(self.log_weight)])

    @property
    def position(self) -> Floats:
        """All its coordinates, end to end."""
        return np.concatenate([part.ravel() for part in self[3:]])

    def moved_to(self, position: Floats) -> Self:
        """Return the same skills at another position."""
        pieces = np.split(position, starts_of([part.size for part in self[3:]])[1:-1])
        shaped = [new.reshape(old.shape) for new, old in zip(pieces, self[3:], strict=True)]
        return type(self)(*self[:3], *shaped)

    def with_named(self, more: Sequence[Named], weight: float) -> Self:
        """Add named skills."""
        roots = np.append(self.root_weight, np.full(len(more), np.sqrt(weight)))
        return self._replace(named=(*self.named, *more), root_weight=roots)

    def without(self, skills: Sequence[int]) -> Self:
        """Drop skills, by their numbers."""
        is_named, is_learned = np.split(~np.isin(np.arange(self.n_skills), skills), [len(self.named)])
        return self._replace(
            named=tuple(self.named[number] for number in np.flatnonzero(is_named)),
            root_weight=self.root_weight[is_named],
            log_weight=self.log_weight[is_learned],
            own=self.own[is_learned],
        )

    def coefficients(self, size: Floats) -> Floats:
        """Return those of the learned skills [learned, column], in the units of features of this `size`."""
        own = Coefficients.unpacked(self.own, len(size))
        return own._replace(reward=own.reward + self.shared).packed() / by_column(size, 1, size)


def by_column(reward: Floats, termination: float, by_feature: Floats) -> Floats:
    """Lay out something that is known of each of a learned skill's coefficients."""
    return np.concatenate([reward, [termination], by_feature, by_feature])


def prior_sds(feature_names: Labels) -> Floats:
    """Give each feature a standard deviation. A *family*, such as all ``kind=…``, shares the variance of a lone one."""
    families = [str(name).partition("=")[0] for name in feature_names]
    sizes = Counter(families)
    return _LONE_FEATURE / np.sqrt([sizes[family] for family in families])
