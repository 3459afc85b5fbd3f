"""The rule of the verdict, on predictions that are written by hand."""

import numpy as np
import pytest
import xarray as xr

from bihrl.analysis.comparison.pointwise import Pointwise
from bihrl.analysis.comparison.ranking import Ranking, Role, Verdict
from bihrl.analysis.comparison.verdict import describe_comparison
from bihrl.inference.results.totals import Total, clusters_of

N = 100
NOISE = np.resize([1.0, -1.0], N) / np.sqrt(N)  # sums to 0, with a standard error of about 1


def verdict(flat, with_options, variables=None, doubtful=()):
    """Each model is its total elpd, and how much noise it has."""
    models = flat | with_options
    scored = {
        name: Pointwise(total / N + noise * NOISE, n_unfound=int(name in doubtful))
        for name, (total, noise) in models.items()
    }
    roles = {
        name: Role(frozenset(["door"] * (name in with_options)), frozenset((variables or {}).get(name, "")))
        for name in models
    }
    return Ranking(scored, roles, np.arange(N)).verdict()


def test_a_models_side_is_not_read_from_its_name():
    assert verdict({"likes_top": (50, 0)}, {"flat_roof": (0, 0)}) == Verdict("likes_top", "flat_roof", "likes_top")
    assert verdict({"options?": (0, 0)}, {"flat_roof": (50, 0)}) == Verdict("flat_roof", "flat_roof", "options?")


def test_options_must_clearly_beat_each_flat_model_and_not_only_the_best():
    found = verdict({"noisy": (-5, 20), "best": (0, 0)}, {"skilled": (10, 0)})
    assert found == Verdict("noisy", "skilled", "noisy")


def test_a_simple_model_with_options_that_a_flat_one_beats_is_not_chosen():
    found = verdict({"plain": (-50, 0), "rich": (0, 0)}, {"simple": (-3, 20), "twin": (10, 0)})
    assert found == Verdict("twin", "twin", "rich")


def test_options_that_add_nothing_to_a_rich_flat_model_are_not_credited_for_being_lean():
    variables = {"rich": "xy", "lean": "w", "twin": "wxy"}
    flat = {"plain": (-50, 0), "rich": (0, 0)}
    assert verdict(flat, {"lean": (10, 0), "twin": (1, 0)}, variables) == Verdict("rich", "twin", "rich")
    assert verdict(flat, {"lean": (10, 0), "twin": (8, 0)}, variables) == Verdict("lean", "lean", "rich")


@pytest.mark.parametrize(("lean", "words"), [(10, "do not settle whether"), (3, "explained without options")])
def test_the_verdict_says_where_only_a_twin_fell_short(lean, words):
    totals = {"lean": lean, "twin": 1, "rich": 0}
    table = xr.Dataset(
        {
            "elpd_i": (("model", "unit"), np.outer([*totals.values()], np.ones(N) / N)),
            "has_options": ("model", [True, True, False]),
        },
        {"model": list(totals)},
        Verdict("rich", "twin", "rich")._asdict() | {"by": "loo", "has_folds": 1, "margin": 1, "margin_se": 0},
    )
    assert words in (text := describe_comparison(table))
    assert "by PSIS-LOO and held-out trajectories, 'twin' leads 'rich' by 1.0 ± 0.0 nats" in text


@pytest.mark.parametrize(
    ("lead", "doubtful", "chosen"), [(9, "b", "undecided"), (9, "c", "d"), (-9, "c", "undecided"), (-9, "b", "a")]
)
def test_a_doubtful_estimate_leaves_it_undecided_where_it_could_change_the_side(lead, doubtful, chosen):
    found = verdict({"a": (0, 0), "b": (0, 0)}, {"c": (lead, 0), "d": (lead, 0)}, doubtful=[doubtful])
    assert found.chosen == chosen
    assert found.reason == (f"for {doubtful!r}, no mode was found in 1 fit" if chosen == "undecided" else "")


def test_with_enough_subjects_one_of_them_cannot_carry_a_lead():
    for n_subjects, is_clear in [(10, False), (5, True)]:
        subject = np.repeat(range(n_subjects), 20)
        lead = Total.of(1.0 * (subject == 0), clusters_of(subject))
        assert (lead.value, lead.is_clear) == (20, is_clear)
    assert Total.of(1.0 * (np.arange(200) < 20), np.arange(200) // 20).se == pytest.approx(20)
