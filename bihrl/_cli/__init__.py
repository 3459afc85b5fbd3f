"""The command line."""

from bihrl._cli.commands import app

__all__ = ["app"]
