"""A model's planners and their data, read from its graph, so that `pm.do`, `pm.observe` and copies all carry over."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pymc.pytensorf import extract_obs_data
from pytensor.graph import Constant

from bihrl.model.agents.design import Design
from bihrl.model.agents.inputs import CUE_VALUES, STEP_LOGP
from bihrl.model.agents.parameters import COEFFICIENTS
from bihrl.model.agents.problem import Problem
from bihrl.model.data.files import TrajectoryList
from bihrl.model.data.trajectories import Encoded, Trajectory, decode, encode, name_of
from bihrl.model.distributions.coefficients import joined_options
from bihrl.model.distributions.ops import PlannerRV, parameters_of
from bihrl.model.distributions.process import Labelling, Process
from bihrl.model.kernels.rows import ABSENT, ACTION, Rows
from bihrl.model.likelihood.scorer import Scorer
from bihrl.model.support.errors import InputError


class Observation(NamedTuple):
    """One `HierarchicalPlanner` of a model, and what it observes there."""

    rv: Any
    process: Process
    trajectories: tuple[Trajectory, ...]
    encoded: Encoded
    left_out: dict[str, int]  # by the reader

    @property
    def design(self) -> Design:
        """The trajectories' starts and groups."""
        return self.process.design

    @property
    def problem(self) -> Problem:
        """The tasks and their options."""
        return self.process.design.problem

    @property
    def has_options(self) -> bool:
        """Whether it has a candidate whose weight is not fixed at 0."""
        omega = parameters_of(self.rv)["omega"]
        return bool(self.problem.option_names) and not (isinstance(omega, Constant) and not omega.data.any())

    def scorer(self) -> Scorer:
        """Return the likelihood of the data, outside any graph."""
        return self.process.scorer(self.encoded.rows)

    def arguments(self) -> dict[str, Any]:
        """Return all that `HierarchicalPlanner` needs, but for the name, to build it again."""
        problem = self.problem
        mdps = dict(zip(problem.names, problem.mdps, strict=True))
        parameters = parameters_of(self.rv)
        observed = TrajectoryList(self.trajectories)
        vars(observed).update(self.left_out)
        return {
            "mdp": mdps if problem.named else mdps[None],
            "options": joined_options(problem, parameters.pop(COEFFICIENTS, None)),
            "observed": observed,
            "group": self.process.group,
            **parameters,
            **self.rv.owner.op.keywords,
        }


def planners_of(model: pm.Model) -> list[Any]:
    """Return a model's observed `HierarchicalPlanner` variables."""
    return [rv for rv in model.observed_RVs if isinstance(rv.owner.op, PlannerRV)]


def observation_of(model: pm.Model, rv: Any) -> Observation:
    """Return what one of `planners_of` observes."""
    op = rv.owner.op
    rows = extract_obs_data(model.rvs_to_values[rv])
    if np.array_equal(rows, op.labelling.encoded.rows):
        return Observation(rv, op.process, *op.labelling)
    if by_step := {STEP_LOGP, CUE_VALUES} & op.process.shapes.keys():
        raise InputError(
            f"the {min(by_step)} of {rv.name} is of other steps than it observes; build a new HierarchicalPlanner"
        )
    try:
        return Observation(rv, op.process, *_relabelled(op.process.design, op.labelling, rows))
    except (ValueError, IndexError) as error:
        raise InputError(f"{rv.name} observes a table that it could not have drawn: {error}") from None


def only_planner(model: pm.Model, caller: str) -> Observation:
    """Return the planner of a model that has one, and observes nothing else."""
    if len(planners := planners_of(model)) != 1 or len(model.observed_RVs) != 1:
        raise InputError(f"{caller} needs a model whose only observed variable is a HierarchicalPlanner")
    return observation_of(model, planners[0])


def _relabelled(design: Design, labelling: Labelling, rows: Rows) -> Labelling:
    """Read another table with the same starts, such as a predictive draw."""
    originals = labelling.trajectories
    trajectories = []
    for number, (states, actions, table) in enumerate(decode(design.problem, originals, rows)):
        if states[:1] != originals[number].states[:1]:
            raise InputError(
                f"{name_of(originals, number)} must start in {originals[number].states[0]!r}; "
                "for other starts, build a new HierarchicalPlanner"
            )
        if actions is None and (table[:, ACTION] != ABSENT).any():
            raise InputError(f"{name_of(originals, number)} has actions for only some of its steps")
        trajectories.append(Trajectory(states, actions, **originals[number].names()))
    return Labelling(tuple(trajectories), encode(design.problem, trajectories), {})
