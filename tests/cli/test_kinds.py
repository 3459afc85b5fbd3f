"""A study with kinds of people, from its file to its report."""

import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bihrl
from bihrl._study import Study
from bihrl._study.hypotheses import hypotheses_of
from processes import run

pytestmark = pytest.mark.filterwarnings("ignore:the fit.* did not converge")  # these fits are short

GRID = ".....\n.....\n.....\n....G\n"
MDP = bihrl.MDP.from_grid(GRID, goal_reward=5, discount=0.95)
OPTIONS = [bihrl.Option.go_to(f"go_{cell}", cell) for cell in ("x4y0", "x0y3")]
HAS_SKILLS = np.arange(20) < 12
STUDY = """\
trajectories = "walks.csv"
world = { grid = "grid.txt", goal_reward = 5, discount = 0.95 }
options = [{ go_to = "x4y0" }, { go_to = "x0y3" }]
sampler = { draws = 100, tune = 40, chains = 2, seed = 0 }
[priors]
kinds = 2
beta = 1
omega = { dist = "Bernoulli", per = "subject", p = { dist = "Beta", alpha = 1, beta = 1, per = "kind" } }
"""


@pytest.fixture(autouse=True)
def walks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grid.txt").write_text(GRID)
    group = np.repeat(range(20), 60)
    starts = [bihrl.Trajectory(["x0y0"], subject=f"s{subject}") for subject in group]
    walks = bihrl.simulate(MDP, OPTIONS, starts, omega=np.outer(HAS_SKILLS, [1, 1]), beta=1, group=group, seed=0)
    bihrl.write_trajectories(walks, "walks.csv")
    return walks


def study_of(text):
    Path("study.toml").write_text(text)
    return Study(Path("study.toml"))


@pytest.mark.slow
def test_a_fit_says_who_is_of_which_kind_and_the_check_asks_for_kinds_only_without_them():
    study = study_of(STUDY + "[hypotheses.alike]\npriors = { kinds = 1 }\n")
    said = run("fit study.toml --out out").stdout
    idata = bihrl.load_result("out/posterior.nc")
    share = idata["posterior"]["kind_share"].sel(kind=0)
    assert f"Kind 0 is {share.mean().item():.0%}" in said
    assert abs(share.mean() - 13 / 22) < 4 * az.mcse(share) < 0.06  # by the rule of succession
    assert (idata["kinds"]["membership"].argmax("kind") == ~HAS_SKILLS).all()
    assert (idata["kinds"]["omega_p"].round() == [[1, 1], [0, 0]]).all()
    assert "Kinds of people" in Path("out/report.html").read_text(encoding="utf-8")

    alike = hypotheses_of(study)["alike"].model
    assert [rv.name for rv in alike.free_RVs] == ["omega_p", "omega"]
    without = bihrl.sample(100, tune=40, chains=2, seed=0, model=alike, progressbar=False)
    checks = (bihrl.predictive_check(*fit, draws=200, seed=0) for fit in [(idata, study.model), (without, alike)])
    assert [bool(check["passed"].sel(statistic="skills go together")) for check in checks] == [True, False]


@pytest.mark.slow
def test_compare_chooses_the_fewest_kinds_that_predict_new_subjects():
    text = STUDY.replace("kinds = 2", "kinds = 3").replace("\nomega", "\n# ")
    hypotheses = "[hypotheses]\ntwo.priors = { kinds = 2 }\none.priors = { kinds = 1 }"
    study_of(f'{text}omega = {{ dist = "Bernoulli", p = 0.5, per = "kind" }}\n{hypotheses}')
    found = json.loads(run("compare study.toml --by subject --folds 2 --no-field --json").stdout)
    assert found["comparison"]["chosen"] == "two"


def test_priors_by_kind_against_a_likelihood_by_hand(walks):
    text = STUDY.replace("beta = 1\nomega", 'beta = { dist = "Normal", mu = 1, per = "kind" }\n# ')
    model = study_of(text + 'omega = { dist = "Bernoulli", p = 0.5, per = "kind" }').model
    kind, omega, beta = np.arange(20) % 2, np.array([[1, 0], [1, 1]]), np.array([0.5, 2])
    point = {"kind_share_simplex__": [0.0], "subject_kind": kind, "omega": omega, "beta": beta}
    scores = bihrl.log_likelihood(MDP, OPTIONS, walks, omega=omega, beta=beta)[kind.repeat(60), range(len(walks))]
    wanted = scores.sum() + stats.norm(1).logpdf(beta).sum() + (20 + 4) * np.log(0.5)
    assert model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point) == pytest.approx(wanted)


def test_exact_takes_any_number_of_subjects():
    study_of(STUDY.replace("\nomega", "\n# ") + 'omega = { dist = "Bernoulli", p = 0.5, per = "kind" }')
    found = json.loads(run("exact study.toml --json").stdout)
    assert found["kind_share_mean"] == pytest.approx({"0": 13 / 22, "1": 9 / 22}, abs=0.02)
    assert np.round(list(found["omega_mean"].values())).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kinds = 2\n", "", "needs the key kinds"),
        (', per = "kind"', "", "the kinds would not differ"),
        ('per = "subject", ', "", 'only if its own prior is per = "subject"'),
        ("kinds = 2", "kinds = 21", "only 20 subjects"),
        ("kinds = 2", "kinds = 0", "priors.kinds: must be greater"),
    ],
)
def test_mistakes_are_named(old, new, message):
    with pytest.raises(ValueError, match=message):
        _ = study_of(STUDY.replace(old, new)).model


def test_a_column_named_kind_is_refused_with_kinds_and_is_a_column_without():
    table = pd.read_csv("walks.csv")
    table.assign(kind=np.where(table["subject"] == "s0", "pilot", "main")).to_csv("walks.csv", index=False)
    with pytest.raises(ValueError, match="rename the column"):
        _ = study_of(STUDY).model
    text = STUDY.replace("kinds = 2\n", "").replace("\nomega", "\n# ")
    model = study_of(text + 'omega = { dist = "Bernoulli", p = 0.5, per = "kind" }').model
    assert model.coords["kind"] == ("pilot", "main")
