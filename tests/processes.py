"""Commands, in this process or in real ones, which start quickly as they are forked from one that did the imports."""

import glob
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil
from typer.testing import CliRunner

from bihrl._cli import app

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["bihrl._public", "bihrl._cli.saved"])
PATIENCE = 300  # seconds; only a test that is failing waits so long
_started = []


def run(line, status=0):
    """Run `bihrl LINE` in this process."""
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def save_often():
    """Make this process save even a short fit many times, so that a kill can meet one that is saving."""
    from bihrl.inference.mcmc import chain_log

    chain_log._LEAST_SECONDS = 0.05


def _main(line, folder, logs, encoding, environment):
    save_often()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs inherit none
    sys.stdout.reconfigure(encoding=encoding, errors="strict")
    os.environ.update({name: str(value) for name, value in environment.items()})
    os.chdir(folder)
    for number, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), number)
    sys.argv = ["bihrl", *line.split()]
    app()


class Command:
    """`bihrl LINE`, running in the current folder, for a console with this `encoding`."""

    def __init__(self, line, encoding="utf-8", **environment):
        self._encoding = encoding
        self._logs = [Path(tempfile.mkstemp(dir=Path.cwd(), suffix=".log")[1]) for _ in range(2)]
        arguments = line, Path.cwd(), self._logs, encoding, environment
        self._process = _CONTEXT.Process(target=_main, args=arguments, daemon=True)
        self._process.start()
        _started.append(self)
        self._handle = psutil.Process(self._process.pid)

    @property
    def stdout(self):
        return self._logs[0].read_text(encoding=self._encoding)

    @property
    def stderr(self):
        return self._logs[1].read_text(encoding="utf-8")

    def until(self, condition):
        """Wait for something that must happen while the command runs."""
        wait_for(lambda: condition() or not self._process.is_alive())
        assert self._process.is_alive(), self.stderr
        return self

    def send(self, number):
        self._handle.send_signal(number)
        return self

    def kill(self):
        """End it at once, unless it has just ended by itself."""
        self._process.kill()
        return self.status()

    def limit_files(self, n_bytes):
        """Let no file grow past this size from now on, as on a disk that has filled up."""
        self._handle.rlimit(psutil.RLIMIT_FSIZE, (n_bytes, n_bytes))
        return self

    def status(self, seconds=PATIENCE):
        """Wait for the end; None if it has not come."""
        self._process.join(seconds)
        return self._process.exitcode


def kill_all():
    """End what a failed test left running."""
    while _started:
        _started.pop().kill()


def saved(pattern="from-*.npz"):
    """Return the whole files of unfinished work; by default, those of chains that are under way."""
    return set(glob.glob(f"*/unfinished-*/**/{pattern}", recursive=True))  # noqa: PTH207  it skips drafts


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
