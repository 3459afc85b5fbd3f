"""One planner's scores, with a memory of them. What is remembered saves time, and never changes a number."""

import hashlib
import math
from collections import defaultdict
from functools import cached_property, partial

import numpy as np

from bihrl.inference.objective.memory import Memory
from bihrl.model.agents.inputs import Inputs
from bihrl.model.kernels.support import INSIDE, OUTSIDE
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.solvers.values import Solve
from bihrl.model.support.arrays import Bools, Floats, Ints, bytes_of_rows, starts_of
from bihrl.model.support.failures import report_no_values

type Scores = tuple[float, Floats]  # a group's total, and the score of each of its members


class Likelihood:
    """Scores by group and inputs: −inf outside the support, and NaN where planning failed. Chains may share it.

    Only the trajectories that are `included` count towards a total.
    """

    def __init__(self, scorer: Scorer, included: Bools | None = None) -> None:
        self.scorer = scorer
        design = scorer.design
        self._included = np.ones(len(design.stratum), bool) if included is None else included
        self._member_is_included = self._included[design.trajectory]
        self._group_of_member = design.group[design.stratum[design.trajectory]]
        self._strata = np.arange(len(design.group))
        self._remembered = Memory[tuple[int, bytes], Scores]()

    def of_all(self, inputs: Inputs) -> Scores:
        """Score all trajectories under settings that have one row."""
        key = 0, inputs.settings.tobytes() + inputs.step_logp.tobytes()
        if (found := self._remembered.get(key)) is None:
            inputs = inputs.copied()
            place = self.scorer.design.locate_inputs(inputs)
            if place == INSIDE:
                design = self.scorer.design
                can_keep_plans = design.agent.cues or inputs.step_logp.size
                solve = self._solve_remembering if can_keep_plans else design.planner.solve
                scores = self.scorer.of_strata(self._strata, inputs, solve)
                found = float(scores.sum(where=self._member_is_included | ~np.isfinite(scores))), scores
            else:
                found = _without_score(place), np.full(len(self._included), _without_score(place))
            self._remembered.keep({key: found}, len(key[1]) + found[1].nbytes)
        return found

    def of_groups(self, inputs: Inputs, groups: Ints) -> list[Scores]:
        """Score some of several groups, which are in order. The inputs are `copied`."""
        contents = bytes_of_rows(inputs.settings[groups])
        if inputs.step_logp.size:
            densities = (inputs.step_logp.take(self._steps_by_group[group], axis=1) for group in groups.tolist())
            contents = [setting + table.tobytes() for setting, table in zip(contents, densities, strict=True)]
        if not self.scorer.groups_are_independent:
            whole = hashlib.blake2b(inputs.settings).digest()
            contents = [own + whole for own in contents]
        keys = list(zip(groups.tolist(), contents, strict=True))
        known = list(map(self._remembered.get, keys))
        if missing := [key for key, found in zip(keys, known, strict=True) if found is None]:
            new = self._score_groups(inputs, np.array([group for group, _ in missing]))
            self._remembered.keep(dict(zip(missing, new, strict=True)), len(contents[0]) + new[0][1].nbytes)
            in_turn = iter(new)
            return [found or next(in_turn) for found in known]
        return [found for found in known if found]

    def with_gradient(self, inputs: Inputs) -> tuple[float, Inputs]:
        """Return the total, and its gradient."""
        inputs = inputs.copied()
        place = self.scorer.design.locate_inputs(inputs)
        if place != INSIDE:
            return _without_score(place), Inputs(*map(np.zeros_like, inputs))
        total, gradient = self.scorer.total_and_gradient(inputs, self._included)
        if total == -math.inf:
            report_no_values()
        return total, gradient

    def by_trajectory(self, inputs: Inputs) -> Floats:
        """Return the score of every trajectory, included or not."""
        n_groups = len(inputs.settings)
        found = [self.of_all(inputs)] if n_groups == 1 else self.of_groups(inputs.copied(), np.arange(n_groups))
        scores = np.empty(len(self._included))
        scores[self.scorer.design.trajectory] = np.concatenate([by_member for _, by_member in found])
        return scores

    def _score_groups(self, inputs: Inputs, groups: Ints) -> list[Scores]:
        design = self.scorer.design
        group_of_member = self._group_of_member
        scores = np.empty(len(group_of_member))
        is_scored = np.zeros(len(inputs.settings), bool)
        is_scored[groups] = True
        if design.locate_inputs(inputs._replace(settings=inputs.settings[groups])) != INSIDE:
            for group in groups.tolist():
                densities = inputs.step_logp[:, self._steps_by_group[group] if inputs.step_logp.size else []]
                if (place := design.locate_inputs(Inputs(inputs.settings[[group]], densities))) != INSIDE:
                    is_scored[group] = False
                    scores[group_of_member == group] = _without_score(place)
        scores[is_scored[group_of_member]] = self._score_strata(inputs, np.flatnonzero(is_scored[design.group]))

        is_asked = np.bincount(groups, minlength=len(is_scored)).astype(bool)[group_of_member]
        scores, owner = scores[is_asked], group_of_member[is_asked]
        counted = np.where(self._member_is_included[is_asked] | ~np.isfinite(scores), scores, 0)
        totals = np.bincount(owner, counted, len(is_scored))[groups].tolist()
        bounds = starts_of(np.bincount(owner, minlength=len(is_scored))[groups]).tolist()
        return [(total, scores[first:stop]) for total, first, stop in zip(totals, bounds, bounds[1:], strict=False)]

    def _score_strata(self, inputs: Inputs, strata: Ints) -> Floats:
        """Score whole groups, so that the scores of one do not depend on which others come with it."""
        if not len(strata):
            return np.zeros(0)
        if self._has_small_groups:
            return self.scorer.of_strata(strata, inputs, self._solve_remembering)
        by_group = np.split(strata, np.flatnonzero(np.diff(self.scorer.design.group[strata])) + 1)
        return np.concatenate([self.scorer.of_strata(some, inputs, self._solve_remembering) for some in by_group])

    @cached_property
    def _solve_remembering(self) -> Solve:
        return self.scorer.design.planner.remembering(apart=self._has_small_groups)

    @cached_property
    def _has_small_groups(self) -> bool:
        """Whether each job is planned by itself. Then many groups can go in one call, and share plans."""
        n_strata = np.bincount(self.scorer.design.group)
        return len(n_strata) > 1 and self.scorer.design.planner.can_be_apart(int(n_strata.max()))

    @cached_property
    def _steps_by_group(self) -> defaultdict[int, Ints]:
        group = self.scorer.group_of_step
        steps = np.split(np.argsort(group, stable=True), np.bincount(group).cumsum()[:-1])
        return defaultdict(partial(np.zeros, 0, np.int64), enumerate(steps))


def _without_score(place: int) -> float:
    return -math.inf if place == OUTSIDE else math.nan
