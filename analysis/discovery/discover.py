"""Finding an agent's skills from a world and trajectories alone, and saying what they add."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bihrl.analysis.checks.counts import Counts
from bihrl.analysis.checks.held_out import tabulate
from bihrl.analysis.checks.segmentation import segments_under
from bihrl.analysis.discovery.agents import FittedAgent, agent_of
from bihrl.analysis.discovery.descriptions import describe
from bihrl.analysis.discovery.result import Discovery
from bihrl.analysis.discovery.skill_file import SkillFile
from bihrl.inference.discovery.estimate import Estimate
from bihrl.inference.discovery.search import LEAST_TRAJECTORIES, Found, Ladder, Limits, find_skills
from bihrl.inference.discovery.training_data import TrainingData
from bihrl.inference.fitting.sampling import as_seed
from bihrl.inference.results.worlds import drawable_worlds, tasks_by_world
from bihrl.model.agents.agent import Agent, as_agent
from bihrl.model.agents.compiled import Backup, Repeats, as_solver
from bihrl.model.agents.inputs import Inputs
from bihrl.model.agents.problem import Options
from bihrl.model.data.trajectories import Trajectory, as_trajectories, fingerprint
from bihrl.model.distributions.hierarchical_planner import HierarchicalPlanner
from bihrl.model.distributions.observations import Observation, only_planner
from bihrl.model.likelihood.likelihood import log_likelihood
from bihrl.model.runtime.limits import as_count
from bihrl.model.solvers.fixed_point import MAX_SWEEPS
from bihrl.model.support.arrays import Floats
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.tasks import Worlds

_TOLERANCE_OF_SEARCH = 1e-5


def discover(
    mdp: Worlds,
    trajectories: Iterable[Trajectory],
    *,
    held_out: Iterable[Trajectory] = (),
    agent: Agent | None = None,
    backup: Backup = "boltzmann",
    beta: float | None = None,
    repeats: Repeats = "previous",
    max_named: int = 12,
    max_learned: int = 12,
    starts: int = 3,
    seed: int | None = None,
    progress: Callable[[str], None] | None = None,
    executor: Executor | None = None,
    max_sweeps: int = MAX_SWEEPS,
) -> Discovery:
    """Find an agent's skills, with no list of candidates, together with its rewards and habits.

    Subgoals and sequences of actions are searched by what they add to the likelihood. Learned options (see
    `Option.learned`) join them if they clearly predict better. They are weighed against the strongest flat rival, with
    habits, cues, a learner, limited foresight and a liking for their targets. How many there are, and how strong the
    priors, is chosen on a random fifth of the trajectories. The result is a mode, fitted to all of them.

    Parameters
    ----------
    mdp : MDP, or a mapping from task to MDP
        As in `log_likelihood`. It must serve the held-out trajectories too.
    trajectories : sequence of Trajectory
        At least 10.
    held_out : sequence of Trajectory
        Scored once, after every choice has been made.
    agent : Agent, optional
        A planner and cues of your own, to which the rival's are added. Their parameters are fitted too.
    backup : {"boltzmann", "max", "logsumexp"}
        Learned options need one of the last two, and a world with features.
    beta : float, optional
        The centre of its prior. Where the world has no base reward, it stays there, by default at 1.
    repeats : {"previous", "state"}
        As in `log_likelihood`.
    max_named, max_learned : int
        The most skills of each kind.
    starts : int
        How many searches to make. Each after the first starts afresh on half of the trajectories, which shows the
        skills that recur. It wins if it is clearly better in validation.
    seed : int, optional
        Without it one is drawn.
    progress : callable, optional
        Is given a line of text after each stage, as ``print`` would be.
    executor : concurrent.futures.Executor, optional
        Where the further searches run. The result does not depend on it.
    max_sweeps : int
        As in `plan`.

    Returns
    -------
    Discovery
    """
    trajectories = as_trajectories(trajectories, "trajectories")
    held_out = as_trajectories(held_out, "held_out")
    if (n_moving := sum(trajectory.n_steps > 0 for trajectory in trajectories)) < LEAST_TRAJECTORIES:
        raise InputError(
            f"discovery validates on whole trajectories, and needs {LEAST_TRAJECTORIES} with a step, not {n_moving}; "
            "cut long ones into windows"
        )
    if held_out and not any(trajectory.n_steps for trajectory in held_out):
        raise InputError("the held-out trajectories have no step to score")
    if beta is not None and not (isinstance(beta, Real) and 0 < beta < np.inf):
        raise InputError(f"beta must be a positive number, or None, not {beta!r}")
    limits = Limits(
        as_count(max_named, "max_named", least=0),
        as_count(max_learned, "max_learned", least=0),
        as_count(starts, "starts", least=1),
    )
    seed = as_seed(seed)
    solver = as_solver(backup, _TOLERANCE_OF_SEARCH, max_sweeps)
    data = TrainingData(mdp, trajectories, solver, as_agent(agent), repeats, beta)
    counts = Counts(_observation(mdp, (), trajectories + held_out, backup))  # which also checks the held-out steps
    obstacle = data.obstacle_to_learning() if limits.learned else ""
    limits = limits._replace(learned=0) if obstacle else limits

    found = find_skills(data, limits, np.random.default_rng(seed), progress or (lambda _: None), executor)

    planner: dict[str, Any] = {"backup": backup, "repeats": repeats}
    scores = _Scores(data, found, trajectories, held_out, planner | {"max_sweeps": max_sweeps})
    best = found.final.with_learned
    found_in = sorted(set(map(fingerprint, trajectories)))
    mind = agent_of(data, best, frozenset(found_in))
    observation = _observation(mdp, mind.options, trajectories, backup, repeats, mind.parameters)
    settings = observation.design.agent.settings(mind.parameters)
    segments = segments_under(observation, [Inputs(settings)], [1.0])
    skills = pd.DataFrame(
        {"kind": [skill.kind for skill in mind.saved], "weight": best.omega}, list(mind.parameters["omega"])
    ).join(describe(segments))
    skills["seeks"] = mind.seeks
    skills[["loss", "loss_se"]] = scores.losses(mind)
    skills["recurs"] = found.recurrences / (limits.starts - 1) if limits.starts > 1 else np.nan

    models, scored = scores.models(counts)
    as_text: dict[str, Any] = {"theta": {str(name): value for name, value in mind.parameters["theta"].items()}}
    as_text |= {"agent": repr(mind.parameters["agent"])} if "agent" in mind.parameters else {}
    return Discovery(
        mind.options,
        mind.parameters | planner,
        skills.sort_values("share", ascending=False).rename_axis("skill"),
        models,
        segments,
        scored,
        [*_notes(found, limits, obstacle), *data.rivals.gaps],
        seed,
        SkillFile(skills=mind.saved, parameters=mind.parameters | planner | as_text, found_in=found_in),
        _first_map(observation, segments) if best.n_skills else None,
    )


class _Scores:
    """Scores what a search found, on its validation part and on the held-out trajectories."""

    def __init__(
        self,
        data: TrainingData,
        found: Found,
        trajectories: Sequence[Trajectory],
        held_out: Sequence[Trajectory],
        planner: dict[str, Any],
    ) -> None:
        self._data = data
        self._found = found
        self._validating = list(compress(trajectories, found.is_validating))
        self._trajectories = trajectories
        self._held_out = held_out
        self._planner = planner

    def losses(self, agent: FittedAgent) -> Floats:
        """Return what is lost without each skill, and its standard error, as [skill, 2]."""
        omega = agent.parameters["omega"]
        if self._held_out:
            whole, *parts = (
                self._on_held_out(agent, omega=omega | off) for off in [{}, *({name: 0} for name in omega)]
            )
        else:
            estimate, is_validating = self._found.validated.with_learned, self._found.is_validating
            whole, *parts = (self._data.scores(estimate, off)[is_validating] for off in [None, *range(len(omega))])
        return np.reshape([_per_step(part - whole, self._held_out or self._validating) for part in parts], (-1, 2))

    def models(self, counts: Counts) -> tuple[pd.DataFrame, xr.Dataset | None]:
        """Return the table of ever richer agents, and the held-out scores of the richest."""
        data, found = self._data, self._found
        is_validating = np.pad(found.is_validating, (0, len(self._held_out)))
        is_held_out = np.arange(len(is_validating)) >= len(found.is_validating)
        unit = np.arange(len(is_validating))
        has_turns = any(base.turns for base in data.problem.bases)

        scores = {"counts": counts.scores(~is_validating & ~is_held_out, unit)[is_validating]}
        scores |= {name: data.scores(rung)[found.is_validating] for name, rung in _rungs(found.validated, has_turns)}
        validation = {name: _per_step(scored, self._validating)[0] for name, scored in scores.items()}
        table = pd.DataFrame({"validation": validation}).reindex(columns=["validation", *_OF_HELD_OUT])
        if not self._held_out:
            return table.rename_axis("model"), None
        scores = {"counts": counts.scores(~is_held_out, unit)[is_held_out]}
        scores |= {name: self._on_held_out(agent_of(data, rung)) for name, rung in _rungs(found.final, has_turns)}
        *_, best = scores.values()
        table[_OF_HELD_OUT] = [
            [*_per_step(scored, self._held_out), *_per_step(scored - best, self._held_out)]
            for scored in scores.values()
        ]
        return table.rename_axis("model"), tabulate(best, self._held_out)

    def _on_held_out(self, agent: FittedAgent, **changes: Any) -> Floats:
        arguments = agent.parameters | self._planner | changes
        return log_likelihood(self._data.mdp, agent.options, self._held_out, history=self._trajectories, **arguments)


_OF_HELD_OUT = ["held_out", "se", "behind", "behind_se"]


def _per_step(scores: Floats, trajectories: Sequence[Trajectory]) -> tuple[float, float]:
    """Return minus the scores' sum for each step, and its standard error over trajectories."""
    table = tabulate(scores, trajectories)
    return table.nats_per_step + 0.0, table.se


