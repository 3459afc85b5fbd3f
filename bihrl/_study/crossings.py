"""The feature of crossing a boundary between a study's clusters."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from bihrl._study.file import OptionSection, StudyFile, WorldSection
from bihrl._study.options import partition_of
from bihrl.model.options.candidates import with_crossing
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP

_CROSSING = "crossing"


def clusters_in(file: StudyFile) -> list[OptionSection]:
    """Return the entries of `[[options]]` that have clusters."""
    return [section for section in file.options or () if section.clusters is not None]


def weighs_crossing(theta: Any, worlds: Mapping[Hashable, MDP]) -> bool:
    """Whether what a study says of θ can only mean this feature: it names it, or the worlds have no other."""
    features = {str(name) for mdp in worlds.values() for name in mdp.feature_names}
    is_named = any(text.endswith(_CROSSING) and text not in features for text in _texts_in(theta))
    return is_named or (not features and isinstance(theta, dict | list) and len(theta) > 0)


def with_crossings(
    mdp: MDP, task: Hashable, section: WorldSection, clusters: list[OptionSection], *, by_default: bool
) -> MDP:
    """Add a feature for each entry of `clusters` that applies to the task, or for the clusters that the world lists."""
    if section.crossing is True and not clusters:
        raise InputError("crossing: no [[options]] has clusters; list them there, or here in place of true")
    if isinstance(section.crossing, list | str):
        clusters = [OptionSection(clusters=section.crossing)]
    elif not (by_default if section.crossing is None else section.crossing):
        return mdp
    clusters = [entry for entry in clusters if entry.tasks is None or task in entry.tasks]
    for entry in clusters:
        name = f"{entry.name}_{_CROSSING}" if entry.name and len(clusters) > 1 else _CROSSING
        mdp = with_crossing(mdp, partition_of(entry, mdp), count=entry.count, name=name)
    return mdp


def _texts_in(given: Any) -> Iterator[str]:
    if isinstance(given, str):
        yield given
    elif isinstance(given, dict | list):
        for item in [*given, *given.values()] if isinstance(given, dict) else given:
            yield from _texts_in(item)
