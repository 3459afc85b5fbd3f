"""The commands that follow a fit. Each adds its findings to the study's result and report."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import typer

from bihrl._cli.common import (
    Folder,
    Json,
    Scheduler,
    Seed,
    StudyPath,
    long_work,
    note,
    plain_errors,
    print_json,
    results_of,
)
from bihrl.model.support.errors import InputError

if TYPE_CHECKING:
    from bihrl._study.study import Study

app = typer.Typer()
_PANEL = "Further analyses"


class _Work(NamedTuple):
    study: "Study"
    idata: Any
    running: dict[str, Any]  # the arguments of any function that samples
    found: dict[str, Any]  # the groups to add


@contextmanager
def _analysing(
    study: "Study",
    out: Path | None,
    seed: int | None = None,
    scheduler: str | None = None,
    *,
    as_json: bool = False,
    asked: Sequence[Any] = ("analysis",),
) -> Iterator[_Work]:
    """Open the study's fit, and add what is found. `asked` is the command and its flags, under which it resumes."""
    with long_work(scheduler) as executor, ExitStack() as stack:
        from bihrl._cli.progress import locked, resumable
        from bihrl._cli.saved import add_analyses, saved_fit
        from bihrl.analysis.diagnostics.fits import caveat_on
        from bihrl.inference.fitting.sampling import lengths_of

        folder = out or results_of(study.path)
        _ = study.model  # bad input leaves no folder behind
        stack.enter_context(locked(folder, wait=True))
        idata = saved_fit(study, folder, seed, note, executor)
        if caveat := caveat_on(idata, "the study's fit"):
            note(f"Warning: {caveat}")
        warnings.filterwarnings("ignore", "the fit did not converge")  # the analysis would say it again
        fit_seed = int(idata.attrs["seed"])
        inputs = [asked, study.hashes(), fit_seed, lengths_of(idata), idata.attrs["study"]]
        seed = stack.enter_context(resumable(folder, asked[0], inputs, fit_seed if seed is None else seed))
        work = _Work(study, idata, {"seed": seed, "executor": executor, "progressbar": True}, {})
        yield work
        add_analyses(idata, work.found, folder, as_json=as_json)


def _open(path: Path) -> "Study":
    with plain_errors():
        from bihrl._study.study import Study

        return Study(path)


@app.command(rich_help_panel=_PANEL)
def exact(
    study: StudyPath,
    json: Json = False,
    history: Annotated[bool, typer.Option("--history", help="Add the posterior after each trajectory.")] = False,
    max_points: Annotated[int, typer.Option(min=1, help="The most combinations to enumerate.")] = 1_000_000,
    scheduler: Scheduler = None,
) -> None:
    """Enumerate a finite prior: the exact marginals, likeliest sets and evidence."""
    with long_work(scheduler) as executor:
        import bihrl
        from bihrl._cli.exact import as_data, as_text

        model = _open(study).model
        found = bihrl.exact(model, history=history, max_points=max_points, executor=executor, progressbar=True)
        data = as_data(found, model)
        print_json(data) if json else typer.echo(as_text(data, list(map(str, found.points))))


@app.command(rich_help_panel=_PANEL)
def priors(
    study: StudyPath, out: Folder = None, seed: Seed = None, scheduler: Scheduler = None, json: Json = False
) -> None:
    """Show the posterior under each of the study's alternative priors, side by side."""
    with plain_errors():
        from bihrl._study.hypotheses import OWN

        loaded = _open(study)
        alternatives = loaded.alternatives
        if not alternatives or OWN in alternatives:
            raise InputError(f"{study}: add a section for each other prior, such as [alternatives.sparse]; not {OWN!r}")
    with _analysing(loaded, out, seed, scheduler, as_json=json, asked=["priors"]) as work:
        from bihrl.analysis.checks.prior_swaps import side_by_side, swap_priors

        swapped = swap_priors(work.idata, loaded.model, alternatives, **work.running)
        work.found["other_priors"] = side_by_side({OWN: work.idata} | swapped)


