"""Where long work saves as it goes, so that the same work, run again, goes on from there.

A command opens a store for one set of inputs, with `keeping`. The code beneath it marks what is worth keeping, with
`stage` or with the `kept_as` of `run_pieces`. With no store open, that code just runs.

A stage is known by its name, by how many of that name came before it, and by the stages around it. So the work must
take the same course each time, and a stage must change nothing that later code reads, such as a shared generator.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from bihrl.model.runtime.archive import UnreadableError, from_bytes, to_bytes
from bihrl.model.runtime.whole_files import write_bytes
from bihrl.model.support.errors import InputError

_ENDING = ".npz"


class Shelf(Protocol):
    """Bytes by name. A name is a relative path."""

    def read(self, name: str) -> bytes | None:
        """Return what was written under this name, if anything was."""

    def write(self, name: str, content: bytes) -> None:
        """Replace that, whole or not at all."""

    def contents(self, folder: str) -> dict[str, bytes]:
        """Return all that is within a folder."""

    def clear(self, folder: str) -> None:
        """Remove all that is within a folder."""


class Disk:
    """A `Shelf` in a folder, which is made when it is first needed."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def read(self, name: str) -> bytes | None:  # noqa: D102
        path = self._path(name)
        return path.read_bytes() if path.is_file() else None

    def write(self, name: str, content: bytes) -> None:  # noqa: D102
        write_bytes(self._path(name), content, overwrite=True)

    def contents(self, folder: str) -> dict[str, bytes]:  # noqa: D102
        names = [path.relative_to(self._root).as_posix() for path in self._path(folder).rglob(f"*{_ENDING}")]
        return {name: content for name in names if (content := self.read(name))}

    def clear(self, folder: str) -> None:  # noqa: D102
        shutil.rmtree(self._path(folder), ignore_errors=True)

    def _path(self, name: str) -> Path:
        path = self._root / name
        if path.resolve() != self._root.parent.resolve() / self._root.name / name:
            raise InputError(f"{self._root} holds a link, so bihrl did not write it; remove that folder")
        return path


class Store:
    """The values that one stage has kept, in a `folder` of a shelf."""

    def __init__(self, shelf: Shelf, folder: str = "") -> None:
        self.shelf = shelf
        self.folder = folder
        self._n_stages = Counter[str]()

    def get(self, name: str) -> Any:
        """Return a kept value. Raise ``KeyError`` if there is none, or if it is damaged and so must be made again."""
        if (content := self.shelf.read(f"{self.folder}{name}{_ENDING}")) is None:
            raise KeyError(name)
        try:
            return from_bytes(content)
        except UnreadableError:
            raise KeyError(name) from None

    def keep(self, name: str, value: Any) -> None:
        """Save a value, in place of all that the stage of this name kept on its way to it."""
        self.shelf.write(f"{self.folder}{name}{_ENDING}", to_bytes(value))
        self.shelf.clear(self.within(name).folder)

    def within(self, name: str) -> "Store":
        """Return the store of a stage inside this one."""
        return Store(self.shelf, f"{self.folder}{name}/")

    def next_stage(self, name: str) -> str:
        """Return a name that tells this stage from earlier ones, and that any file system takes."""
        name = quote(name.casefold(), safe="")[:40]
        self._n_stages[name] += 1
        return f"{name}-{self._n_stages[name]}"


_current = ContextVar[Store | None]("store", default=None)


def current_store() -> Store | None:
    """Return the store of the stage that this thread is in."""
    return _current.get()


@contextmanager
def keeping(store: Store | None) -> Iterator[None]:
    """Keep this thread's stages in a store, or in none."""
    token = _current.set(store)
    try:
        yield
    finally:
        _current.reset(token)


def stage[Value](name: str, work: Callable[[], Value]) -> Value:
    """Return what `work` gives, or what it gave in an earlier run. `archive.py` says which values can be kept."""
    if (store := current_store()) is None:
        return work()
    name = store.next_stage(name)
    try:
        return store.get(name)
    except KeyError:
        pass
    with keeping(store.within(name)):
        value = work()
    store.keep(name, value)
    return value


def mark(name: str) -> None:
    """Record that the work has come this far."""
    if store := current_store():
        store.keep(name, None)


def is_marked(name: str) -> bool:
    """Say whether this run or an earlier one has made this `mark`."""
    store = current_store()
    return store is not None and store.shelf.read(f"{store.folder}{name}{_ENDING}") is not None
