"""Commands in real processes, which start quickly as they are forked from one that has done the imports."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["bihrl._public", "bihrl._cli.saved"])
PATIENCE = 300  # seconds; only a test that is failing waits so long


def _main(line, folder, logs, most_bytes):
    from bihrl._cli import app

    os.chdir(folder)
    for number, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), number)
    if most_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    sys.argv = ["bihrl", *line.split()]
    app()


class Command:
    """`bihrl LINE`, running in the current folder. No file that it writes can grow past `most_bytes`."""

    def __init__(self, line, most_bytes=None):
        self._logs = [Path(tempfile.mkstemp(dir=Path.cwd(), suffix=".log")[1]) for _ in range(2)]
        self._process = _CONTEXT.Process(target=_main, args=(line, Path.cwd(), self._logs, most_bytes), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def stdout(self):
        return self._logs[0].read_text(encoding="utf-8")

    @property
    def stderr(self):
        return self._logs[1].read_text(encoding="utf-8")

    def until(self, condition):
        """Wait for something that must happen while the command runs."""
        wait_for(lambda: condition() or not self._process.is_alive())
        assert self._process.is_alive(), self.stderr
        return self

    def send(self, signal):
        os.kill(self.pid, signal)
        return self

    def status(self, seconds=PATIENCE):
        """Wait for the end; None if it has not come."""
        self._process.join(seconds)
        return self._process.exitcode


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
