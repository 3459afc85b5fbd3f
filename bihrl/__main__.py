"""`python -m bihrl`."""

from bihrl._cli import app

if __name__ == "__main__":
    app(prog_name="bihrl")
