"""Files that appear whole or not at all."""

import glob
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from bihrl.model.support.errors import InputError
from bihrl.model.support.wording import size


def write_whole(path: Path, write: Callable[[Path], object], *, overwrite: bool) -> None:
    """Let `write` make a draft beside `path`, and then move it into place."""
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; pass overwrite=True to replace it")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=_draft_prefix(path)) as folder:
            draft = Path(folder, path.name)
            write(draft)
            with draft.open("r+b") as file:
                os.fsync(file.fileno())  # or a power cut could leave an empty file in place of the old one
            draft.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # a full disk names no file


def write_bytes(path: Path, content: bytes | memoryview, *, overwrite: bool) -> None:
    """Write this content whole."""
    write_whole(path, lambda draft: draft.write_bytes(content), overwrite=overwrite)


def require_room(folder: Path, n_bytes: int) -> None:
    """Refuse, before long work, a file that the disk or this user's limits would not take."""
    problem = f"{folder} has no room for {size(n_bytes)} of draws"
    if (free := shutil.disk_usage(folder).free) < n_bytes:
        raise InputError(f"{problem}: its disk has {size(free)} free")
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(n_bytes)
    except OSError as error:
        raise InputError(f"{problem}: {error.strerror}") from None


def remove_drafts(path: Path) -> None:
    """Remove what a killed writer of this file left. No other may be at work."""
    for folder in path.parent.glob(f"{glob.escape(_draft_prefix(path))}*"):
        shutil.rmtree(folder, ignore_errors=True)


def _draft_prefix(path: Path) -> str:
    return f".draft-{path.name[:50]}-"
