"""Simulate an experiment: people make trips round a ring of ten stations, and some of them plan by clusters.

It writes the ring, a file for each participant, and truth.csv, which says who had what.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

import bihrl

STATIONS = list("ABCDEFGHIJ")
CLUSTERS = [["A", "B", "C"], ["D", "E", "F"], ["G", "H", "I", "J"]]
SHARE_WITH_CLUSTERS = 0.6
MEDIAN_BETA = 0.8
SD_OF_LOG_BETA = 0.3
HABITS = {"backtracking": -1.5, "lapse": 0.02}
TEST_SHARE = 1 / 8  # of each person's trips; they come last, and cross half the ring, so that neither way is shorter

# A step's time in milliseconds is log-normal. Each person has a pace, and these three multiply its median.
MEDIAN_TIME = 600
AT_A_DECISION = 1.25
ON_A_FIRST_STEP = 1.6
ON_TURNING_BACK = 1.15
SD_OF_LOG_TIME = 0.3
SD_OF_LOG_PACE = 0.2


def write_ring(folder: Path) -> bihrl.MDP:
    """Write the links and the stations' places, and return the world."""
    following = np.roll(STATIONS, -1)
    clockwise = pd.DataFrame({"source": STATIONS, "target": following, "key": "right"})
    anticlockwise = pd.DataFrame({"source": following, "target": STATIONS, "key": "left"})
    links = pd.concat([clockwise, anticlockwise])
    links.to_csv(folder / "ring.csv", index=False)
    angles = 2 * np.pi * np.arange(len(STATIONS)) / len(STATIONS)
    places = pd.DataFrame({"state": STATIONS, "x": np.sin(angles), "y": np.cos(angles)})
    places.round(3).to_csv(folder / "stations.csv", index=False)
    return bihrl.MDP.from_graph(links, directed=True, action="key", discount=0.95)


def draw_trials(n_trips: int, rng: np.random.Generator) -> list[bihrl.Trajectory]:
    """Draw one person's starts and goals."""
    n_stations = len(STATIONS)
    n_training = n_trips - round(TEST_SHARE * n_trips)
    trials = []
    for trial in range(1, n_trips + 1):
        is_training = trial <= n_training
        start = rng.integers(n_stations)
        distance = rng.choice([-4, -3, -2, 2, 3, 4, 5]) if is_training else n_stations // 2
        goal = STATIONS[(start + distance) % n_stations]
        extra = {"phase": "training" if is_training else "test", "half": "first" if 2 * trial <= n_trips else "second"}
        trials.append(bihrl.Trajectory([STATIONS[start]], id=trial, goal=goal, extra=extra))
    return trials


def draw_times(trip: bihrl.SimulatedTrajectory, pace: float, rng: np.random.Generator) -> list[int]:
    """Draw the time of each step."""
    median = np.full(len(trip.states) - 1, MEDIAN_TIME * pace)
    median[[segment.start for segment in trip.segments]] *= AT_A_DECISION
    median[0] *= ON_A_FIRST_STEP
    median[1:][np.array(trip.states[:-2]) == np.array(trip.states[2:])] *= ON_TURNING_BACK
    return rng.lognormal(np.log(median), SD_OF_LOG_TIME).round().astype(int).tolist()


def make_study(
    folder: Path, n_people: int = 87, n_trips: int = 80, seed: int = 0, practice: float = 1, crossing: float = 0
) -> pd.DataFrame:
    """Write the study's files into `folder`, and return the truth.

    `practice` is ω in the second half, and `crossing` is everyone's reward for a step from one cluster to another.
    """
    rng = np.random.default_rng(seed)
    (folder / "participants").mkdir(parents=True)
    ring = bihrl.candidates.with_crossing(write_ring(folder), CLUSTERS)
    options = bihrl.candidates.clusters(ring, CLUSTERS)
    truth = pd.DataFrame(
        {
            "subject": [f"p{number:02}" for number in range(1, n_people + 1)],
            "has_clusters": rng.permutation(n_people) < round(SHARE_WITH_CLUSTERS * n_people),
            "beta": rng.lognormal(np.log(MEDIAN_BETA), SD_OF_LOG_BETA, n_people).round(3),
            "pace": np.random.default_rng([seed, 1]).lognormal(0, SD_OF_LOG_PACE, n_people).round(3),
        }
    )
    truth.to_csv(folder / "truth.csv", index=False)
    for subject, has_clusters, beta, pace in truth.itertuples(index=False):
        trials = draw_trials(n_trips, rng)
        tasks = bihrl.goal_tasks(ring, trials, reward=0)
        skills = options if has_clusters else []
        weights = np.outer([1, practice], np.ones(len(skills)))
        half = [int(trial.extra["half"] == "second") for trial in trials]
        person = {"theta": [crossing], "omega": weights, "beta": beta, **HABITS}
        trips = bihrl.simulate(tasks, skills, trials, **person, group=half, seed=rng)
        rows = [
            {
                "trial": trip.id,
                **trip.extra,
                "goal": trip.goal,
                "path": json.dumps(trip.states),
                "rt": json.dumps(draw_times(trip, pace, rng)),
            }
            for trip in trips
        ]
        pd.DataFrame(rows).to_csv(folder / "participants" / f"{subject}.csv", index=False)
    return truth


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--people", type=int, default=87)
    parser.add_argument("--trips", type=int, default=80, help="for each person")
    parser.add_argument("--practice", type=float, default=1, help="an option's weight in the second half")
    parser.add_argument("--crossing", type=float, default=0, help="the reward for crossing a boundary")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if (arguments.folder / "participants").exists():
        parser.error(f"{arguments.folder / 'participants'} exists; name another folder")
    sizes = arguments.people, arguments.trips
    make_study(arguments.folder, *sizes, arguments.seed, arguments.practice, arguments.crossing)