def _rungs(ladder: Ladder, has_turns: bool) -> list[tuple[str, Estimate]]:
    """Name the rungs that add something."""
    rungs = [("flat", ladder.flat), ("flat + turns + habits" if has_turns else "flat + habits", ladder.with_habits)]
    if ladder.with_named.named:
        rungs.append(("options: named", ladder.with_named))
    if ladder.with_learned.n_learned:
        rungs.append((f"options: {'named + ' * bool(ladder.with_learned.named)}learned", ladder.with_learned))
    return rungs


def _notes(found: Found, limits: Limits, obstacle: str) -> list[str]:
    notes = [f"no learned skill was tried, as {obstacle}"] if obstacle else []
    if found.final.with_habits.ingredients.is_short_sighted:
        notes.append("the strongest flat rival has limited foresight")
    reached = {"named": len(found.final.with_named.named), "learned": found.final.with_learned.n_learned}
    return notes + [
        f"the search reached its limit of {number} {kind} skills, and there may be more"
        for kind, number in reached.items()
        if 0 < number == getattr(limits, kind)
    ]


def _observation(
    mdp: Worlds,
    options: Options,
    trajectories: Sequence[Trajectory],
    backup: Backup,
    repeats: Repeats = "previous",
    parameters: dict[str, Any] | None = None,
) -> Observation:
    """Return trajectories as the analyses of fits take them."""
    given = parameters or {"beta": 1}
    with pm.Model(model=None) as model, warnings.catch_warnings(action="ignore"):  # they are about fitting it
        HierarchicalPlanner(
            "trajectories", mdp, options, observed=trajectories, backup=backup, repeats=repeats, **given
        )
    return only_planner(model, "discover")


def _first_map(observation: Observation, segments: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset] | None:
    for world in drawable_worlds(observation):
        tasks = list(tasks_by_world(observation).values())[world.number]
        lengths = [trajectory.n_steps for trajectory in observation.trajectories]
        is_inside = np.repeat(np.isin(observation.encoded.task, tasks), lengths)
        if is_inside.any():
            return segments.isel(step=is_inside), world
    return None
