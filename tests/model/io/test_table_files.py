"""The table reader reads every row, or names the line."""

import csv
import gzip
import io
import json
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bihrl
from bihrl import MDP, Trajectory
from bihrl.model.io.table_files import read_table

ROOM = MDP.from_grid("...\n..G", discount=0.9)
STEPS = pd.DataFrame(
    {"trajectory": ["007", "007", "NA"], "state": ["x0y0", "x1y0", "x0y1"], "action": ["E", None, None]}
)
WANTED = [Trajectory(["x0y0", "x1y0"], ["E"], id="007"), Trajectory(["x0y1"], id="NA")]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def states_in(path, mdp=ROOM, **arguments):
    return [trajectory.states for trajectory in bihrl.read_trajectories(path, mdp, **arguments)]


class TestQuotes:
    @pytest.mark.parametrize(
        "text",
        [
            'path,notes\nx0y0,ok\nx1y0,"lost here\nx0y1,ok\nx0y0,ok\n',
            'path,notes\nx0y0,ok\nx1y0,"lost here\nx0y1\nx0y0',
            'path,notes\nx0y0,ok\nx1y0,"lost here\nx0y1,"found, at last"\n',
            'path\tnotes\nx0y0\ttired\nx1y0\t"\nx0y1\t\nx0y0\t"\nx1y1\t\n',
            'notes,path\ntired,x0y0\n",x1y0\n",x0y1\n',
            'path,notes,mood\nx0y0,a,b\nx1y0,",b\nx0y1,a,"\n',
            'path,rt,notes\nx0y0,1,ok\nx1y0,"1,5","\nx0y1,2,"\n',
            'path\nx0y0\n"x1y0\nx0y1"\n',
        ],
    )
    def test_a_stray_quote_is_refused_on_its_line(self, saved, text):
        with pytest.raises(ValueError, match=r'line 3: a quote \("\) is left open'):
            bihrl.read_trajectories(saved("walks.csv", text), ROOM, path_separator=">")

    def test_so_is_one_in_an_edge_list(self, saved):
        path = saved("edges.csv", 'source,target,street\na,b,High St\nb,c,"\nc,d,"\nd,a,Low St\n')
        with pytest.raises(ValueError, match="line 3: a quote"):
            MDP.from_graph(path, discount=0.9, directed=False)

    @pytest.mark.parametrize("separator", ",;\t")
    def test_quotes_typed_anywhere_never_hide_a_row(self, saved, separator):
        rng = np.random.default_rng(0)
        refusals = []
        for _ in range(300):
            notes = rng.choice(
                ["", "ok", '"', '"lost', 'lost"', '5" tall', '"fine"'], (5, 3), p=[0.3, 0.4] + [0.06] * 5
            )
            text = "\n".join(separator.join(row) for row in [["a", "b", "c", "d"], *([*row, "end"] for row in notes)])
            try:
                table = read_table(saved("notes.csv", text))
            except ValueError as error:
                assert np.isin(notes, ['"', '"lost']).any()
                refusals.append(str(error))
            else:
                assert table.row_names == [2, 3, 4, 5, 6]
        assert 50 < len(refusals) < 280  # one table in seven opens no quote, and is read
        assert all(", line " in refusal for refusal in refusals)

    def test_notes_that_are_properly_quoted_are_read(self, saved):
        notes = ['said "no"', "tired,\nthen lost", '"', "<p>Press F, or J</p>\n<p>to go on, or stop</p>"]
        text = io.StringIO()
        csv.writer(text).writerows([["id", "notes", "rt", "path"], *([1, note, 5, "x0y0"] for note in notes)])
        assert read_table(saved("notes.csv", text.getvalue())).columns["notes"] == notes

    def test_spaces_may_surround_quotes(self, saved):
        assert read_table(saved("a.csv", '"a" , "b"\n"1,5" , 5" tall\n')).columns == {"a": ["1,5"], "b": ['5" tall']}


