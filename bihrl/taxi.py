"""The taxi world of Cundy & Filan (2018), and its candidate options."""

from bihrl.analysis.experiments.taxi.world import mdp, options

__all__ = ["mdp", "options"]
