"""The example of the mice, on their recordings."""

import json
import runpy
import shutil

import pytest
from typer.testing import CliRunner

from bihrl._cli import app


@pytest.fixture
def originals(project):
    if not (folder := project.parent / "shared" / "labyrinth").is_dir():
        pytest.skip("the mice's recordings are not at ../shared/labyrinth")
    return folder


@pytest.fixture
def write_tables(project):
    return runpy.run_path(str(project / "examples" / "labyrinth" / "fetch.py"))["write_tables"]


def test_the_script_writes_the_reference_tables(originals, write_tables, tmp_path):
    write_tables(tmp_path, originals)
    for name in ("maze.csv", "turns.csv", "walks.csv"):
        assert (tmp_path / name).read_text() == (originals / name).read_text()


def test_the_script_refuses_other_files(write_tables, tmp_path):
    (tmp_path / "emissions500new.npy").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="its hash differs"):
        write_tables(tmp_path, tmp_path)


@pytest.mark.slow
def test_a_short_search_beats_the_counts_within_the_training_windows(project, originals, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("maze.csv", "turns.csv", "walks.csv"):
        shutil.copyfile(originals / name, name)
    study = (project / "examples" / "labyrinth" / "study.toml").read_text()
    (tmp_path / "study.toml").write_text(study.replace('hold_out = { split = "test" }', 'where = { split = "train" }'))
    line = "discover study.toml --json --starts 1 --max-named 1 --max-learned 6"
    found = json.loads(CliRunner().invoke(app, line, catch_exceptions=False).stdout)
    *_, richest = found["models"].values()
    assert richest["validation"] < found["models"]["counts"]["validation"]
    assert any(skill["ends"].startswith("116 ") for skill in found["skills"].values())