class TestLists:
    @pytest.mark.parametrize(
        ("name", "text"),
        [
            ("jspsych.csv", '"trial_type","path"\n"maze","[""x0y0"",""x1y0""]"\n'),
            ("psychopy.csv", "trials.thisN,path,\n0,\"['x0y0', 'x1y0']\",\n"),
            ("jspsych.json", '[{"trial_type":"maze","path":["x0y0","x1y0"]}]'),
            ("pairs.csv", 'path\n"[[0, 0], [1, 0]]"\n'),
            ("tuples.csv", 'path\n"[(0, 0), (1, 0)]"\n'),
            ("cells.csv", 'trajectory,state\n1,"[0, 0]"\n1,"(1, 0)"\n'),
        ],
    )
    @pytest.mark.parametrize("separator", [None, ","])
    def test_as_experiment_software_writes_them(self, saved, name, text, separator):
        assert states_in(saved(name, text), path_separator=separator) == [("x0y0", "x1y0")]

    def test_numbers_find_labels_that_are_text(self, saved):
        ring = MDP.from_graph(saved("ring.csv", "source,target\n1,2\n2,3\n3,1\n"), discount=0.9, directed=True)
        assert states_in(saved("walks.csv", 'path\n"[1, 2, 3]"\n'), ring) == [("1", "2", "3")]

    def test_labels_in_brackets_are_still_split_at_the_separator(self, saved):
        edges = pd.DataFrame({"source": ["[a]", "[b]"], "target": ["[b]", (0, 1)]})
        line = MDP.from_graph(edges, discount=0.9, directed=False)
        found = states_in(saved("walks.csv", 'path\n[a]>[b]\n"(0, 1)"\n'), line, path_separator=">")
        assert found == [("[a]", "[b]"), ((0, 1),)]

    @pytest.mark.parametrize("cell", ["['x0' 'y0']", "[1 2 3]", "[x0y0, x1y0]", "[" * 5000, "[{1}, 2"])
    def test_what_is_no_list_is_not_taken_for_one(self, saved, cell):
        with pytest.raises(ValueError, match=r"line 2: .{1,50} is no list in JSON or Python"):
            bihrl.read_trajectories(saved("walks.csv", f'path\n"{cell}"\n'), ROOM)

    @pytest.mark.parametrize("write", [">".join, str, json.dumps])
    def test_a_path_of_100_000_steps(self, saved, write):
        states = ["x0y0", "x1y0"] * 50_000 + ["x0y0"]
        path = saved("long.csv", pd.DataFrame({"path": [write(states)]}).to_csv())
        assert states_in(path, path_separator=">") == [tuple(states)]