@app.command(rich_help_panel=_PANEL)
def compare(
    study: StudyPath,
    by: Annotated[Literal["loo", "trajectory", "subject"], typer.Option(help="What to leave out.")] = "loo",
    folds: Annotated[int, typer.Option(min=2, help="For held-out trajectories or subjects.")] = 5,
    placebos: Annotated[int, typer.Option(min=0, help="Add this many random option sets like the inferred one.")] = 0,
    field: Annotated[bool, typer.Option(help="Include the standard models, and not only the hypotheses.")] = True,
    out: Folder = None,
    seed: Seed = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Rank options against their standard rivals and the study's hypotheses. It resumes if interrupted."""
    with plain_errors():
        from bihrl._study.comparison import compare_study
        from bihrl._study.hypotheses import hypotheses_of

        loaded = _open(study)
        hypotheses = hypotheses_of(loaded)  # a fault in one should not wait for a fit
        if not field and not hypotheses:
            raise InputError(f"{study}: --no-field leaves nothing to compare; add a section such as [hypotheses.other]")
        asked = ["compare", by, folds, placebos, field, [rival.hashes() for rival in hypotheses.values()]]
    with _analysing(loaded, out, seed, scheduler, as_json=json, asked=asked) as work:
        work.found["comparison"] = compare_study(
            loaded,
            hypotheses,
            work.idata,
            by=by,
            folds=folds,
            has_field=field,
            n_placebos=placebos,
            seed=work.running["seed"],
            executor=work.running["executor"],
            say=note,
        )


@app.command(rich_help_panel=_PANEL)
def subjects(
    study: StudyPath, out: Folder = None, seed: Seed = None, scheduler: Scheduler = None, json: Json = False
) -> None:
    """Give each subject's evidence for options over flat rivals, and the share of the population that has them."""
    with _analysing(_open(study), out, seed, scheduler, as_json=json, asked=["subjects"]) as work:
        import bihrl
        from bihrl.analysis.comparison.subjects import SUBJECTS

        lengths = {key: work.study.lengths[key] for key in work.study.lengths.keys() & {"draws", "tune", "chains"}}
        work.found[SUBJECTS] = bihrl.subject_evidence(work.study.model, **lengths, **work.running)


@app.command(rich_help_panel=_PANEL)
def segment(study: StudyPath, out: Folder = None) -> None:
    """Give each step's probability of being part of each option, also as segments.csv."""
    with _analysing(_open(study), out) as work:
        import bihrl
        from bihrl._cli.outputs import SEGMENTS
        from bihrl.analysis.results.exports import write_segments

        work.found["segments"] = bihrl.segment(work.idata, work.study.model)
        path = (out or results_of(study)) / SEGMENTS
        write_segments(work.found["segments"], path, overwrite=True)
        note(f"Wrote {path}")


@app.command(rich_help_panel=_PANEL)
def predictive(study: StudyPath, out: Folder = None, seed: Seed = None) -> None:
    """Check the prior's and the posterior's simulated trajectories against the data."""
    with _analysing(_open(study), out, seed) as work:
        import bihrl
        from bihrl.analysis.checks.choices import CHOICES

        for name, idata in [("prior_check", None), ("posterior_check", work.idata)]:
            work.found[name] = bihrl.predictive_check(idata, work.study.model, seed=work.running["seed"])
        work.found[CHOICES] = bihrl.predict_choices(work.idata, work.study.model, seed=work.running["seed"])


@app.command(rich_help_panel=_PANEL)
def recover(
    study: StudyPath,
    count: Annotated[int, typer.Option(min=2, help="How many data sets to simulate.")] = 20,
    models: Annotated[bool, typer.Option("--models", help="Recover the models of compare, not parameters.")] = False,
    out: Folder = None,
    seed: Seed = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Simulate the study's design from its prior, fit that, and show what was recovered."""
    with _analysing(_open(study), out, seed, scheduler, as_json=json, asked=["recover", count, models]) as work:
        import bihrl
        from bihrl.analysis.comparison.rivals import build_field

        model = work.study.model
        settings = work.running | work.study.lengths
        if models:
            confusion = bihrl.recover_models(build_field(model, full=True).models, count=count, **settings)
            work.found["confusion"] = confusion.to_dataset(promote_attrs=True)
        else:
            work.found["recovery"] = bihrl.recover(model, count=count, **settings)
