"""Options: the skills that an agent may plan with."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from bihrl.model.io.labels import plain, unknown
from bihrl.model.options.behaviour import ActionSequence, FixedPolicy
from bihrl.model.options.exits import Exit
from bihrl.model.options.learned import Learned
from bihrl.model.options.navigation import GoTo, Subgoals
from bihrl.model.solvers.learned import Coefficients
from bihrl.model.support.arrays import as_floats, as_mask
from bihrl.model.support.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Option:
    """A skill: a way of acting that, once chosen, runs until it terminates or the episode ends.

    Build one with `go_to`, `subgoal`, `sequence`, `from_policy` or `learned`. It is checked against a world when first
    used.

    Attributes
    ----------
    name : str
        Its label on the ``option`` axis. Options of different tasks are matched by it.
    """

    name: str
    kind: GoTo | FixedPolicy | ActionSequence | Exit | Learned | Subgoals
    _found_in: frozenset[str] = frozenset()  # the fingerprints of the trajectories in which it was discovered

    @classmethod
    def go_to(
        cls,
        name: str,
        target: Any,
        *,
        beta: float | None = None,
        goal_reward: float = 0.0,
        cost: Literal["steps", "reward"] = "steps",
        ties: Iterable[Hashable] | None = None,
        initiation: Any = None,
    ) -> Self:
        """Build an option that heads for a target, and ends on entering it.

        It takes no notice of θ or of any task's goal. It avoids terminal states and others from which the target cannot
        be reached, and ends if it lands in one.

        Parameters
        ----------
        name : str
        target : state, cell, or list of these
            A cell such as ``"x2y3"`` stands for all the states of a grid world that lie in it. A list is a region.
        beta : float, optional
            By default it takes a shortest path; where moves can slip, that of the least expected cost. With `beta` it
            follows the option-free Boltzmann planner at that β, under the world's discount.
        goal_reward : float
            What arriving is worth to that planner.
        cost : {"steps", "reward"}
            Whether every step costs 1, or costs what the world's base reward says, which must then be negative.
        ties : sequence of actions, optional
            Their order of preference among equally short paths. By default these share the probability evenly.
        initiation : state, cell, or list of these, optional
            Where it can start. By default, that is anywhere else from which the target can be reached.

        Returns
        -------
        Option
        """
        if cost not in ("steps", "reward"):
            raise InputError(f"option {name!r}: {unknown('cost', cost, ('steps', 'reward'))}")
        for argument, value in [("beta", 0 if beta is None else beta), ("goal_reward", goal_reward)]:
            if not isinstance(value, Real) or not 0 <= value < np.inf:
                raise InputError(f"option {name!r}: {argument} must be finite and not negative, not {value!r}")
        if (beta is None and goal_reward) or (beta is not None and ties is not None):
            raise InputError(f"option {name!r}: goal_reward applies only with beta, and ties only without")
        ties = None if ties is None else tuple(ties)
        return cls(name, GoTo(_as_place(target), _as_place(initiation), beta, goal_reward, cost, ties))

    @classmethod
    def subgoal(cls, name: str, targets: Mapping[Hashable, Any], **settings: Any) -> Self:
        """Build an option whose target depends on the goal, as that of "put the lowest ball in place" does.

        It has one name and one ω under all goals, and is unavailable under a goal that gives it no target.

        Parameters
        ----------
        name : str
        targets : mapping from a goal to a state, a cell, or a list of these
        **settings
            As in `go_to`.

        Returns
        -------
        Option
        """
        if not isinstance(targets, Mapping) or not targets:
            raise InputError(f"option {name!r}: targets must be a mapping from each goal to its target")
        by_goal = {plain(goal): cls.go_to(name, target, **settings) for goal, target in targets.items()}
        return cls(name, Subgoals(by_goal))

    @classmethod
    def from_policy(
        cls, name: str, policy: ArrayLike, termination: ArrayLike, initiation: ArrayLike | None = None
    ) -> Self:
        """Build an option from its policy, its termination and its initiation set.

        Parameters
        ----------
        name : str
        policy : array, shape (state, action)
            π_o(a|s). A row must sum to 1 over the available actions wherever the option can act. Other rows, such as
            those of terminal states, are ignored.
        termination : array, shape (state,)
            α_o(s'), the probability of ending on entering each state. An option thus takes at least one step.
        initiation : array of bool, shape (state,), optional
            Where it can start. The default is every non-terminal state.

        Returns
        -------
        Option
        """
        arrays = (
            as_floats(policy, f"option {name!r}: policy"),
            as_floats(termination, f"option {name!r}: termination"),
            None if initiation is None else as_mask(initiation, f"option {name!r}: initiation"),
        )
        return cls(name, FixedPolicy(*arrays))

    @classmethod
    def sequence(cls, name: str, actions: Iterable[Hashable]) -> Self:
        """Build an option that takes a fixed sequence of actions, a "chunk".

        It starts wherever its first action is available. It ends after its last, or early where the next is
        unavailable.

        Parameters
        ----------
        name : str
        actions : iterable of hashable
            Labels of actions, in order.

        Returns
        -------
        Option
        """
        labels = tuple(map(plain, actions))
        if not labels:
            raise InputError(f"option {name!r}: a sequence needs at least one action")
        return cls(name, ActionSequence(labels))

    @classmethod
    def learned(
        cls,
        name: str,
        reward: Any,
        termination: Any,
        *,
        termination_slopes: Any = None,
        weight_slopes: Any = None,
        discount: float = 0.9,
    ) -> Self:
        """Build an option that pursues a reward of its own for a while.

        Its policy is the ``"logsumexp"`` planner's at β = 1, for that reward alone, in the world without a goal. It can
        start anywhere. A state's features are the mean of those of the steps that enter it from another state. The
        agent's backup must be ``"logsumexp"`` or ``"max"``.

        For `HierarchicalPlanner`, any of the four parameters may be a PyMC expression, and has an exact gradient.

        Parameters
        ----------
        name : str
        reward : array, shape (feature,), or a mapping by feature
            ψ, which weighs the world's features as θ does.
        termination : float
            a. On entering a state s', it ends with the probability sigmoid(a + features(s') · b).
        termination_slopes : array, shape (feature,), or a mapping by feature, optional
            b, which is 0 by default.
        weight_slopes : array, shape (feature,), or a mapping by feature, optional
            c, likewise. Its weight in a state s is ω exp(features(s) · c).
        discount : float
            That of its own planner, under 1.

        Returns
        -------
        Option
        """
        if not isinstance(discount, Real) or not 0 < discount < 1:
            raise InputError(f"option {name!r}: discount must be a number between 0 and 1, not {discount!r}")
        given = (reward, termination, termination_slopes, weight_slopes)
        copied = Coefficients._make(
            part.copy() if isinstance(part, dict | list | np.ndarray) else part for part in given
        )
        return cls(name, Learned(copied, float(discount)))

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"an option's name must be text, not {self.name!r}")

    def __repr__(self) -> str:
        return f"<Option {self.name!r}>"


def _as_place(given: Any) -> Any:
    """Copy a collection of states. Text and tuples may be labels themselves."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | tuple) else given
