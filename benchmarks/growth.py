"""How a short chain's time and memory grow with the subjects, who are of two kinds and make ten trips each."""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import bihrl
from measures import duration, keep_to_one_core, print_row
from population import simulated_model


def measure(n_people: int) -> list[str]:
    """Run in a new process, so that its peak memory is its own."""
    keep_to_one_core()
    with simulated_model(n_kinds=2, n_people=n_people, n_trips=10):
        idata = bihrl.sample(10, tune=40, chains=1, seed=0, progressbar=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [f"{n_people:,}", duration(idata["posterior"].attrs["sampling_time"]), f"{peak / 1e6:.2f} GB"]


if __name__ == "__main__":
    print_row("subjects", "time", "peak memory")
    print_row(*["---"] * 3)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as workers:
        for row in workers.map(measure, (50, 500, 5000)):
            print_row(*row)
