"""The examples of the Tower of London and of the learners, on the people's recordings."""

import runpy
import shutil

import pandas as pd
import pytest

import bihrl
from bihrl._study import Study


def folder_of(name, project):
    if not (folder := project.parent / "shared" / name).is_dir():
        pytest.skip(f"the recordings are not at ../shared/{name}")
    return folder


def script_of(name, project):
    return runpy.run_path(str(project / "examples" / name / "prepare.py"))


def study_of(name, project, folder):
    for source in (folder_of(name, project), project / "examples" / name):
        for path in filter(lambda path: path.is_file(), source.iterdir()):
            shutil.copyfile(path, folder / path.name)
    return Study(folder / "study.toml")


def test_the_towers_script_writes_the_reference_tables(project):
    shared = folder_of("tower", project)
    for name, table in script_of("tower", project)["tables"](shared / "originals").items():
        expected = pd.read_csv(shared / name)
        pd.testing.assert_frame_equal(table, expected.query("subject <= 2") if "subject" in table else expected)


def test_the_towers_own_tables_are_what_its_script_writes(project):
    for name, table in script_of("tower", project)["own_tables"]().items():
        assert table.to_csv(index=False, lineterminator="\n") == (project / "examples/tower" / name).read_text()


def test_the_learners_script_writes_the_reference_tables(project):
    shared = folder_of("learners", project)
    for name, table in script_of("learners", project)["tables"](shared).items():
        assert table.to_csv(index=False, lineterminator="\n") == (shared / name).read_text()


def test_the_towers_reference_values(project, tmp_path):
    study = study_of("tower", project, tmp_path)
    trials = [*study.trajectories, *study.trajectories.held_out]
    agent = bihrl.Agent(bihrl.LookAhead(7, [tmp_path / "heuristic.csv"]), [tmp_path / "cues.csv", "revisit"])
    values = {"beta": 2, "foresight": 0.7, "lapse": 0.01, "heuristic": [-2, 0.1, 0.2, -0.5], "cues": [-2.5, 0.2]}
    values |= {"omega": [[0] * 3, [1.5] * 3], "agent": agent}
    for backup, expected in [
        ("boltzmann", [-45_646.790, -40_833.285]),
        ("max", [-45_547.862, -40_527.958]),
        ("logsumexp", [-46_245.483, -40_810.921]),
    ]:
        found = bihrl.log_likelihood(*study.worlds_for(trials), trials, **values, backup=backup)
        assert found.sum(axis=1) == pytest.approx(expected, abs=0.01)


def test_the_learners_reference_value(project, tmp_path):
    study_of("learners", project, tmp_path)
    ends = {"source": "state", "target": "next_state"}
    worlds = {
        task: bihrl.MDP.from_graph(
            tmp_path / f"{task}.csv", discount=0.95, directed=True, action="action", columns=ends
        )
        for task in ("first", "second")
    }
    worlds = {task: mdp.with_goal("goal", reward=4) for task, mdp in worlds.items()}
    episodes = bihrl.read_trajectories(tmp_path / "steps.csv", worlds, columns={"trajectory": "episode"})
    agent = bihrl.Agent(cues=["learned", "familiar", "last_choice"], memory=["subject"])
    found = bihrl.log_likelihood(
        worlds, (), episodes, agent=agent, beta=0, learning_rate=0.9, trace=0.3, cues=[0.5, 0.9, 0.9]
    )
    assert found.sum() == pytest.approx(-2_985.724, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "to_beat"), [("tower", 0.528), ("learners", 1.173)])
def test_an_example_converges_and_beats_its_authors_planner(name, to_beat, project, tmp_path):
    idata = study_of(name, project, tmp_path).fit(None)
    assert bihrl.diagnose(idata).converged
    assert idata["held_out"].attrs["nats_per_step"] < to_beat
