"""An option that has parameters in place of a fixed policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bihrl.model.io.labels import Labels
from bihrl.model.io.weights import as_weights
from bihrl.model.options.behaviour import Behaviour
from bihrl.model.solvers.learned import Coefficients, own_world
from bihrl.model.support.arrays import Floats, as_floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP


@dataclass(frozen=True, eq=False)
class Learned:
    """The arguments of `Option.learned`. Without coefficients, each setting of the parameters brings its own."""

    coefficients: Coefficients | None
    discount: float

    def behaviour_in(self, mdp: MDP) -> Behaviour:
        """Say where it can start. Its policy and its termination are blank, as the planner works them out."""
        can_start = mdp.has_actions & ~own_world(mdp, self.discount).dead
        blank = np.zeros((1, len(mdp.pairs.state)))
        return Behaviour(can_start, blank, np.ones((1, len(mdp.states))), np.zeros(1, np.int64))


def as_coefficients(name: str, given: Coefficients, feature_names: Labels) -> Floats:
    """Check an option's coefficients, and lay them end to end."""
    return np.concatenate([as_part(name, *part, feature_names) for part in given._asdict().items()])


def as_part(name: str, part: str, given: Any, feature_names: Labels) -> Floats:
    """Check one of them, and return it as a vector."""
    argument = f"option {name!r}: {part}"
    if part == "termination":
        number = as_floats(given, argument)
        if number.shape or not np.isfinite(number):
            raise InputError(f"{argument} must be one finite number, the logit of a probability, not {given!r}")
        return number[None]
    weights = as_weights(given, argument, "feature", feature_names, 0.0)
    if weights.ndim != 1:
        raise InputError(f"{argument} must have the shape (feature,), not {weights.shape}")
    return weights
