"""The commands that follow a fit. Each adds its findings to the study's result and report."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    opened,
    print_json,
    results_of,
)
from bihrl.model.support.errors import InputError

if TYPE_CHECKING:
    from bihrl._study.study import Study

app = typer.Typer()
PANEL = "Further analyses"


class _Work(NamedTuple):
    idata: Any
    running: dict[str, Any]  # with the study's `sampling`, the arguments of any function that fits
    found: dict[str, Any]  # the groups to add


@contextmanager
def analysing(
    study: "Study",
    out: Path | None,
    seed: int | None = None,
    scheduler: str | None = None,
    *,
    as_json: bool = False,
    asked: Sequence[Any] = ("analysis",),
    more_hashes: Iterable[Mapping[str, str]] = (),
) -> Iterator[_Work]:
    """Open the study's fit, and add what is found. `asked` is the command and its flags, under which it resumes."""
    with long_work(scheduler) as executor, ExitStack() as stack:
        from bihrl._cli.progress import locked, resumable
        from bihrl._cli.saved import add_analyses, saved_fit
        from bihrl._study.results import fitted_text
        from bihrl.analysis.diagnostics.fits import caveat_on
        from bihrl.inference.fitting.sampling import lengths_of

        folder = out or results_of(study.path)
        _ = study.model  # bad input leaves no folder behind
        stack.enter_context(locked(folder, wait=True))
        idata = saved_fit(study, folder, seed, executor)
        if caveat := caveat_on(idata, "the study's fit"):
            note(f"Warning: {caveat}")
        warnings.filterwarnings("ignore", "the fit did not converge")  # the analysis would say it again
        fit_seed = int(idata.attrs["seed"])
        hashes = study.hashes()
        for some in more_hashes:
            hashes |= some
        inputs = [asked, hashes, fit_seed, lengths_of(idata), fitted_text(idata)]
        seed = stack.enter_context(resumable(folder, asked[0], inputs, fit_seed if seed is None else seed))
        work = _Work(idata, {"seed": seed, "executor": executor, "progressbar": True}, {})
        yield work
        add_analyses(idata, work.found, study, hashes, folder, as_json=as_json)


@app.command(rich_help_panel=PANEL)
def exact(
    study: StudyPath,
    json: Json = False,
    history: Annotated[bool, typer.Option("--history", help="Add the posterior after each trajectory.")] = False,
    max_points: Annotated[int, typer.Option(min=1, help="The most combinations to enumerate.")] = 1_000_000,
    scheduler: Scheduler = None,
) -> None:
    """Enumerate a finite prior: the exact marginals, likeliest sets and evidence."""
    with long_work(scheduler) as executor, opened(study) as loaded:
        import bihrl
        from bihrl._cli.exact import as_data, as_text

        model = loaded.model
        found = bihrl.exact(model, history=history, max_points=max_points, executor=executor, progressbar=True)
        data = as_data(found, model)
        print_json(data) if json else typer.echo(as_text(data, list(map(str, found.points))))


@app.command(rich_help_panel=PANEL)
def priors(
    study: StudyPath, out: Folder = None, seed: Seed = None, scheduler: Scheduler = None, json: Json = False
) -> None:
    """Show the posterior under each of the study's alternative priors, side by side."""
    with opened(study) as loaded:
        import bihrl
        from bihrl._study.hypotheses import OWN

        alternatives = loaded.alternatives
        if not alternatives or OWN in alternatives:
            raise InputError(f"{study}: add a section for each other prior, such as [alternatives.sparse]; not {OWN!r}")
        with analysing(loaded, out, seed, scheduler, as_json=json, asked=["priors"]) as work:
            start = loaded.sampling.get("start")  # the method and the lengths are the fit's own
            swapped = bihrl.swap_priors(work.idata, loaded.model, alternatives, start=start, **work.running)
            work.found["other_priors"] = bihrl.side_by_side({OWN: work.idata} | swapped)


