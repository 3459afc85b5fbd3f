"""Recursive logit: plans that solve a linear system."""
