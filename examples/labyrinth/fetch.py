"""Write maze.csv, turns.csv and walks.csv from the recordings of mice in a labyrinth.

Rosenberg, Zhang, Perona & Meister (eLife 2021) recorded ten thirsty mice in a binary tree of 127 nodes. Ke et al.
(SWIRL, 2025) cut their walks into 238 windows of 500 steps. Cite both; the data are under SWIRL's licence.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pooch

URL = "https://raw.githubusercontent.com/BRAINML-GT/SWIRL/9a5c441278a5351976705df9047a37ec7c3f6dbd/labyrinth/data/"
SHA256 = {
    "emissions500new.npy": "99cccb73f444fd1bec47590610157014f0662c52a3d391e06abfe6416dcc2321",
    "trans_probs.npy": "e680ffd2ccb7ea768e3c7a7fced084811b29c4cb90c245caa8ceb57264f5e86b",
}
N_NODES = 127


def original(name: str, folder: Path | None) -> np.ndarray:
    """Load one of SWIRL's files from a folder, or else fetch it once into the user's cache."""
    path = folder / name if folder else pooch.retrieve(URL + name, SHA256[name], name, pooch.os_cache("bihrl"))
    if pooch.file_hash(str(path)) != SHA256[name]:
        raise ValueError(f"{path} is not SWIRL's file: its hash differs")
    return np.load(path)


def neighbours(node: int) -> list[int]:
    """Return a node's parent and children. From home, 0, a step to itself is leaving the maze and coming back."""
    return [max((node - 1) // 2, 0), *(child for child in (2 * node + 1, 2 * node + 2) if child < N_NODES)]


def kind_of(previous: int, node: int, following: int) -> str:
    """Name a turn by its depth, by whether the mouse came down or up, and by how it goes on."""
    came = "down" if previous <= node else "up"
    if following == previous:
        goes = "back"
    elif following <= node:
        goes = "up"
    else:
        goes = "alternate" if came == "down" and (following - node) % 2 else "in"
    return f"level{(node + 1).bit_length() - 1}_{came}_{goes}"


def write_tables(out: Path, source: Path | None = None, fold: int = 0) -> None:
    """Write the three files. Every fifth window, from number `fold`, is for testing."""
    steps, transitions = (original(name, source) for name in SHA256)
    nodes, actions = steps.astype(int).transpose(2, 0, 1)
    paths = np.column_stack([nodes, transitions[nodes[:, -1], actions[:, -1]].argmax(axis=1)])
    walks = [(at, "test" if at % 5 == fold else "train", " ".join(map(str, path))) for at, path in enumerate(paths)]
    links = [(node, other) for node in range(N_NODES) for other in neighbours(node)]
    turns = [(*link, other, kind_of(*link, other)) for link in links for other in neighbours(link[1])]
    for name, rows, columns in [
        ("maze.csv", links, ["source", "target"]),
        ("turns.csv", turns, ["previous", "state", "next", "kind"]),
        ("walks.csv", walks, ["window", "split", "path"]),
    ]:
        pd.DataFrame(rows, columns=columns).to_csv(out / name, index=False, lineterminator="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, nargs="?", help="a folder that holds the originals; else they are fetched")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent, help="the folder to write into")
    parser.add_argument(
        "--fold", type=int, choices=range(5), default=0, help="which windows to hold out; SWIRL's are 0"
    )
    given = parser.parse_args()
    try:
        write_tables(given.out, given.source, given.fold)
    except (OSError, ValueError) as error:
        parser.exit(1, f"Error: {error}\n")
