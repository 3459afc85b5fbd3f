"""Planning for every Wikispeedia target, on two threads, against the yardstick."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from bihrl.analysis.experiments.wikispeedia.data import Wikispeedia
from bihrl.analysis.experiments.wikispeedia.scoring import plan_articles, top_options
from measures import in_turn, print_times, shared_file

BETAS = [0.41, 0.39, 0.4, 0.42]  # one for each round, near the yardstick's own


def main() -> None:
    """Both have solved their options beforehand."""
    yardstick = runpy.run_path(str(shared_file("yardstick/wikispeedia.py")))
    graph, names, paths, numbers = yardstick["load"](folder := shared_file("wikispeedia"))
    planner, goals = yardstick["Planner"](graph), np.unique([path[-1] for path in paths])
    visited = yardstick["most_visited"]([path for path, n in zip(paths, numbers, strict=True) if n % 2 == 0], planner.n)
    data = Wikispeedia(folder)
    with ThreadPoolExecutor(2) as threads:
        for count, target in [(0, "≤ 1"), (150, "≤ 0.4")]:
            options = top_options(data.mdp, data.split("row")[0], count)
            skills = yardstick["Skills"](planner, visited[:count]) if count else None
            ours = partial(plan_articles, data.mdp, options, executor=threads, goals=names[goals], progressbar=False)
            times = in_turn([ours, partial(planner.solve, goals, skills=skills)], BETAS)
            print_times(f"{len(goals):,} Wikispeedia targets, {count} options", times[0], "yardstick", times[1], target)


if __name__ == "__main__":
    main()
