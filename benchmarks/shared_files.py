"""Where the benchmarks find the reference rides and the yardstick."""

from pathlib import Path


def shared_file(name: str) -> Path:
    """Return the file's path, or skip the benchmark and say why."""
    path = Path(__file__).resolve().parents[2] / "shared" / name
    if not path.is_file():
        print(f"Skipped: ../shared/{name} is absent.")
        raise SystemExit
    return path
