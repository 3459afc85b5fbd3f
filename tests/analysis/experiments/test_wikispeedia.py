"""The Wikispeedia commands, on a small encyclopaedia that is made here, and on the real one where it is at hand."""

import hashlib
import http.server
import json
import tarfile
import threading
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import bihrl
from bihrl._cli import app
from bihrl.analysis.experiments.wikispeedia import data
from bihrl.analysis.experiments.wikispeedia.prediction import find_article
from processes import Command

NAMES = ["%C3%85land", "New_York", "NA", "Red_Dwarf", "Red_dwarf", *(f"Topic_{n}" for n in range(55))]
REMOVED = ["NA;<;NA", "NA", ";".join(NAMES[:22]), "NA;Orphan", f"{NAMES[0]};New_York;{NAMES[0]};New_York"]


def run(*arguments, status=0):
    result = CliRunner().invoke(app, ["wikispeedia", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Files in the original format, with 600 simulated games and then those that the protocol removes."""
    folder, rng = tmp_path_factory.mktemp("site") / "wikispeedia_paths-and-graph", np.random.default_rng(0)
    graph = nx.cycle_graph(NAMES, nx.DiGraph)
    graph.add_edges_from([NAMES[1::-1], *(rng.choice(NAMES, 2, replace=False).tolist() for _ in range(130))])
    plan = bihrl.plan_goals(bihrl.MDP.from_graph(graph, discount=0.9), goal_reward=21, beta=0.6)
    missions = [rng.choice(NAMES, 2, replace=False).tolist() for _ in range(700)]
    games = plan.simulate([bihrl.Trajectory([start], goal=goal) for start, goal in missions], horizon=20, seed=0)
    paths = [";".join(own.states) for own in games if not own.cut][:600] + REMOVED
    rows = {
        "links.tsv": [*graph.edges, ("NA", "Orphan")],
        "categories.tsv": [(name, f"subject.Kind_{n % 3}.Sort_{n % 6}") for n, name in enumerate(NAMES)],
        "paths_finished.tsv": [("0a1b", "1297740409", "166", path, "NULL") for path in paths],
    }
    folder.mkdir()
    for name, own in rows.items():
        (folder / name).write_text("# FORMAT: see below\n#\n\n" + "".join("\t".join(row) + "\n" for row in own))
    return folder


@pytest.fixture(scope="module")
def real(project):
    if not (folder := project.parent / "shared" / "wikispeedia").is_dir():
        pytest.skip("the Wikispeedia data are not at ../shared/wikispeedia")
    return folder


def test_the_protocols_counts(real):
    assert "4,051 articles, 111,900 links, 41,864 games, 3,303 targets" in data.Wikispeedia(real).describe()


@pytest.mark.parametrize("row", range(6))
@pytest.mark.slow
def test_reference_scores(row, real, reference):
    wanted = json.loads((reference / "wikispeedia.json").read_text())[row]
    arguments = ["--options", wanted["options"], "--beta", wanted["beta"], "--data", real, "--json"]
    found = json.loads(run("score", *arguments).stdout)
    for key in ("train_nll", "test_nll"):
        assert_allclose(found[key], wanted[key], rtol=2e-4)
    for key in ("accuracy", "accuracy_by_k_and_n"):
        assert_allclose(found[key], wanted[key], atol=0.002)


def test_score_equals_the_general_engine_and_counts_what_it_removed(folder):
    found = json.loads(run("score", "--options", 0, "--beta", 0.6, "--data", folder, "--json").stdout)
    assert list(found["games_removed"].values()) == [1, 2, 1, 1]
    loaded = data.Wikispeedia(folder)
    tasks = bihrl.goal_tasks(loaded.mdp, test := loaded.games[1::2], reward=21)
    assert_allclose(found["test_nll"], -bihrl.log_likelihood(tasks, (), test, beta=0.6).sum(), rtol=1e-3)
    assert 0.5 < found["intervals"]["accuracy"][0] < found["accuracy"] < found["intervals"]["accuracy"][1]
    assert "shortest path" in run("score", "--options", 3, "--beta", 0.6, "--data", folder, "--split", "goal").stdout


def test_names_are_found_as_people_type_them(folder):
    typed = ["åland", " ALAND", "%C3%85land", "new  york", "New_York", "na", "Red dwarf", "Red Dwarf"]
    assert [NAMES.index(find_article(own, NAMES)) for own in typed] == [0, 0, 0, 1, 1, 2, 4, 3]
    (click,) = json.loads(run("predict", "aland", "new york", "--data", folder, "--top", 60, "--json").stdout)["clicks"]
    assert (click["article"], click["targets"]["Åland"]) == ("New York", 0)
    assert_allclose(sum(click["targets"].values()), 1, rtol=1e-5)
    for articles, cause in [
        (["new yrok", "na"], "did you mean 'New York'"),
        (["red dwarf", "na"], "several articles"),
        (["na", "na"], "has no link"),
        (["na"], "at least two"),
    ]:
        assert cause in run("predict", *articles, "--data", folder, status=1).stderr


def test_the_figures_choose_by_the_training_games(folder, tmp_path):
    run("figures", "--data", folder, "--out", tmp_path)
    assert pd.read_csv(tmp_path / "figure4.csv")["model"][0] == "no options, β = 0.6"  # as the games were simulated
    assert (tmp_path / "figure3.png").stat().st_size > 0


@pytest.mark.slow
def test_fit_finds_no_use_for_options_in_flat_players(folder):
    found = json.loads(run("fit", "--data", folder, "--split", "goal", "--candidates", 10, "--json").stdout)
    assert list(found["ablation"]) == ["flat", "options", "costs", "both"]
    truth = json.loads(
        run("score", "--options", 0, "--beta", 0.6, "--data", folder, "--split", "goal", "--json").stdout
    )
    for own in found["ablation"].values():
        assert truth["intervals"]["nats_per_click"][0] < own["nats_per_click"] < truth["intervals"]["nats_per_click"][1]
    assert found["options_gain_over_flat"]["nats_per_click"] < 0.005


@pytest.mark.slow
def test_a_killed_fit_goes_on_to_the_same_figures(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    line = f"wikispeedia fit --data {folder} --split goal --candidates 4 --json"
    killed = Command(line, XDG_CACHE_HOME=tmp_path)
    killed.until(lambda: killed.stderr.count("Fitting") > 13).kill()  # among the last fits, which draw at random
    resumed, unbroken = (Command(line, XDG_CACHE_HOME=tmp_path / cache) for cache in ("", "another"))
    assert resumed.status() == unbroken.status() == 0
    assert resumed.stdout == unbroken.stdout
    assert "log-likelihood" not in resumed.stderr.partition("Fitting both")[0]  # which each step of a fit prints
    assert "log-likelihood" in unbroken.stderr.partition("Fitting both")[0]


@pytest.fixture
def served(folder, tmp_path, monkeypatch):
    """Serve the folder as an archive on the loopback interface, in place of the real site."""
    with tarfile.open(archive := tmp_path / "data.tar.gz", "w:gz") as packed:
        packed.add(folder, folder.name)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(data, "URL", f"http://127.0.0.1:{server.server_port}/data.tar.gz")
        monkeypatch.setattr(data, "SHA256", hashlib.sha256(archive.read_bytes()).hexdigest())
        monkeypatch.setattr(data, "cache_folder", lambda: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_the_archive_is_fetched_once(served, tmp_path):
    assert "600 games" in run("predict", "aland", "new york").stderr
    (tmp_path / "data.tar.gz").unlink()
    assert "600 games" in run("predict", "aland", "new york").stderr


def test_an_unpacked_file_that_was_cut_short_is_unpacked_again(served, tmp_path):
    path = data.download() / "paths_finished.tsv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:300]))
    assert "600 games" in run("predict", "aland", "new york").stderr


def test_a_given_file_that_was_cut_short_is_noticed(folder, monkeypatch):
    whole = {name: len((folder / name).read_text().splitlines()) - 3 for name in data._FILES}
    monkeypatch.setattr(data, "_FILES", whole | {"paths_finished.tsv": 1200})
    with pytest.warns(UserWarning, match="paths_finished.tsv has 605 rows; the published one has 1,200"):
        data.Wikispeedia(folder).describe()
    monkeypatch.setattr(data, "_FILES", whole | {"links.tsv": 100_000})
    with pytest.raises(ValueError, match=r"links\.tsv has .* so it was cut short"):
        data.Wikispeedia(folder).describe()


def test_a_wrong_archive_or_no_server_says_where_to_get_the_files(served, tmp_path):
    (tmp_path / "data.tar.gz").write_bytes(b"another file")
    assert "its hash is not the expected one" in run("predict", "aland", "new york", status=1).stderr
    served.shutdown()
    served.server_close()
    assert f"Get {data.URL}, unpack it" in run("predict", "aland", "new york", status=1).stderr