class TestFormats:
    @pytest.mark.parametrize(
        ("name", "write"),
        [
            ("a.csv.gz", pd.DataFrame.to_csv),
            ("a.xlsx", pd.DataFrame.to_excel),
            ("a.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1)),
            ("a.parquet", pd.DataFrame.to_parquet),
            ("a.parquet", lambda frame, path: frame.set_index("trajectory").to_parquet(path)),
            ("a.json", lambda frame, path: frame.to_json(path, orient="records", indent=2)),
            ("a.json", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
            ("a.jsonl.gz", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
            ("a.csv", lambda frame, path: path.write_text("sep=;\n" + frame.to_csv(sep=";"))),
            ("a.csv", lambda frame, path: path.write_text("sep=|\n" + frame.to_csv(sep="|"))),
        ],
    )
    def test_each_gives_the_same_trajectories(self, tmp_path, name, write):
        write(STEPS, tmp_path / name)
        found = bihrl.read_trajectories(tmp_path / name, ROOM)
        assert found == WANTED
        assert found[0].extra == {"file": "a"}

    def test_nan_in_json_is_a_gap(self, saved):
        assert read_table(saved("a.json", '[{"subject": NaN, "rt": 1}]')).columns == {"subject": [None], "rt": [1]}

    def test_parquet_holds_lists(self, tmp_path):
        pd.DataFrame({"path": [["x0y0", "x1y0"]]}).to_parquet(tmp_path / "a.parquet")
        assert states_in(tmp_path / "a.parquet") == [("x0y0", "x1y0")]

    def test_excels_cells_are_text_and_its_rows_keep_their_numbers(self, tmp_path):
        workbook = openpyxl.Workbook()
        for row in [[], ["source", "target", "length"], [1, 2.0, 0.5], [], [2, "NA", "#DIV/0!"]]:
            workbook.active.append(row)
        workbook.create_sheet("Read me").append(["Lengths are in km"])
        workbook.save(tmp_path / "a.xlsx")
        table = read_table(tmp_path / "a.xlsx")
        assert table.columns["target"] == ["2", "NA"]
        with pytest.raises(ValueError, match="row 5: length is"):
            table.numbers("length")

    def test_a_sheet_of_notes_may_come_first(self, tmp_path):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
            pd.DataFrame({"Read me": ["Run in May"]}).to_excel(writer, sheet_name="Notes")
            STEPS.to_excel(writer, sheet_name="Steps", startrow=1)
        assert bihrl.read_trajectories(tmp_path / "a.xlsx", ROOM) == WANTED

    def test_numbers_as_they_are_typed(self, saved):
        table = read_table(saved("a.csv", '```csv\na,b\n"1,250.5",1_2\n\u22123,"1,250"\n```\n'))
        assert table.numbers("a").tolist() == [1250.5, -3]
        with pytest.raises(ValueError, match="line 3: b is '1_2'"):
            table.numbers("b")

    def test_a_second_sheet_is_not_passed_over(self, tmp_path):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
            STEPS.to_excel(writer, sheet_name="Monday")
            STEPS.to_excel(writer, sheet_name="Tuesday")
        with pytest.raises(ValueError, match="the sheets 'Monday' and 'Tuesday' both have the column 'trajectory'"):
            read_table(tmp_path / "a.xlsx")

    def test_a_missing_extra_is_named(self, saved, monkeypatch):
        monkeypatch.setitem(sys.modules, "openpyxl", None)
        with pytest.raises(ValueError, match="pip install openpyxl"):
            read_table(saved("a.xlsx", b"PK"))

    @pytest.mark.parametrize(
        ("name", "content", "message"),
        [
            ("a.json", pd.concat([STEPS] * 700, ignore_index=True).to_json(), 'orient="records"'),
            ("a.json", STEPS.T.to_json(), 'orient="records"'),
            ("a.json", "[" * 50_000 + "]" * 50_000, "nested too deeply"),
            ("a.jsonl", '{"path": ' + "[" * 5000 + "]" * 5000 + "}", "nested too deeply"),
            ("a.json", '[{"path": []},\n 3]', "item 2: each item must be one JSON object"),
            ("a.json", '[{"path": []},\n {"path"', "line 2: the file must be one JSON array"),
            ("a.csv", ",".join(map(str, range(5000))) + "\n1\n", "have a column 'trajectory'"),
            ("a.csv", "path\n" + "x0y0 " * 100_000, "line 2: unknown state 'x0y0 x0y0"),
            ("a.csv", "sep=;\npath;rt\nx0y0;1\nx9y9;1\n", "line 4: unknown state"),
            ("a.csv.gz", gzip.compress(b"path\nx0y0\n", mtime=0)[:-9], "not a whole gzip file"),
            ("a.csv.gz", "path\nx0y0\n", "not a whole gzip file"),
            ("a.xlsx", "path\nx0y0\n", "cannot be read as Excel"),
            ("a.parquet", "path\nx0y0\n", "cannot be read as Parquet"),
        ],
        ids=lambda value: str(value)[:20],
    )
    def test_an_error_is_short_and_names_the_cause(self, saved, name, content, message):
        path = saved(name, content)
        with pytest.raises(ValueError, match=message) as caught:
            bihrl.read_trajectories(path, ROOM, path_separator=">")
        assert len(str(caught.value)) < len(str(path)) + 300


class TestWholeNumbers:
    def test_a_node_is_not_doubled_by_a_decimal_point(self, saved):
        path = saved("edges.csv", "source,target\n1,2.0\n2,3.0\n3,4.0\n1,3.0\n")
        with pytest.raises(ValueError, match=r"'2\.0' and '2' would be read as two nodes"):
            MDP.from_graph(path, discount=0.9, directed=False)

    def test_nor_is_a_state(self, saved):
        with pytest.raises(ValueError, match=r"'1' and '1\.0'"):
            MDP.from_table(saved("world.csv", "state,action,next_state\n1,stay,1.0\n"), discount=0.9)

    def test_nor_a_subject_across_files(self, saved):
        paths = [saved(f"{subject}.csv", f"subject,path\n{subject},x0y0\n") for subject in (3, 3.0)]
        paths.append(saved("b.jsonl", '{"subject": 3, "path": ["x0y0"]}'))
        found = bihrl.read_trajectories(paths, ROOM, path_separator=">")
        assert [(walk.subject, walk.number) for walk in found] == [("3", 1), ("3", 2), ("3", 3)]
