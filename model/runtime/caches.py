"""Where bihrl and its compilers keep what they can make again, even for a user who has no home to write in."""

import os
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Return bihrl's folder in the user's cache, or else a temporary one."""
    folder = platformdirs.user_cache_path("bihrl")
    return folder if _is_writable(folder) else _spare_folder()


def give_compilers_caches() -> None:
    """Point Numba and PyTensor elsewhere if they cannot write where they would. Each fails to import otherwise."""
    beside_kernels = Path(__file__).parent.with_name("kernels") / "__pycache__"
    if not _is_writable(beside_kernels) and not _is_writable(platformdirs.user_cache_path()):
        os.environ.setdefault("NUMBA_CACHE_DIR", str(_spare_folder() / "numba"))
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    is_chosen = "compiledir" in flags or "PYTENSORRC" in os.environ
    if os.name == "posix" and not is_chosen and not _is_writable(Path(os.path.expanduser("~/.pytensor"))):  # noqa: PTH111
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={_spare_folder() / 'pytensor'},{flags}".rstrip(",")


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _spare_folder() -> Path:
    """Return a temporary folder that no other user can write in, as compiled code is run from it."""
    if os.name == "posix":
        folder = Path(tempfile.gettempdir(), f"bihrl-{os.getuid()}")  # the next run finds it again
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid == os.getuid() and not folder.lstat().st_mode & 0o077:
            return folder
    return Path(tempfile.mkdtemp(prefix="bihrl-"))
