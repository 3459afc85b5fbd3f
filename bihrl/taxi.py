"""The taxi world of Cundy & Filan (2018), and its candidate options."""

from bihrl.model.taxi import mdp, options

__all__ = ["mdp", "options"]
