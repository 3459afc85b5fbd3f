"""Data as experiment software, R and pandas save them, read through the public interface and study files."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bihrl
from bihrl import MDP, Trajectory
from bihrl._study import Study

CASES = Path(__file__).parents[2] / "cases"
ROOM = MDP.from_grid("...\n..G", discount=0.9)
HEAD = '[world]\ngrid = "maze.txt"\ndiscount = 0.9\n[priors]\n'
FREE = 'beta = { dist = "LogNormal", mu = 0, sigma = 1 }\n'
NORMAL = '{ dist = "Normal", mu = 0, sigma = 1 }'


@pytest.fixture(autouse=True)
def in_a_folder_with_the_maze(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maze.txt").write_text("...\n..G\n")


def read(text, name="walks.csv", **arguments):
    Path(name).write_text(text, encoding="utf-8")
    return bihrl.read_trajectories(name, ROOM, path_separator=">", **arguments)


def study_of(text, rest, keys=""):
    Path("walks.csv").write_text(text, encoding="utf-8")
    Path("study.toml").write_text(f'[trajectories]\nfiles = "*.csv"\npath_separator = ">"\n{keys}\n{HEAD}{rest}')
    return Study(Path("study.toml"))


def with_column(name, cells):
    paths = ["x0y0>x1y0>x2y0>x2y1", "x0y0>x0y1>x0y0", "x1y0>x1y1>x2y1"]
    return "\n".join([f"path,{name}", *(f"{path},{cell}" for path, cell in zip(paths, cells, strict=True))])


def log_likelihood(study):
    """At a point where no coefficient is 0."""
    model = study.model
    score = model.compile_fn(model.observedlogp, inputs=model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore")
    return score({name: value + 0.4 for name, value in model.initial_point().items()})


def by_hand(walks, covariate):
    betas = np.exp(0.9 + 0.4 * np.array(covariate))  # PyMC starts a log-normal at its mean
    return sum(bihrl.log_likelihood(ROOM, (), [walk], beta=b).sum() for walk, b in zip(walks, betas, strict=True))


class TestCovariates:
    def test_a_truth_value_of_json(self):
        studies = [Study(CASES / "slope-matches-nothing" / name) for name in ("study.toml", "control.toml")]
        assert log_likelihood(studies[0]) == pytest.approx(log_likelihood(studies[1]))

    @pytest.mark.parametrize(
        ("key", "header", "cells", "wanted"),
        [
            ("hard=true", "hard", ["TRUE", "FALSE", "TRUE"], [1, 0, 1]),
            ("block=2", "block", ["1.0", "2.0", "2"], [0, 1, 1]),
            ("level=hard", "level", ["Hard", "Easy", "Hard"], [1, 0, 1]),
            ("dose=0.5", "dose", ["0.50", "1.00", "0.25"], [1, 0, 0]),
            ("number", "Number", [3, 1, 2], [3, 1, 2]),
            ("load", "LOAD", [3, 1, 2], [3, 1, 2]),
            ("task=b", "Task", "bab", [1, 0, 1]),
        ],
    )
    def test_however_it_is_spelt(self, key, header, cells, wanted):
        study = study_of(with_column(header, cells), f'{FREE}[slopes.beta]\n"{key}" = {NORMAL}')
        assert log_likelihood(study) == pytest.approx(by_hand(study.trajectories, wanted))

    @pytest.mark.parametrize(
        ("key", "cells", "message"),
        [
            ("level=hrad", ["hard", "easy", "hard"], "unknown value 'hrad'; did you mean 'hard'"),
            ("level=hard", ["hard", "hard", "hard"], "is 1 in all that is fitted"),
            ("level", [2, 2, "2.0"], "is 2 in all that is fitted"),
            ("level=hard", ["hard", "easy", "Hard"], "'hard' and 'Hard'"),
            ("level=true", ["TRUE", "NA", "FALSE"], "trajectory 3 needs one number"),
        ],
    )
    def test_one_that_could_not_show_its_effect_is_refused(self, key, cells, message):
        with pytest.raises(ValueError, match=message):
            _ = study_of(with_column("level", cells), f'{FREE}[slopes.beta]\n"{key}" = {NORMAL}').model

    def test_only_held_out_trajectories_may_all_have_one_value(self):
        text = with_column("level", ["easy", "hard", "new"])
        rest = f'{FREE}[slopes.beta]\n"level=hard" = {NORMAL}'
        assert "beta_on_level=hard" in study_of(text, rest, 'hold_out = { level = "new" }').held_out_model.named_vars
        with pytest.raises(ValueError, match="of what is fitted, unknown value 'hard'"):
            _ = study_of(text, rest, 'hold_out = { level = "hard" }').model


class TestLevels:
    PER = 'beta = { dist = "LogNormal", per = "block" }'

    @pytest.mark.parametrize(("header", "cells"), [("block", [2, 1, "2.0"]), ("Block", ["true", "false", "TRUE"])])
    def test_one_value_is_one_level(self, header, cells):
        assert study_of(with_column(header, cells), self.PER).model.coords["block"] == tuple(map(str, cells[:2]))

    @pytest.mark.parametrize("pair", [("Hard", "hard"), ("0.5", "0.50")])
    def test_a_doubtful_pair_is_named(self, pair):
        with pytest.raises(ValueError, match="{!r} and {!r}".format(*pair)):
            _ = study_of(with_column("block", [*pair, "x"]), self.PER).model

    def test_so_is_one_across_the_split(self):
        study = study_of(
            with_column("block", ["Hard", "x", "hard"]), self.PER, 'hold_out = { path = "x1y0>x1y1>x2y1" }'
        )
        with pytest.raises(ValueError, match="'Hard' and 'hard'"):
            _ = study.model

    def test_a_node_that_r_wrote_with_an_exponent(self):
        Path("links.csv").write_text("source,target\n1,1e+05\n100000,2\n")
        with pytest.raises(ValueError, match=r"'1e\+05' and '100000'"):
            MDP.from_graph("links.csv", discount=0.9, directed=True)
        Path("links.csv").write_text("source,target\n1,100000\n100000,2\n")
        Path("trips.csv").write_text("trajectory,state\n1,1\n1,1e+05\n")
        [trip] = bihrl.read_trajectories("trips.csv", MDP.from_graph("links.csv", discount=0.9, directed=False))
        assert trip.states == ("1", "100000")

    def test_nodes_that_igraph_named_by_floats(self):
        case = CASES / "igraph-number-names"
        mdp = MDP.from_graph(case / "net.graphml", discount=0.9, node_name="name")
        assert [float(state) for state in bihrl.read_trajectories(case / "trips.csv", mdp)[0].states] == [7, 8]


class TestOrder:
    def test_days_are_in_their_natural_order(self):
        for day in range(1, 13):
            Path(f"day{day}.csv").write_text("path\nx0y0>x1y0\n")
        walks = bihrl.read_trajectories("day*.csv", ROOM, path_separator=">")
        assert [(walk.extra["file"], walk.number) for walk in walks] == [(f"day{n}", n) for n in range(1, 13)]

    @pytest.mark.parametrize("section", [f"[slopes.beta]\nnumber = {NORMAL}", '[times]\ncolumn = "rt"'])
    def test_people_are_not_taken_for_one(self, section):
        text = 'participant,path,rt\nann,x0y0>x1y0,"[1]"\nann,x0y0>x0y1,"[3]"\nbo,x0y0>x1y0,"[2]"\n'
        with pytest.raises(ValueError, match=r'columns = { subject = "participant" }'):
            _ = study_of(text, FREE + section).model
        mapped = study_of(text, FREE + section, 'columns = { subject = "participant" }')
        assert np.isfinite(log_likelihood(mapped))

    def test_trials_that_were_sorted_as_text_are_not_numbered(self):
        text = "trajectory,path\n" + "".join(f"{n},x0y0>x1y0\n" for n in sorted(map(str, range(1, 13))))
        with pytest.raises(ValueError, match="sorted as text"):
            _ = study_of(text, f"{FREE}[slopes.beta]\nnumber = {NORMAL}").model


class TestBlanks:
    @pytest.mark.parametrize("name", ["first", "closing"])
    def test_a_trajectory_is_held_out_whole(self, name):
        walks = Study(CASES / "blank-cells" / f"{name}-hold.toml").trajectories
        assert [sum(len(walk.states) - 1 for walk in some) for some in (walks, walks.held_out)] == [163, 51]
        assert {walk.extra["phase"] for walk in walks.held_out} == {"test"}

    def test_na_as_a_closing_rows_subject(self):
        wanted = [Trajectory(["x0y0", "x1y0"], id="1", subject="a")]
        assert bihrl.read_trajectories(CASES / "r-files" / "na.csv", ROOM) == wanted

    def test_a_closing_row_goes_with_its_step_and_other_events_are_passed_over(self):
        text = "trajectory,event,state\n1,move,x0y0\n1,beep,\n1,move,x1y0\n1,end,x2y0\n"
        assert read(text, where={"event": "move"}) == [Trajectory(["x0y0", "x1y0", "x2y0"], id="1")]

    @pytest.mark.parametrize(
        ("text", "arguments", "message"),
        [
            (
                "phase,path\ntrain,x0y0\n,x1y0\ntest,x0y1\n,x1y1\n",
                {"hold_out": {"phase": "test"}},
                "line 3: 'phase' is blank, and seems to be written only where it changes",
            ),
            ("subject,path\nann,x0y0\n,x1y0\nbo,x0y1\n", {}, "line 3: the subject is blank"),
            ("trajectory,phase,state\n1,a,x0y0\n,,x1y0\n", {"where": {"phase": "a"}}, "line 3: the trajectory is"),
            (
                "trajectory,ok,state\n1,1,x0y0\n1,0,x1y0\n1,1,x2y0\n1,1,x2y1\n",
                {"where": {"ok": True}},
                "line 4: `where` or `hold_out` takes rows out of the middle",
            ),
        ],
    )
    def test_a_blank_that_may_mean_ditto_and_a_gap_are_refused(self, text, arguments, message):
        with pytest.raises(ValueError, match=message):
            read(text, **arguments)


class TestColumns:
    def test_the_index_of_a_frame_counts(self):
        frame = pd.DataFrame({"subject": ["a"], "goal": ["x1y0"], "path": [["x0y0", "x1y0"]]})
        [walk] = bihrl.read_trajectories(frame.set_index(["subject", "goal"]), ROOM)
        assert (walk.subject, walk.goal) == ("a", "x1y0")

    def test_row_numbers_are_no_feature(self):
        table = pd.DataFrame({"state": ["a", "b"], "action": "go", "next_state": ["b", "a"], "wet": [0, 1]})
        assert MDP.from_table(table.reset_index(), discount=0.9).feature_names == ("wet",)

    def test_a_reaction_is_no_misspelt_action(self):
        assert read("trajectory,state,reaction\n1,x0y0,0.5\n")[0].extra["reaction"] == "0.5"

    def test_the_task_may_also_name_trajectories(self):
        Path("walks.csv").write_text("task,trial,state\na,1,x0y0\nb,1,x1y0\n")
        walks = bihrl.read_trajectories("walks.csv", {"a": ROOM, "b": ROOM}, columns={"trajectory": ["task", "trial"]})
        assert [(walk.id, walk.task) for walk in walks] == [("a/1", "a"), ("b/1", "b")]


class TestExporters:
    def test_rs_short_header(self):
        assert bihrl.read_trajectories(CASES / "r-files" / "table.tsv", ROOM) == [Trajectory(["x0y0", "x1y0"], id="1")]
        assert read('"trajectory" "state"\n"1" 7 "x0y0"\n') == [Trajectory(["x0y0"], id="7")]

    def test_joined_files_with_their_own_headers(self):
        text = (CASES / "merged-files" / "all.csv").read_text()
        found = [(walk.extra["load"], walk.extra["bonus"]) for walk in read(text, where={"phase": "main"})]
        assert found == [("2", "40"), ("3", "50")]
        with pytest.raises(ValueError, match="line 3: this is another header"):
            read(text.replace("bonus,load", "score,load"), where={"phase": "main"})

    def test_quotes_that_psychopy_left_single(self):
        [walk] = bihrl.read_trajectories(CASES / "psychopy-quotes" / "p01.csv", ROOM)
        assert (walk.extra["hint"], walk.extra["bonus"]) == ('Find the "exit", quickly', "50")
        with pytest.raises(ValueError, match="line 2: a quoted cell has a quote"):
            read('path,hint,load,notes,\nx0y0,"A gap of 5", or more",3,,\n')

    def test_titles_and_decimal_commas(self):
        [walk] = read("Maze study, day 2\nExported;2024\n\npath;load;bonus\nx0y0>x1y0;0,5;1.234,5\n")
        assert (walk.states, walk.extra["load"], walk.extra["bonus"]) == (("x0y0", "x1y0"), "0.5", "1234.5")
        with pytest.raises(ValueError, match=r"line 2: bonus is '1\.234', in a file with decimal commas"):
            read("path;load;bonus\nx0y0;0,5;1.234\n")

    @pytest.mark.parametrize("name", ["results.txt", "results.json"])
    def test_an_array_for_each_person(self, name):
        assert [walk.subject for walk in bihrl.read_trajectories(CASES / "jatos-export" / name, ROOM)] == ["a", "b"]

    @pytest.mark.parametrize(("name", "cause"), [("a.xls", "spreadsheet"), ("a.zip", "unpack"), ("a.mat", "MATLAB")])
    def test_a_format_that_is_not_read_is_named(self, name, cause):
        Path(name).write_bytes(b"\xd0\xcf\x11\xe0\0")
        with pytest.raises(ValueError, match=cause):
            bihrl.read_trajectories(Path(name), ROOM)

    @pytest.mark.parametrize("after_goal", ["error", "truncate"])
    def test_a_logged_reset_is_named(self, after_goal):
        lake = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1", is_slippery=False), discount=0.9)
        with pytest.raises(ValueError, match=r"line 4: .*autoreset"):
            bihrl.read_trajectories(CASES / "autoreset-log" / "log.csv", lake, after_goal=after_goal)


def densities(walks, **arguments):
    return bihrl.lognormal_times(walks, "rt", mu=0, first=0, delta=0.2, sigma=1, **arguments).eval(mode="FAST_COMPILE")


def timed(*lists):
    return [Trajectory("abcd", extra={"rt": json.dumps(times)}) for times in lists]


class TestTimes:
    def test_lists_as_numpy_prints_them_and_separated_as_the_path_is(self):
        wanted = densities([Trajectory("abc", extra={"rt": (0.5, 0.25)})])
        assert_allclose(densities(bihrl.read_trajectories(CASES / "numpy2-lists" / "p01.csv", ROOM)), wanted)
        assert_allclose(densities(read("path,RT\nx0y0>x1y0>x2y0,0.5>0.25\n")), wanted)
        assert_allclose(densities(read("path;rt\nx0y0>x1y0>x2y0;0,5>0,25\n")), wanted)

    def test_a_study_declares_a_running_clock(self):
        shutil.copytree(CASES / "psychopy-running-clock", "case")
        path = Path("case/study.toml")
        path.write_text(path.read_text().replace("[times]", "[times]\ncumulative = true"))
        assert log_likelihood(Study(path)) == pytest.approx(log_likelihood(Study(Path("case/control.toml"))))

    def test_a_running_clock_is_refused_until_it_is_declared(self):
        study = Study(CASES / "psychopy-running-clock" / "study.toml")
        with pytest.raises(ValueError, match=r"only rise.*cumulative"):
            _ = study.model
        clock, gaps = (
            [Trajectory(walk.states, extra={"rt": walk.extra[column]}) for walk in study.trajectories]
            for column in ("key_resp.rt", "gaps")
        )
        assert_allclose(densities(clock, cumulative=True), densities(gaps))

    @pytest.mark.parametrize(
        ("clocks", "durations"),
        [
            ([[2, 3, 7], [1, 4, 6]], [[2, 1, 4], [1, 3, 2]]),
            ([[100, 102, 103, 107], [200, 201, 204, 206]], [[2, 1, 4], [1, 3, 2]]),
            ([[102, 103, 107], [201, 204, 206]], [[None, 1, 4], [None, 3, 2]]),
        ],
    )
    def test_a_clock_of_the_trial_or_of_the_whole_experiment(self, clocks, durations):
        assert_allclose(densities(timed(*clocks), cumulative=True), densities(timed(*durations)))
