"""How a short chain's time and memory grow with the subjects, who are of two kinds and make ten trips each."""

import bihrl
from measures import duration, in_new_process, keep_to_one_core, peak_gigabytes, print_row
from population import simulated_model


def measure(n_people: int) -> list[str]:
    """Return the row for so many people."""
    keep_to_one_core()
    with simulated_model(n_kinds=2, n_people=n_people, n_trips=10):
        idata = bihrl.sample(10, tune=40, chains=1, seed=0, progressbar=False)
    return [f"{n_people:,}", duration(idata["posterior"].attrs["sampling_time"]), f"{peak_gigabytes():.2f} GB"]


if __name__ == "__main__":
    print_row("subjects", "time", "peak memory")
    print_row(*["---"] * 3)
    for size in (50, 500, 5000):
        print_row(*in_new_process(measure, size))
