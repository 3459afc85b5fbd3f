"""The finished pieces of a long comparison, which outlive an interrupted command."""

import hashlib
import json
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from bihrl._cli.common import note
from bihrl.analysis.files import write_whole
from bihrl.analysis.pointwise import Pointwise
from bihrl.model.support.wording import duration


class KeptPieces:
    """A folder with a file for each fit. `inputs` are all that the fits depend on, as JSON holds them."""

    def __init__(self, folder: Path, inputs: Any) -> None:
        self._folder = folder / f".compare-{_digest(inputs)}"
        self._began = time.perf_counter()
        self._n_finished = 0

    def get(self, piece: tuple[str, int]) -> Pointwise | None:
        """Return what an earlier run found for this model and fold, if it got so far."""
        if not (path := self._folder / _digest(piece)).exists():
            return None
        elpd, pareto_k, *rest = json.loads(path.read_text(encoding="utf-8"))
        return Pointwise(np.array(elpd), np.array(pareto_k), *rest)

    def keep(self, piece: tuple[str, int], found: Pointwise, n_left: int) -> None:
        """Save one fit's predictions, and say how long the others may take."""
        text = json.dumps(found, default=lambda array: array.tolist())
        write_whole(self._folder / _digest(piece), lambda draft: draft.write_text(text, "utf-8"), overwrite=True)
        self._n_finished += 1
        seconds = (time.perf_counter() - self._began) / self._n_finished * n_left
        name, fold = piece
        rest = f"; {n_left} more may take about {duration(seconds)}" if n_left else ""
        note(f"Fitted {name}{f' without fold {fold + 1}' if fold >= 0 else ''}{rest}")

    def discard(self) -> None:
        """Remove them, once the whole is safe."""
        shutil.rmtree(self._folder, ignore_errors=True)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