@app.command(rich_help_panel=PANEL)
def compare(
    study: StudyPath,
    by: Annotated[Literal["loo", "trajectory", "subject"], typer.Option(help="What to leave out.")] = "loo",
    folds: Annotated[int, typer.Option(min=2, help="For held-out trajectories or subjects.")] = 5,
    placebos: Annotated[int, typer.Option(min=0, help="Add this many random option sets like the inferred one.")] = 0,
    field: Annotated[bool, typer.Option(help="Include the standard models, and not only the hypotheses.")] = True,
    extras: Annotated[bool, typer.Option("--extras", help="Give the hypotheses the flat rival's extras too.")] = False,
    out: Folder = None,
    seed: Seed = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Rank options against their standard rivals and the study's hypotheses. It resumes if interrupted."""
    with opened(study) as loaded:
        from bihrl._study.comparison import Entrants, compare_study
        from bihrl._study.hypotheses import hypotheses_of

        hypotheses = hypotheses_of(loaded)  # a fault in one should not wait for a fit
        if not field and not hypotheses:
            raise InputError(f"{study}: --no-field leaves nothing to compare; add a section such as [hypotheses.other]")
        asked = ["compare", by, folds, placebos, field, extras]
        hashes = [rival.hashes() for rival in hypotheses.values()]
        with analysing(loaded, out, seed, scheduler, as_json=json, asked=asked, more_hashes=hashes) as work:
            work.found["comparison"] = compare_study(
                Entrants(loaded, hypotheses, field, extras),
                work.idata,
                by=by,
                folds=folds,
                n_placebos=placebos,
                seed=work.running["seed"],
                executor=work.running["executor"],
                say=note,
            )


@app.command(rich_help_panel=PANEL)
def subjects(
    study: StudyPath, out: Folder = None, seed: Seed = None, scheduler: Scheduler = None, json: Json = False
) -> None:
    """Give each subject's evidence for options over flat rivals, and the share of the population that has them."""
    with opened(study) as loaded, analysing(loaded, out, seed, scheduler, as_json=json, asked=["subjects"]) as work:
        import bihrl
        from bihrl.analysis.comparison.subjects import SUBJECTS

        work.found[SUBJECTS] = bihrl.subject_evidence(loaded.model, **loaded.sampling, **work.running)


@app.command(rich_help_panel=PANEL)
def segment(study: StudyPath, out: Folder = None) -> None:
    """Give each step's probability of being part of each option, also as segments.csv."""
    with opened(study) as loaded, analysing(loaded, out) as work:
        import bihrl
        from bihrl._cli.outputs import SEGMENTS
        from bihrl.analysis.results.exports import write_segments

        work.found["segments"] = bihrl.segment(work.idata, loaded.model)
        path = (out or results_of(study)) / SEGMENTS
        write_segments(work.found["segments"], path, overwrite=True)
        note(f"Wrote {path}")


@app.command(rich_help_panel=PANEL)
def predictive(study: StudyPath, out: Folder = None, seed: Seed = None) -> None:
    """Check the prior's and the posterior's simulated trajectories against the data."""
    with opened(study) as loaded, analysing(loaded, out, seed) as work:
        import bihrl
        from bihrl.analysis.checks.choices import CHOICES

        for name, idata in [("prior_check", None), ("posterior_check", work.idata)]:
            work.found[name] = bihrl.predictive_check(idata, loaded.model, seed=work.running["seed"])
        work.found[CHOICES] = bihrl.predict_choices(work.idata, loaded.model, seed=work.running["seed"])


@app.command(rich_help_panel=PANEL)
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
    with opened(study) as loaded:
        import bihrl
        from bihrl._study.comparison import Entrants, recover_study_models
        from bihrl._study.hypotheses import hypotheses_of

        hypotheses = hypotheses_of(loaded) if models else {}
        asked = ["recover", count, models]
        hashes = [rival.hashes() for rival in hypotheses.values()]
        with analysing(loaded, out, seed, scheduler, as_json=json, asked=asked, more_hashes=hashes) as work:
            if models:
                work.found["confusion"] = recover_study_models(Entrants(loaded, hypotheses), count, **work.running)
            else:
                work.found["recovery"] = bihrl.recover(loaded.model, count=count, **loaded.sampling, **work.running)
