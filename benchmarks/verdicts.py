"""How often `compare` and `discover` give options to the people of `minds.py`.

Each data set's verdict is added to a log, and a later run goes on from there. `make bench` leaves this out.
"""

import argparse
import json
import time
import warnings
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pymc as pm
from minds import DISCOUNT, FLAT_SEEN, FLAT_UNSEEN, SKILLED, Maze, Planner

import bihrl
from bihrl.analysis.comparison.ranking import UNDECIDED, Ranking, Role
from bihrl.analysis.comparison.validation import FOLDS, Split, Validation, refitter_of
from bihrl.inference.fitting.methods import CHAINS, Lengths
from bihrl.inference.results.totals import clusters_of
from bihrl.model.data.trajectories import encode
from measures import print_row

KINDS = FLAT_SEEN | FLAT_UNSEEN | SKILLED
SUBJECTS = 12
FREQUENT_TRIPS, FREQUENT_SHARE = 3, 0.6
ROOMS = """\
...#...
.......
...#...
#.###.#
...#...
.......
...#...
"""


class Experiment:
    """A maze as its people and as bihrl know it, and each subject's trips. All its data sets share these."""

    def __init__(
        self,
        maze: Maze,
        mdp: bihrl.MDP,
        states: Sequence[Hashable],
        actions: Sequence[Hashable],
        options: list[bihrl.Option],
        goals: Sequence[int],
        n_trips: int,
    ) -> None:
        self.maze, self.states, self.actions, self.options = maze, states, actions, options
        rng = np.random.default_rng(0)
        pairs = [(start, goal) for goal in goals for start in range(len(states)) if start != goal]
        shares = np.full(len(pairs), (1 - FREQUENT_SHARE) / len(pairs))
        shares[rng.choice(len(pairs), FREQUENT_TRIPS, replace=False)] += FREQUENT_SHARE / FREQUENT_TRIPS
        self.trips = np.array(pairs)[rng.choice(len(pairs), (SUBJECTS, n_trips), p=shares)]
        self.tasks = bihrl.goal_tasks(mdp, self.walks(Planner, 0), reward=maze.goal_reward)

    def walks(self, kind: type[Planner], seed: int) -> list[bihrl.Trajectory]:
        """Let each subject make their trips."""
        rng = np.random.default_rng(seed)
        walks = []
        for subject, trips in enumerate(self.trips):
            person = kind(self.maze, rng)
            for start, goal in trips:
                states, actions = person.walk(start, goal)
                labels = [self.states[at] for at in states], [self.actions[at] for at in actions]
                walks.append(bihrl.Trajectory(*labels, subject=subject, goal=self.states[goal]))
        return walks

    @cached_property
    def rivals(self) -> dict[str, pm.Model]:
        """The standard models of a study that fixes β at 1."""
        with pm.Model(coords=bihrl.coords(self.tasks, self.options)) as model:
            omega = pm.Bernoulli("omega", 0.5, dims="option")
            walks = self.walks(Planner, 0)
            bihrl.HierarchicalPlanner("walks", self.tasks, self.options, omega=omega, beta=1, observed=walks)
        return bihrl.rivals(model)

    @cached_property
    def _compiled(self) -> dict:
        return {name: refitter_of(name, model, "compare", "auto", None) for name, model in self.rivals.items()}

    def compare(self, walks: list[bihrl.Trajectory], seed: int) -> dict:
        """Choose as `bihrl.compare` does at its defaults, but compile the models once for all data sets."""
        rng = np.random.default_rng(seed)
        split = Split.of(walks, "loo", FOLDS, rng)
        rows = encode(self._compiled["flat"].design.problem, walks).rows
        scored = Validation(self._compiled, split, Lengths(None, None, CHAINS), rows).run(rng)
        roles = {name: Role.of(model) for name, model in self.rivals.items()}
        ranking = Ranking(scored, roles, clusters_of(split.subject))
        verdict = ranking.verdict()
        side = UNDECIDED if verdict.reason else "options" if roles[verdict.chosen].options else "flat"
        return {"side": side, "margin": str(ranking.lead(verdict.contender, verdict.rival))} | verdict._asdict()

    def discover(self, walks: list[bihrl.Trajectory], seed: int) -> dict:
        """Search for skills."""
        skills = [option.name for option in bihrl.discover(self.tasks, walks, seed=seed).options]
        return {"side": "options" if skills else "flat", "skills": skills}


