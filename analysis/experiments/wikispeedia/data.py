"""The Wikispeedia files, and the games that the protocol keeps."""

import hashlib
import tarfile
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import networkx as nx
import pooch

from bihrl.model.data.trajectories import Trajectory
from bihrl.model.io.text_files import read_text
from bihrl.model.runtime.caches import cache_folder
from bihrl.model.runtime.whole_files import write_bytes
from bihrl.model.support.errors import InputError
from bihrl.model.worlds.mdp import MDP

type Split = Literal["row", "goal"]

CREDIT = "Data: West, Pineau & Precup (IJCAI 2009); West & Leskovec (WWW 2012)."
URL = "https://snap.stanford.edu/data/wikispeedia/wikispeedia_paths-and-graph.tar.gz"
SHA256 = "97697096f5d2dcb77aa69e3992305c6c561de89edb9fb10b5ad9feaf8ba534d5"
DISCOUNT = 0.9
GOAL_REWARD = 21.0
OPTION_BETA = 3.0
MOST_CLICKS = 20
_FOLDER = "wikispeedia_paths-and-graph"
_FILES = {"links.tsv": 119_882, "categories.tsv": 5204, "paths_finished.tsv": 51_318}  # with their rows
_BACK = "<"


def download() -> Path:
    """Return the folder of the unpacked archive, which is fetched once into the user's cache and checked."""
    cache = cache_folder()
    try:
        archive = pooch.retrieve(URL, f"sha256:{SHA256}", f"{_FOLDER}.tar.gz", cache)
    except (OSError, ValueError) as error:
        cause = "its hash is not the expected one" if "hash" in str(error).lower() else type(error).__name__
        raise InputError(
            f"could not download the Wikispeedia data ({cause}). Get {URL}, unpack it, and pass its folder as --data"
        ) from None
    folder = cache / "unpacked" / _FOLDER
    with tarfile.open(archive) as packed:
        for name in _FILES:  # only the archive has a hash, so each file is checked against it
            content = packed.extractfile(f"{_FOLDER}/{name}").read()  # type: ignore[union-attr]
            if not (folder / name).is_file() or (folder / name).read_bytes() != content:
                write_bytes(folder / name, content, overwrite=True)
    return folder


@dataclass(frozen=True)
class Wikispeedia:
    """The data in one folder. Articles are named as in its files."""

    folder: Path

    @cached_property
    def graph(self) -> nx.DiGraph:
        """The largest strongly connected component, so that every article can reach every other."""
        every = nx.DiGraph([tuple(cells) for cells in self._rows("links.tsv", 2)])
        kept = max(nx.strongly_connected_components(every), key=len)
        graph = nx.DiGraph()
        graph.add_nodes_from(sorted(kept))
        graph.add_edges_from(sorted(every.subgraph(kept).edges))
        return graph

    @cached_property
    def mdp(self) -> MDP:
        """The world in which every click costs 1."""
        return MDP.from_graph(self.graph, discount=DISCOUNT)

    @property
    def games(self) -> list[Trajectory]:
        """The games that the protocol keeps. An id is the game's place among the file's rows, from 0."""
        return self._sorted_games[0]

    @property
    def removed(self) -> dict[str, int]:
        """How many games each rule removed; a game counts under the first that it breaks."""
        return self._sorted_games[1]

    def split(self, split: Split) -> tuple[list[Trajectory], list[Trajectory]]:
        """Return the training games and the test games."""
        keys: list[Any] = [game.id if split == "row" else target_hash(game) for game in self.games]
        train = [game for game, key in zip(self.games, keys, strict=True) if key % 2 == 0]
        test = [game for game, key in zip(self.games, keys, strict=True) if key % 2 == 1]
        if not train or not test:
            raise InputError(f"the split {split!r} leaves no {'test' if train else 'training'} game")
        return train, test

    def categories(self) -> list[tuple[str, str]]:
        """Return each (article, category)."""
        return [(article, category) for article, category in self._rows("categories.tsv", 2)]

    def hashes(self) -> dict[str, str]:
        """Return the SHA-256 of each file of data."""
        paths = [self.folder / name for name in _FILES]
        return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()}

    def describe(self) -> str:
        """Say what was kept and what was removed."""
        removed = "; ".join(f"{number:,} {rule}" for rule, number in self.removed.items())
        self._check_lengths()
        return (
            f"{len(self.graph):,} articles, {self.graph.number_of_edges():,} links, {len(self.games):,} games, "
            f"{len({game.goal for game in self.games}):,} targets.\nGames removed: {removed}.\n{CREDIT}"
        )

    def _check_lengths(self) -> None:
        """Notice a file with fewer rows than the published one, among others that are whole."""
        found = {name: len(self._lines(name)) for name in _FILES if (self.folder / name).is_file()}
        if any(n_rows == _FILES[name] for name, n_rows in found.items()):
            for name, n_rows in found.items():
                if n_rows < _FILES[name]:
                    fault = f"{self.folder / name} has {n_rows:,} rows; the published one has {_FILES[name]:,}"
                    if name != "paths_finished.tsv":  # fewer games are still games in the right world
                        raise InputError(f"{fault}, so it was cut short; unpack the archive again")
                    warnings.warn(f"{fault}, so it may have been cut short", stacklevel=2)

    @cached_property
    def _sorted_games(self) -> tuple[list[Trajectory], dict[str, int]]:
        rules = {
            "with a back click": lambda path: _BACK in path,
            f"with no click or over {MOST_CLICKS}": lambda path: not 1 <= len(path) - 1 <= MOST_CLICKS,
            "with a click that is no kept link": lambda path: (
                not all(self.graph.has_edge(*click) for click in pairwise(path))
            ),
            "that met the target before the end": lambda path: path[-1] in path[:-1],
        }
        games = []
        removed = Counter(dict.fromkeys(rules, 0))
        for number, cells in enumerate(self._rows("paths_finished.tsv", 5)):
            path = cells[3].split(";")
            if broken := next((rule for rule, breaks in rules.items() if breaks(path)), None):
                removed[broken] += 1
            else:
                games.append(Trajectory(path, id=number, goal=path[-1]))
        return games, dict(removed)

    def _lines(self, name: str) -> list[tuple[int, str]]:
        lines = enumerate(read_text(self.folder / name).splitlines(), start=1)
        return [(number, line) for number, line in lines if line.strip() and not line.startswith("#")]

    def _rows(self, name: str, n_columns: int) -> Iterator[list[str]]:
        path = self.folder / name
        if not path.is_file():
            raise InputError(f"{self.folder} has no {name}; the files are in {URL}")
        rows = self._lines(name)
        if not rows:
            raise InputError(f"{path} has no row")
        for number, line in rows:
            cells = [cell.strip() for cell in line.split("\t")]
            if len(cells) != n_columns or not line.isascii() or any(" " in cell or '"' in cell for cell in cells):
                raise InputError(
                    f"{path}, line {number}: expected {n_columns} tab-separated columns of URL-encoded text, "
                    f"not {line[:80]!r}"
                )
            yield cells


def target_hash(game: Trajectory) -> int:
    """Return the number that puts all games with one target on one side of a split."""
    return zlib.crc32(str(game.goal).encode())


def title_of(article: object) -> str:
    """Return an article's name as people write it."""
    return unquote(str(article)).replace("_", " ")
