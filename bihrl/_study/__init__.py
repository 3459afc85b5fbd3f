"""A study file, and the model that it describes."""

from bihrl._study.study import OBSERVED, Study

__all__ = ["OBSERVED", "Study"]
