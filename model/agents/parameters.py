"""How an agent declares a parameter. Checks, the Op's inputs, a study's keys and a setting's columns follow."""

import math
from typing import NamedTuple


class Parameter(NamedTuple):
    """A number, or a vector with an `axis`."""

    axis: str | None = None
    default: float | None = None  # None if it must be given
    lowest: float = -math.inf
    highest: float = math.inf
    requirement: str = ""  # the support in words, if `support` would put it badly
    is_optional: bool = False  # then the agent has it only if it is given
    is_integer: bool = False

    @property
    def support(self) -> str:
        """The values that it can take, in words."""
        ends = [(self.lowest, "at least"), (self.highest, "at most")]
        words = ["a whole number" if self.is_integer else "finite"]
        return self.requirement or " and ".join(words + [f"{how} {end:g}" for end, how in ends if math.isfinite(end)])

    @property
    def is_always_stated(self) -> bool:
        """Whether a model has it as an input even where it is not given, or else refuses that."""
        return not self.is_optional and (self.axis is not None or self.default is None)


PROBABILITY = Parameter(lowest=0.0, highest=1.0, requirement="a probability")

COEFFICIENTS = "coefficients"  # of all learned options, end to end, where any are PyMC expressions

# Those that any agent can have.
COMMON = {
    "theta": Parameter("feature", 0.0),
    "omega": Parameter("option", 1.0, lowest=0.0, requirement="0 or more"),
    "beta": Parameter(lowest=0.0, requirement="finite and not negative"),
    "discount": Parameter(lowest=math.ulp(0), highest=1.0, requirement="in (0, 1]", is_optional=True),
    "lapse": PROBABILITY._replace(default=0.0),
}
