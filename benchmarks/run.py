"""Run each benchmark in a process of its own, and print one table. Name some to run only those."""

import sys
from pathlib import Path

from measures import print_row, run_process

COMPARISONS = ["taxi", "goals", "mixing", "peers", "subjects", "population", "nuts", "networks", "prediction"]
TABLES_OF_THEIR_OWN = ["commands", "limits", "many_goals", "people"]


def main(names: list[str]) -> None:
    """Add to each row the peak memory of its benchmark, in which bihrl and the other share a process."""
    print_row("work", "bihrl", "against", "ratio", "target", "peak memory")
    print_row(*["---"] * 6)
    for name in names:
        output, _, gigabytes = run_process([sys.executable, Path(__file__).with_name(f"{name}.py")])
        rows = [f"{row} {gigabytes:.1f} GB |" for row in output.splitlines()]
        print("\n".join(rows) if name in COMPARISONS else f"\n{output.rstrip()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or COMPARISONS + TABLES_OF_THEIR_OWN)
