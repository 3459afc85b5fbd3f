"""The hashes of a study's files, taken when they are read and not when the result is saved."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bihrl.model.support.errors import InputError


class InputHashes:
    """The SHA-256 of each file that has been read."""

    def __init__(self) -> None:
        self._hashes: dict[Path, str] = {}

    @contextmanager
    def reading(self, paths: Iterable[Path]) -> Iterator[None]:
        """Hash the files that a block reads. Refuse one that changed meanwhile, or since an earlier block read it."""
        stamps = {path: _stamp(path) for path in paths if path.is_file()}  # the reader words a missing one
        yield
        for path, stamp in stamps.items():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if _stamp(path) != stamp or self._hashes.setdefault(path, digest) != digest:
                raise InputError(f"{path} changed while the study was being read; run the command again")

    def add(self, path: Path, content: bytes) -> None:
        """Hash what stands in for a file."""
        self._hashes[path] = hashlib.sha256(content).hexdigest()

    @property
    def paths(self) -> list[Path]:
        """All that have been read."""
        return list(self._hashes)

    def by_name(self, paths: Iterable[Path], folder: Path) -> dict[str, str]:
        """Return the hashes of these files, named from `folder` if they are inside it."""
        return {
            (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix(): self._hashes[path]
            for path in paths
        }


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
