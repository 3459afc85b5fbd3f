"""Write the API reference from the docstrings of the public names. `make api` runs this."""

import inspect
import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pymc as pm
from pymc.step_methods.compound import BlockedStep

import bihrl

REFERENCE = Path(__file__).parent / "reference"

# A name goes on the first page whose packages define it.
_PAGES = {
    "Worlds": ("model.worlds", "model.data.goals", "analysis.experiments.taxi"),
    "Options": ("model.options",),
    "Trajectories": ("model.data", "analysis.results.exports"),
    "Goals": ("model.likelihood.goal_plan", "inference.goals"),
    "Planning": ("model.agents", "model.likelihood", "model.support"),
    "Distributions": ("model.distributions",),
    "Fitting": ("inference",),
    "Results": ("analysis.diagnostics", "analysis.results", "analysis.report"),
    "Plots": ("analysis.plots",),
    "Discovery": ("analysis.discovery",),
    "Prediction": ("analysis.prediction", "_study"),
    "Analyses": ("analysis",),
}
_NOTICE = "<!-- Written by `make api` from the docstrings. Edit those, and not this file. -->"
_INTRODUCTION = (
    "Every public name, as `help()` shows it. A bad value raises `ValueError` or a subclass. "
    "[Work in Python](../how-to/python.md) has examples."
)
_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
_LISTS = {"Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns"}


def pages() -> dict[str, str]:
    """Return the text of each page, by its path within the reference."""
    by_title: dict[str, dict[str, Any]] = {title: {} for title in _PAGES}
    for name, thing in public_names():
        by_title[_title_for(thing)][name] = thing
    index = [_NOTICE, "# Python API", _INTRODUCTION]
    written = {}
    for title, things in by_title.items():
        path = f"api/{title.lower()}.md"
        links = [f"[`{name}`]({path}#{anchor})" for name, anchor in zip(things, _anchors(things), strict=True)]
        rows = [f"| {link} | {_summary(thing)} |" for link, thing in zip(links, things.values(), strict=True)]
        index += [f"## {title}", "\n".join(["| name | does |", "|---|---|", *rows])]
        entries = [block for name, thing in things.items() for block in _entry(name, thing, "##")]
        written[path] = [_NOTICE, f"# {title}", *entries]
    return {path: "\n\n".join(blocks) + "\n" for path, blocks in ({"api.md": index} | written).items()}


def public_names() -> Iterator[tuple[str, Any]]:
    """Give each public function and class, with its name after ``bihrl.``."""
    for name in sorted(bihrl.__all__, key=str.casefold):
        thing = getattr(bihrl, name)
        if inspect.ismodule(thing):
            yield from ((f"{name}.{member}", getattr(thing, member)) for member in thing.__all__)
        else:
            yield name, thing


def _title_for(thing: Any) -> str:
    module = thing.__module__.removeprefix("bihrl.")
    return next(title for title, packages in _PAGES.items() if module.startswith(packages))


def _anchors(names: Iterable[str]) -> list[str]:
    """Name headings as GitHub does, which tells `plan` from `Plan` by a number."""
    plain = [name.replace(".", "").lower() for name in names]
    return [f"{anchor}-1" if anchor in plain[:place] else anchor for place, anchor in enumerate(plain)]


def _summary(thing: Any) -> str:
    return inspect.cleandoc(thing.__doc__).splitlines()[0].replace("``", "`").replace("|", r"\|")


def _entry(name: str, thing: Any, level: str) -> Iterator[str]:
    yield f"{level} `{name}`"
    if call := _call(name, thing):
        yield f"```text\n{call}\n```"
    yield from _as_markdown(inspect.cleandoc(thing.__doc__))
    if inspect.isclass(thing) and not issubclass(thing, pm.Distribution | BlockedStep):  # only PyMC calls their methods
        for member, content in vars(thing).items():
            is_code = inspect.isroutine(content) or isinstance(content, property | cached_property)
            if is_code and not member.startswith("_"):
                yield from _entry(f"{name}.{member}", getattr(thing, member), "###")


def _call(name: str, thing: Any) -> str | None:
    """Write a signature without its annotations, if this is something that users call."""
    if not callable(thing) or (inspect.isclass(thing) and "Parameters\n" not in thing.__doc__):
        return None
    signature = inspect.signature(thing)
    shown = [part.replace(annotation=part.empty) for part in signature.parameters.values() if part.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(shown)}", 110, subsequent_indent="    ")


def _as_markdown(docstring: str) -> Iterator[str]:
    opening, *sections = _SECTION.split(docstring.replace("``", "`"))
    yield opening.strip()
    for heading, text in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{heading}**"
        items = re.split(r"\n+(?=\S)", text.strip())
        yield "\n".join(map(_as_item, items)) if heading in _LISTS else text.strip()


def _as_item(text: str) -> str:
    """Turn ``name : kind`` and its indented lines into a list item."""
    first, *lines = text.splitlines()
    name, _, kind = first.partition(" : ")
    head = f"- `{name}` ({kind})" if kind else f"- `{name}`"
    return "\n  ".join([f"{head}:" if lines else head, *filter(None, map(str.strip, lines))])


if __name__ == "__main__":
    contents = pages()
    shutil.rmtree(REFERENCE / "api", ignore_errors=True)
    (REFERENCE / "api").mkdir()
    for page, content in contents.items():
        (REFERENCE / page).write_text(content, encoding="utf-8", newline="\n")
