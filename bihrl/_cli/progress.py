"""What keeps a command's work safe: a lock on its folder, and a store that outlives it."""

import hashlib
import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import bihrl
from bihrl import analysis, inference, model
from bihrl._cli.common import KEPT, note
from bihrl._cli.outputs import POSTERIOR, REPORT, SEGMENTS, claim_folder
from bihrl.inference.results.records import provenance
from bihrl.model.runtime.store import Disk, Store, keeping, stage
from bihrl.model.runtime.whole_files import remove_drafts
from bihrl.model.support.errors import InputError

_LOCK = ".lock"


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Be the only command at work in a folder. If there is another, refuse, or else `wait` for it to end."""
    claim_folder(folder, [], overwrite=False)
    lock = FileLock(folder / _LOCK, is_singleton=True)  # so a command may take it again
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise InputError(f"another command is at work in {folder}; wait for it, or write elsewhere") from None
        note(f"Waiting for another command to finish in {folder}.")
        lock.acquire()
    try:
        for name in (POSTERIOR, REPORT, SEGMENTS):
            remove_drafts(folder / name)
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # on Windows the lock removes its own file
                (folder / _LOCK).unlink()
        lock.release()


@contextmanager
def resumable(folder: Path, command: str, inputs: Any, seed: int | None) -> Iterator[int]:
    """Save the stages of some work in a `locked` folder, until the block ends well; so write the results inside it.

    `inputs` are all that the work depends on, as JSON holds them. This gives the seed to use: where none was asked for,
    that which the first attempt drew.
    """
    identity = json.dumps([inputs, seed, provenance(0), _source_hash()])
    root = folder / f"unfinished-{command}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    if root.exists():
        note(f"Resuming from {root}.")
    try:
        with keeping(Store(Disk(root))):
            yield stage("seed", lambda: secrets.randbits(32)) if seed is None else seed
    except BaseException as error:
        if any(root.glob("*/**/*.npz")) or len(list(root.glob("*.npz"))) > (seed is None):
            error.add_note(f"{KEPT} in {root}; run the same command again to go on from there.")
        else:
            shutil.rmtree(root, ignore_errors=True)
        raise
    shutil.rmtree(root, ignore_errors=True)


def _source_hash() -> str:
    """Tell apart two states of a checkout, which have one version but may save different things."""
    folders = [Path(bihrl.__file__).parent, *(Path(part.__path__[0]) for part in (model, inference, analysis))]
    paths = sorted({path for folder in folders for path in folder.rglob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
