"""Write the study's tables from the published recordings of people who learn a world that they cannot see.

The data are from Xu, Modirshanechi, Lehmann, Gerstner & Herzog (PLOS Computational Biology 2021):
SurNoR_2020/data/BehavData_SwitchState.csv of github.com/EPFL-LCN/pub-xumodirshanechi2021-PlosCB. Cite them; the data
are under their licence.
"""

import argparse
from pathlib import Path

import pandas as pd

ORIGINAL = "BehavData_SwitchState.csv"
STATES = dict(enumerate(["goal", "s1", "s8", "s3", "s5", "s2", "s9", "s10", "s4", "s6", "s7"], 1))  # as in the paper
TASKS = {3: "first", 4: "second"}
EPISODES_A_TASK, N_FOLDS = 5, 3


def tables(originals: Path) -> dict[str, pd.DataFrame]:
    """Return each table by its file's name. People are dealt into the folds in turn."""
    rows = pd.read_csv(originals / ORIGINAL).sort_values(["subID", "env"], kind="stable", ignore_index=True)
    subject = rows["subID"].rank(method="dense").astype(int)
    steps = pd.DataFrame(
        {
            "subject": subject,
            "task": rows["env"].map(TASKS),
            "episode": rows["epi"] + EPISODES_A_TASK * (rows["env"] - min(TASKS)),
            "state": rows["state"].map(STATES),
            "action": "a" + rows["action"].astype(str),
            "next_state": rows["next_state"].map(STATES),
            "fold": (subject - 1) % N_FOLDS + 1,
        }
    )
    links = ["state", "action", "next_state"]
    worlds = {f"{task}.csv": some[links].drop_duplicates().sort_values(links) for task, some in steps.groupby("task")}
    return worlds | {"steps.csv": steps}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("originals", type=Path, help=f"the folder that holds {ORIGINAL}")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="the folder to write into")
    given = parser.parse_args()
    try:
        for name, table in tables(given.originals).items():
            table.to_csv(given.out / name, index=False, lineterminator="\n")
    except (OSError, ValueError, KeyError) as error:
        parser.exit(1, f"Error: {error}\n")
