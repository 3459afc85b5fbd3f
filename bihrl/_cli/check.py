"""`bihrl check`: what a study holds, its picture, and what fitting it will cost."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil
import xarray as xr

from bihrl._cli.preflight import fit_size
from bihrl._study.hypotheses import hypotheses_of
from bihrl._study.scenarios import demand_of, scenarios_of, situation_of
from bihrl._study.study import OBSERVED, Study
from bihrl.analysis.checks.identification import unidentified
from bihrl.analysis.plots import figures
from bihrl.analysis.plots import worlds as world_maps
from bihrl.analysis.report.summary import describe_data
from bihrl.inference.fitting.cost import estimate_seconds
from bihrl.inference.fitting.methods import TITLES
from bihrl.inference.results.records import data_groups
from bihrl.model.agents.problem import Problem
from bihrl.model.data.tables import FILE
from bihrl.model.distributions.observations import observation_of
from bihrl.model.runtime.whole_files import write_whole
from bihrl.model.support.wording import count, duration, size

_MAX_LISTED = 8


def check_study(study: Study, picture: Path) -> Iterator[str]:
    """Read everything, draw the world into `picture`, and give the findings line by line."""
    model = study.model
    planned = fit_size(study)
    observation = observation_of(model, model[OBSERVED])
    groups = xr.DataTree.from_dict(data_groups(observation))
    for task, mdp in study.by_task.items():
        yield _line(
            "World" if task is None else f"Task {task}",
            f"{count(len(mdp.states), 'state')} ({mdp.terminal.sum():,} terminal), "
            f"{count(len(mdp.actions), 'action')}, discount {mdp.discount}",
        )
    if dead := _describe_dead_states(observation.problem):
        yield _line("Dead ends", dead)
    yield _line("Features", _listed(observation.problem.feature_names))
    yield _line("Options", _listed(observation.problem.option_names))
    agent = observation.design.agent
    for axis, labels in agent.planner.labels.items():
        yield _line("Planner", f"{axis.replace('_', ' ')}s: {_listed(labels)}")
    if agent.cues:
        yield _line("Cues", _listed(agent.cues))
    yield _line("Files", _listed(path.name for path in study.data_files))
    yield _line("Data", describe_data(groups))
    if advice := study.advice:
        yield _line("Advice", advice)
    for field in ("subject", "goal"):
        if values := _distinct(study, field):
            yield _line(f"{field.title()}s", _listed(values))
    tasks = _distinct(study, "task")
    if tasks and not study.file.tasks:
        yield _line("Tasks", f"{_listed(tasks)}; all in the one world, as the study has no [tasks]")
    columns = dict.fromkeys(name for trajectory in study.trajectories for name in trajectory.extra)
    if unused := [name for name in columns if name.casefold() not in _columns_in_use(study)]:
        yield _line("Not used", f"{count(len(unused), 'column')}: {', '.join(unused)}")
    yield _line("Inferred", ", ".join(rv.name for rv in model.free_RVs))
    for finding in unidentified(model):
        yield _line("Caution", finding)
    if study.alternatives:
        yield _line("Priors", f"{_listed(study.alternatives)}, for `bihrl priors`")
    if hypotheses := hypotheses_of(study):
        yield _line("Rivals", f"{_listed(hypotheses)}, for `bihrl compare`")
    if study.file.demand or study.file.scenarios:
        situation = situation_of(study)
        if demand := demand_of(study, situation):
            yield _line("Demand", f"{demand.counts.sum():,.10g} trips in {count(len(demand.rows), 'row')}")
        if scenarios := scenarios_of(study, situation):
            yield _line("Scenarios", f"{_listed(scenarios)}, for `bihrl predict`")
    yield _line("Picture", _draw(groups, picture))
    yield _line("Method", TITLES[planned.method])
    asked = study.file.sampler
    seconds_a_draw, total = estimate_seconds(model, planned.method, asked.start, planned.lengths, asked.cores)
    in_use = psutil.Process().memory_info().rss  # the libraries, the tables and the plans of the draws just timed
    yield _line("Memory", f"about {size(in_use + planned.in_memory)}, of which {size(planned.in_memory)} is for draws")
    yield _line("Time", f"{seconds_a_draw * 1000:,.1f} ms a draw, so about {duration(total)} of sampling")


def _columns_in_use(study: Study) -> set[str]:
    data, times = study.file.trajectories, study.file.times
    names = [FILE, *study.model.coords, *data.where, *data.hold_out, *study.file.planner.memory]
    names += [name for given in data.columns.values() for name in ([given] if isinstance(given, str) else given)]
    names += [column for slopes in dict(study.file.slopes).values() for column in slopes]
    names += [times.column, *times.slopes] if times else []
    return {name.partition("=")[0].casefold() for name in names}


def _describe_dead_states(problem: Problem) -> str:
    counts = [int(mdp.dead.sum()) for mdp in problem.mdps]
    if not max(counts):
        return ""
    worst = problem.mdps[counts.index(max(counts))]
    amount = (
        count(max(counts), "state")
        if min(counts) == max(counts)
        else f"{min(counts):,} to {max(counts):,} states, by task or goal,"
    )
    return f"{amount} with no way on, which the planner never enters, such as {worst.states[worst.dead.argmax()]}"


def _distinct(study: Study, field: str) -> list[object]:
    """Return the values that the trajectories give a field, in the order of their first appearance."""
    values = dict.fromkeys(getattr(trajectory, field) for trajectory in study.trajectories)
    return [value for value in values if value is not None]


def _draw(groups: xr.DataTree, picture: Path) -> str:
    if not world_maps.worlds_in(groups):
        return "none, as the world is too large or too tangled to read"
    figure = figures.world(groups)
    write_whole(picture, lambda draft: figure.savefig(draft, dpi=140), overwrite=True)
    return str(picture)


def _line(heading: str, text: str) -> str:
    return f"{heading:<9} {text}"


def _listed(labels: Iterable[object]) -> str:
    texts = list(map(str, labels))
    return f"{len(texts):,}: {', '.join(texts[:_MAX_LISTED])}{', …' * (len(texts) > _MAX_LISTED)}" if texts else "none"
