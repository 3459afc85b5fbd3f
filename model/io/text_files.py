"""The places, the bytes and the text of users' files."""

import gzip
import io
import os
import re
import zlib
from pathlib import Path, PurePath

from bihrl.model.runtime.limits import MAX_FILE_BYTES, require_within
from bihrl.model.support.errors import InputError

type FilePath = str | os.PathLike[str]


def way_between(start: PurePath, end: PurePath) -> PurePath:
    """Return the relative path from one absolute path to another, or `end` itself if it is on another drive."""
    return end.relative_to(start, walk_up=True) if end.is_relative_to(start.anchor) else end


def natural_order(name: str) -> list[str | int]:
    """Return a key that sorts day2 before day10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def unzipped(path: Path) -> Path:
    """Return a file's name without ``.gz``."""
    return path.with_suffix("") if path.suffix.casefold() == ".gz" else path


def ending_of(path: Path) -> str:
    """Return the ending that names a file's format, such as ``.csv`` for ``walks.CSV.gz``."""
    return unzipped(path).suffix.casefold()


def read_bytes(path: Path) -> bytes:
    """Read a file, and decompress it if it ends in ``.gz``."""
    require_within(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path}")
    if unzipped(path) == path:
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from None
    require_within(len(content), MAX_FILE_BYTES, f"or more decompressed bytes in {path}")
    return content


def read_text(path: Path) -> str:
    """Read UTF-8, with or without a byte-order mark, and with any system's line ends."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as plain text in the encoding UTF-8") from None
