"""A study's `[slopes]` and `[times]`, against the same likelihood put together by hand."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

import bihrl
from bihrl._study import Study

WALKS = """\
subject,dose,path,rt
a,2,"[""x0y0"", ""x1y0"", ""x2y0""]","[900, 400]"
b,0,"[""x0y0"", ""x1y0"", ""x0y0""]","[700, 600]"
a,1,"[""x0y1"", ""x0y0"", ""x1y0""]","[800, null]"
"""
STUDY = """\
trajectories = "walks.csv"
[world]
grid = "maze.txt"
discount = 0.9
[[options]]
go_to = "x2y0"
[priors]
theta = { m = -1 }
omega = [2]
beta = { dist = "LogNormal", per = "subject" }
lapse = 0.1
[slopes.omega]
number = 0.3
[slopes.beta]
dose = { dist = "Normal", per = "subject" }
[slopes.lapse]
dose = -0.5
[slopes.theta]
"dose=0" = 2
[times]
column = "rt"
sigma = 0.4
"""


@pytest.fixture
def study_of(tmp_path):
    def study_of(text):
        for name, content in {"maze.txt": ".m.\n..G\n", "walks.csv": WALKS, "study.toml": text}.items():
            (tmp_path / name).write_text(content, encoding="utf-8")
        return Study(tmp_path / "study.toml")

    return study_of


def test_slopes_and_times_give_the_likelihood_that_the_reference_states(study_of):
    study = study_of(STUDY)
    model = study.model
    values = {"beta_log__": np.log([0.5, 2]), "beta_on_dose": np.array([0.2, -0.7]), "time_mu": np.array([6.2, 6.5])}
    values |= {"time_delta": 0.25, "time_first": 0.3, "time_on_back": 0.1}
    score = model.compile_fn(model.observedlogp, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore")
    assert values.keys() <= model.initial_point().keys()

    mdp = bihrl.MDP.from_grid(".m.\n..G", discount=0.9)
    options = [bihrl.Option.go_to("corner", "x2y0")]
    by_hand = [  # number, dose, β, θ, and each step's time and mean
        (1, 2, 0.5 * np.exp(0.4), -1, [900, 400], [6.5, 6.2]),
        (1, 0, 2, 1, [700, 600], [6.8, 6.6]),
        (2, 1, 0.5 * np.exp(0.2), -1, [800, np.nan], [6.5, 6.2]),
    ]
    expected = 0
    for walk, (number, dose, beta, theta, times, means) in zip(study.trajectories, by_hand, strict=True):
        step_logp = np.nan_to_num(stats.lognorm.logpdf(times, 0.4, scale=np.exp(np.array(means) - [[0], [0.25]])))
        agent = {"omega": [2 * np.exp(0.3 * number)], "lapse": expit(logit(0.1) - 0.5 * dose), "theta": [theta]}
        expected += bihrl.log_likelihood(mdp, options, [walk], **agent, beta=beta, step_logp=step_logp).sum()
    assert score(model.initial_point() | values) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("number = 0.3", "numbr = 0.3", "slopes.omega.numbr.*'number'"),
        ("[slopes.lapse]", "[slopes.backtracking]", "give backtracking a prior or a value"),
        ('column = "rt"', 'column = "time"', "times.*'time'"),
    ],
)
def test_a_mistake_names_its_key(study_of, old, new, message):
    with pytest.raises(ValueError, match=message):
        _ = study_of(STUDY.replace(old, new)).model