def ring() -> Experiment:
    """Build a ring of ten in three clusters, whose people may have a skill for each way out of each."""
    clusters = [[0, 1, 2], [3, 4, 5], [6, 7, 8, 9]]
    after = (np.arange(10)[:, None] + [1, -1]) % 10
    angle = np.arange(10) * np.pi / 5

    def leave(cluster: list[int], action: int, state: int, _: np.random.Generator) -> list[int]:
        return [action] * abs(state - (cluster[0] - 1 if action else cluster[-1] + 1)) if state in cluster else []

    skills = [partial(leave, cluster, action) for cluster in clusters for action in (0, 1)]
    maze = Maze(after, 1.6 * np.column_stack([np.cos(angle), np.sin(angle)]), 0, skills, landmark=3, sharpness=0.35)
    graph = nx.DiGraph([(at, int(after[at, way]), {"key": "RL"[way]}) for at, way in np.ndindex(after.shape)])
    mdp = bihrl.MDP.from_graph(graph, discount=DISCOUNT, action="key")
    return Experiment(maze, mdp, range(10), "RL", bihrl.candidates.clusters(mdp, clusters), range(10), n_trips=40)


def rooms() -> Experiment:
    """Build four rooms, whose people may have skills that go to two of the four doors."""
    cells = [(x, y) for y, row in enumerate(ROOMS.split()) for x, mark in enumerate(row) if mark == "."]
    moves = {"N": (0, -1), "E": (1, 0), "S": (0, 1), "W": (-1, 0)}
    number = {cell: at for at, cell in enumerate(cells)}
    after = np.array([[number.get((x + dx, y + dy), number[x, y]) for dx, dy in moves.values()] for x, y in cells])
    steps = dict(nx.shortest_path_length(nx.Graph([(at, there) for at, row in enumerate(after) for there in row])))

    def go_to(door: int, state: int, rng: np.random.Generator) -> list[int]:
        if state == door:
            return []
        way = rng.choice([way for way, there in enumerate(after[state]) if steps[there][door] < steps[state][door]])
        return [way, *go_to(door, after[state, way], rng)]

    doors = [(3, 1), (1, 3), (5, 3), (3, 5)]
    skills = [partial(go_to, number[door]) for door in doors[:2]]
    maze = Maze(after, np.array(cells), 10, skills, landmark=number[doors[0]], sharpness=0.7)
    options = [bihrl.Option.go_to(f"to_x{x}y{y}", f"x{x}y{y}") for x, y in doors]
    options += [bihrl.Option.sequence(run, run) for run in ("EEE", "SSS")]
    mdp = bihrl.MDP.from_grid(ROOMS, discount=DISCOUNT)
    goals = [number[cell] for cell in [(6, 6), (6, 0), (0, 6)]]
    return Experiment(maze, mdp, [f"x{x}y{y}" for x, y in cells], list(moves), options, goals, n_trips=20)


def main() -> None:
    """Run the data sets that the log lacks, one of each kind at a time, and print the tally."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["compare", "discover"])
    parser.add_argument("kinds", nargs="*", choices=KINDS)
    parser.add_argument("--count", type=int, default=10, help="data sets of each kind, from the two worlds in turn")
    parser.add_argument("--log", type=Path, default=Path("verdicts.jsonl"))
    asked = parser.parse_args()
    warnings.simplefilter("error", UserWarning)  # no rival may be missing

    asked.log.touch()
    records = [json.loads(line) for line in asked.log.read_text().splitlines()]
    records = [record for record in records if record["command"] == asked.command]
    experiments = [ring(), rooms()]
    for number in range(asked.count):
        for kind in asked.kinds or KINDS:
            if any((record["kind"], record["number"]) == (kind, number) for record in records):
                continue
            experiment, began = experiments[number % 2], time.process_time()
            walks = experiment.walks(KINDS[kind], seed=number + 1)
            record = {"command": asked.command, "kind": kind, "number": number}
            record |= getattr(experiment, asked.command)(walks, number)
            record |= {"steps": sum(walk.n_steps for walk in walks), "seconds": round(time.process_time() - began, 1)}
            records.append(record)
            with asked.log.open("a") as log:
                print(json.dumps(record), file=log)
    table = pd.DataFrame(records)
    print_row("kind", "data sets", "options", UNDECIDED)
    for kind, sides in table.groupby("kind", sort=False)["side"]:
        print_row(str(kind), str(len(sides)), *(str((sides == side).sum()) for side in ("options", UNDECIDED)))


if __name__ == "__main__":
    main()
