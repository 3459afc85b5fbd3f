"""What the command line does once for its whole process, whichever command is run."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from typing import Any

import typer
from typer.core import TyperGroup

from bihrl._cli.common import INTERRUPTED, is_debugging, note

_SECONDS_TO_STOP = 5
_OBJECTS_A_COLLECTION = 100_000


class Program(typer.Typer):
    """An app that any console can show, and that stops soon after Ctrl-C."""

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        # Searching the libraries' many objects for garbage, as they load and at exit, would cost a second.
        gc.set_threshold(_OBJECTS_A_COLLECTION)
        atexit.register(gc.freeze)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")  # cp1252 has no θ
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt)
        return super().__call__(*arguments, **settings)


class Commands(TyperGroup):
    """Commands that take ``--debug`` before or after their names."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        n_options = args.index("--") if "--" in args else len(args)
        options = [argument for argument in args[:n_options] if argument != "--debug"]
        is_debugging.set(len(options) < n_options)
        return super().parse_args(ctx, options + args[n_options:])


def _interrupt(*_: object) -> None:
    """Stop in good order if there is time. A thread that is compiling cannot, and every file is whole at any moment."""
    deadline = threading.Timer(_SECONDS_TO_STOP, _stop_now)
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


def _stop_now() -> None:
    note("Interrupted. Run the same command again to go on from what was saved.")
    os._exit(INTERRUPTED)
